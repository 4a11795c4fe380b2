"""The copies that PyTorch code makes only to move data, as users get them."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from viewstack.errors import ShapeError
from viewstack.frontends.torch.extra import needing_pytorch
from viewstack.views.view import View


class Copy(NamedTuple):
    """`op` is the function that the user's line calls, and `view` gives the copy's cells from those that it reads."""

    file: str
    line: int
    op: str
    nbytes: int
    view: View
    reason: str


class Copies(tuple[Copy, ...]):
    def __str__(self) -> str:
        lines: dict[tuple[str, int], list[Copy]] = {}
        for copy in sorted(self, key=lambda copy: -copy.nbytes):
            lines.setdefault((copy.file, copy.line), []).append(copy)
        rows = [f"{'bytes':>13}  copies  where"]
        for (file, line), own in sorted(lines.items(), key=lambda item: -sum(copy.nbytes for copy in item[1])):
            place = "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in f"{file}:{line}")
            rows.append(f"{sum(copy.nbytes for copy in own):13,}  {len(own):6}  {place}")
            # The same op in several layers has as many reasons, which differ only in their numbers.
            rows += [
                f"{'':23}{op}: {next(c.reason for c in own if c.op == op)}" for op in dict.fromkeys(c.op for c in own)
            ]
        return (
            "\n".join([*rows, f"{sum(copy.nbytes for copy in self):13,}  {len(self):6}  in all"])
            if self
            else "no copies"
        )


def find_copies(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Sequence[Copy]:
    """Run the PyTorch code `function` on `args` and `kwargs`, and list the copies that only move data, in order.

    Each has a `file`, a `line`, an `op`, its `nbytes`, the `view` that was copied and the `reason`. `str` of the list
    is a table by line, the largest first.

    >>> import torch
    >>> (copy,) = vs.find_copies(lambda x: x.T.reshape(-1), torch.ones(2, 3))
    >>> copy.op, copy.nbytes, vs.offsets(copy.view).tolist()
    ('reshape', 24, [0, 3, 1, 4, 2, 5])
    """
    if not callable(function):
        raise ShapeError(f"expected a function, not {function!r:.80}")
    with needing_pytorch():
        watching = import_module("viewstack.frontends.torch.watching")
    return Copies(Copy(*fields) for fields in watching.watch(function, args, kwargs))
