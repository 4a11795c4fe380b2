"""The corpus's chains at other sizes than their own: large numbers, or dims."""

import math
import random
from itertools import accumulate
from operator import mul

import viewstack as vs
from tests.support import chains

_PRIMES = [p for p in range(101, 400) if all(p % q for q in range(2, 20))]
_DRAWS = 3


def resized(chain, shape):
    """The chain's view over another shape. A crop keeps its margins, and a split keeps its inner sizes."""
    own, view = vs.View.contiguous(chain["shape"]), vs.View.contiguous(shape)
    for op in chain["ops"]:
        name, argument, *keywords = op
        after = chains.apply(own, op)
        if name == "reshape":
            argument = _regrouped(own.shape, after.shape, view.shape)
        elif name == "expand":
            kept = [1] * (after.ndim - own.ndim)
            sizes = zip(kept + list(own.shape), after.shape, kept + list(view.shape), strict=True)
            argument = [now if old == new else new for old, new, now in sizes]
        elif name == "shrink":
            ranges = zip(argument, own.shape, view.shape, strict=True)
            argument = [(a, b if b - a <= 1 < old else b + now - old) for (a, b), old, now in ranges]
        own, view = after, chains.apply(view, [name, argument, *keywords])
    return view


def _regrouped(old, new, now):
    """What `new` is to `old`, for the shape `now`. Between two boundaries that both have, the outermost size grows."""
    if 0 in old or math.prod(new) == 1:
        return new
    ends, result, taken = list(accumulate(old, mul)), list(new), 0
    start = 0
    for stop, covered in enumerate(accumulate(new, mul), 1):
        if covered in ends and new[stop - 1] > 1:
            end = len(ends) - ends[::-1].index(covered)
            first = next(k for k in range(start, stop) if new[k] > 1)
            result[first] = vs.floordiv(math.prod(now[taken:end]), math.prod(new[first + 1 : stop]))
            start, taken = stop, end
    return result


def large_shapes(chain):
    """A few shapes that the chain takes. Each size is large where it can be, and has no factor that it can lack."""
    rng, shapes = random.Random(0), [list(chain["shape"]) for _ in range(_DRAWS)]
    view, common = vs.View.contiguous(chain["shape"]), 1
    for op in chain["ops"]:
        view = chains.apply(view, op)
        common = math.lcm(common, *filter(None, view.shape))
    periods = [n for n in range(1, 2000) if 12 * common % n == 0]
    for axis, size in enumerate(chain["shape"]):
        for period in periods if size > 1 else ():
            # Consecutive multiples as well, so that a period is not taken for one that only odd multiples meet.
            steps = rng.sample(_PRIMES, _DRAWS)
            tried = [[*s[:axis], size + period * k, *s[axis + 1 :]] for s, k in zip(shapes, steps, strict=True)]
            beside = [*tried[0][:axis], tried[0][axis] + period, *tried[0][axis + 1 :]]
            if all(_takes(chain, shape) for shape in (*tried, beside)):
                shapes = tried
                break
    return shapes


def _takes(chain, shape):
    try:
        resized(chain, shape)
    except vs.ViewError:
        return False
    return True


def with_dims(chain, large, least=1):
    """The chain's view with a dim, `s0` for the first axis, wherever the shape `large` differs from its own."""
    sizes = enumerate(zip(chain["shape"], large, strict=True))
    return resized(chain, [own if own == other else vs.dim(f"s{axis}", least) for axis, (own, other) in sizes])


def with_batch(chain, batch):
    """The chain under a new first axis, which no op touches."""
    view, own = vs.View.contiguous((batch, *chain["shape"])), vs.View.contiguous(chain["shape"])
    for op in chain["ops"]:
        after = chains.apply(own, op)
        name, argument, *keywords = op
        if name in ("expand", "tile"):
            view = view.reshape((batch, *[1] * (after.ndim - own.ndim), *own.shape))
        if name in ("permute", "flip"):
            argument = [0] * (name == "permute") + [axis % own.ndim + 1 for axis in argument]
        elif name in ("reshape", "expand"):
            argument = [batch, *after.shape]
        elif name in ("pad", "shrink", "slice"):
            argument = [{"pad": (0, 0), "shrink": (0, batch), "slice": (None,)}[name], *argument]
        elif name == "index":
            argument = [slice(None), *argument]
        options = {"axis1": 0, "axis2": 1} if name == "diagonal" else {}
        options |= dict(*keywords)
        options = {key: value % own.ndim + 1 if key.startswith("axis") else value for key, value in options.items()}
        own, view = after, chains.apply(view, [name, argument, options])
    return view
