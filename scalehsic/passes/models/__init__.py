"""The passes that fit and apply models."""
