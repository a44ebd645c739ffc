"""The dispatchers that irad writes the code of, on which the transforms build."""
