"""The one error that users are meant to see."""


class CvqaError(Exception):
    """Bad input or a damaged file. The message names the cause and needs no traceback."""
