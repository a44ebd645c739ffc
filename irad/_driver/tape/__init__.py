"""The host tape: where derivatives are kept, the steps that move them, and the contents that those steps need."""
