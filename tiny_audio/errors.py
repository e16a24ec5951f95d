"""The error that commands print without a traceback."""


class UserError(ValueError):
    """Something that the user can put right. The message names the offending value and the remedy."""
