"""The exceptions, which the native module raises too."""


class Error(RuntimeError):
    """Any failure of convjit: bad input, a missing or failed device or compiler, or a fault of its own."""

    __module__ = "convjit"


class InputError(Error, ValueError):
    """The message names the argument, its value and the rule that it breaks."""

    __module__ = "convjit"
