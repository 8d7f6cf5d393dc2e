"""NumPy statements of the samplers' meaning, written from the docs and sharing no kernel code."""
