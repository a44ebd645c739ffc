"""The passes that make the engine differentiate a CUDA kernel. `target` lists them."""
