"""The nulls, and the judgement of which one applies."""
