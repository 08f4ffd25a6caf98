"""One module a capability: the passes that it runs and the result that it returns."""
