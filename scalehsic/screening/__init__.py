"""The screen: every pair of single columns, from their factors to the list of discoveries."""
