"""Kernels as arrays: Gram tiles, scales, bandwidths and low-rank feature maps."""
