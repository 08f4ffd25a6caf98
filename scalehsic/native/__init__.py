"""What is particular to the hardware: numba's options, vector registers and the GPU."""
