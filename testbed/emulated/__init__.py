"""A CUDA device emulated on the CPU, with real numbers."""
