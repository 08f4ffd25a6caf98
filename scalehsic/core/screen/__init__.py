"""The mathematics of single columns and their pairs."""
