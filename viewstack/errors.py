"""The errors that viewstack raises."""


class ViewError(Exception):
    """The root of every viewstack error."""


class ShapeError(ViewError, ValueError):
    """An argument does not fit the view or the arrays that it was given with."""


class OutOfRangeError(ShapeError, IndexError):
    """An index or an axis number is out of range."""


class BindError(ViewError, ValueError):
    """A symbol is unknown or unbound, or its value breaks a bound or a guard."""


class FormatError(ViewError, ValueError):
    """Bytes are not a valid view or message."""


class LimitError(ViewError, ValueError):
    """Something is larger than the stated limits, or than memory."""


class ExecutorError(ViewError, RuntimeError):
    """An executor is closed, died or ran out of time."""
