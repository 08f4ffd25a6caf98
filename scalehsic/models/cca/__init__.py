"""Kernel canonical correlation analysis."""
