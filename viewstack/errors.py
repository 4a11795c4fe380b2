"""The errors that viewstack raises."""


class ViewError(Exception):
    """The root of every viewstack error.

    >>> issubclass(vs.BindError, vs.ViewError)
    True
    """


class ShapeError(ViewError, ValueError):
    """An argument does not fit the view or the arrays that it was given with.

    >>> vs.dim("n", min=4, max=2)
    Traceback (most recent call last):
    viewstack.errors.ShapeError: no value satisfies 4 <= n <= 2
    """


class OutOfRangeError(ShapeError, IndexError):
    """An index or an axis number is out of range."""


class BindError(ViewError, ValueError):
    """A symbol is unknown or unbound, or its value breaks a bound or a guard.

    >>> vs.View.contiguous(vs.dim("n")).window(3, axis=0).bind(n=2)
    Traceback (most recent call last):
    viewstack.errors.BindError: cannot bind n=2: the view needs n >= 3
    """


class FormatError(ViewError, ValueError):
    """Bytes are not a valid view or message.

    >>> vs.loads(b"hello")
    Traceback (most recent call last):
    viewstack.errors.FormatError: not a viewstack view
    """


class LimitError(ViewError, ValueError):
    """Something is larger than the stated limits, or than memory.

    >>> vs.dim("n" * 200)
    Traceback (most recent call last):
    viewstack.errors.LimitError: the length of a dim's name is 200, past the limit of 128
    """


class IndexOverflowError(LimitError):
    """An index expression may not fit in the 64 bits that generated code has."""


class ExecutorError(ViewError, RuntimeError):
    """An executor is closed, died or ran out of time.

    >>> executor = vs.ProcessExecutor()
    >>> executor.close()
    >>> vs.offsets(vs.View.contiguous(3), executor=executor)
    Traceback (most recent call last):
    viewstack.errors.ExecutorError: the executor is closed
    """
