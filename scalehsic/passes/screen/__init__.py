"""A screen's passes: columns, then pairs, then discoveries."""
