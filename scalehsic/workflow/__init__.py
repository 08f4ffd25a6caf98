"""Workflow files: their schema, their checks and their runs."""
