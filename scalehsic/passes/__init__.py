"""The ways through the data: Gram tiles, feature moments and pair blocks."""
