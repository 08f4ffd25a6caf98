"""Direct links: the dependent pairs that no small set of other columns explains."""
