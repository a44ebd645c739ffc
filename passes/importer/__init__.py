"""From the front end's LLVM IR to trees of regions."""
