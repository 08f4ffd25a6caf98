"""The errors that users are meant to see."""


class InputError(ValueError):
    """Data or an argument that cannot be used. The message says what is wrong and what to do."""
