"""Kernel independent component analysis."""
