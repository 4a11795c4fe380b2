"""What a function could reach just before it was traced."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from viewstack.frontends.numpy.refusals import source_line
from viewstack.frontends.numpy.state import places
from viewstack.frontends.numpy.state.reach import Reach
from viewstack.graph.dtypes import Array


class Snapshot:
    """`args` and `kwargs` are those of the call, with any value that holds nothing in the place of each input."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        try:
            arguments = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs).arguments
        except (TypeError, ValueError):
            arguments = {"an argument": (args, kwargs)}
        reach = Reach(function, arguments)
        self._function, self._writes, self._unknown = function, reach.names.writes, reach.unknown
        self.names, self.is_users = reach.names, reach.is_users
        # Whether a trace that was refused can be tried again, as if it had not been.
        self.can_be_restored = reach.can_run_twice
        self._places = [places.error_handling(), *(make() for make in reach.places.values())]

    def arrays(self) -> list[Array]:
        """Those whose cells it can reach."""
        return [place.subject for place in self._places if isinstance(place.subject, np.ndarray)]

    def _changed(self) -> list[places.Place]:
        return [place for place in self._places if not place.unchanged()]

    def why_not_repeatable(self) -> str:
        """After the trace, why another from the same state might differ or have effects of its own. Or it is empty."""
        if self._unknown:
            return f"it reaches {self._unknown}"
        return next((f"it has changed `{place.name}`" for place in self._changed()), "")

    def checks(self) -> dict[Callable[[], bool], str]:
        """While they all hold, a repeatable trace is right. Each has the name of its place."""
        return {place.unchanged: place.name for place in self._places if place.matters_later}

    def written(self) -> list[Any]:
        """The arrays and the containers that have changed."""
        return [place.subject for place in self._changed() if place.subject is not None]

    def restore(self) -> None:
        for place in self._changed():
            place.restore()

    def names_that_hold(self, kinds: Collection[type]) -> set[Any]:
        return {name for place in self._changed() for name, value in place.held() if type(value) in kinds}

    def line_of_a_write(self, names: Collection[object]) -> str:
        """The line that is likeliest to write one of these names, or else one of those that have changed."""
        changed = {place.name for place in self._changed()}
        ranked = sorted(
            self._writes, key=lambda write: (write.names.isdisjoint(names), write.names.isdisjoint(changed))
        )
        write = ranked[0] if ranked else None
        return source_line(write.file, write.line) if write else self.end

    @property
    def end(self) -> str:
        code = getattr(self._function, "__code__", None)
        return (
            f"the end of the function at {code.co_filename}:{code.co_firstlineno}"
            if code
            else f"the end of {self._function!r:.80}"
        )
