"""The public signatures, from which the commands and the workflow steps are derived."""
