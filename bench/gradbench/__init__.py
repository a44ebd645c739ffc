"""irad as a tool for GradBench (github.com/gradbench/gradbench). `docs/gradbench.md` says how to run it."""
