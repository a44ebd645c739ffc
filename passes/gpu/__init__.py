"""The passes that make the engine differentiate a CUDA kernel. `pipeline` lists them."""
