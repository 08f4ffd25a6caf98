"""The tasks whose result is a table or an account of one: ingest, inspect and simulate."""
