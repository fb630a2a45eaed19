"""Runs kernels on the CPU or through CuPy. Only this layer knows devices."""
