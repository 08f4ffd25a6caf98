"""Coloured maximum variance unfolding."""
