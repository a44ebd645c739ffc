"""From trees of regions back to LLVM IR."""
