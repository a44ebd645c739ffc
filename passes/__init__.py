"""The compiler: LLVM IR in, its derivative out. Nothing here knows Numba."""
