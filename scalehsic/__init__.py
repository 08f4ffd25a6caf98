"""Find dependence, linear or not, in data too large for memory."""
