"""Seeded chains of movement ops. Each step is given three ways: on a view, in NumPy, and as NumPy's adjoint."""

import random
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import viewstack as vs


class Step(NamedTuple):
    """`method(*arguments)` on a view. NumPy copies only where its strides cannot give the result."""

    method: str
    arguments: tuple
    forward: Callable
    adjoint: Callable
    keywords: tuple = ()

    def __str__(self):
        arguments = [*map(repr, self.arguments), *(f"{name}={value}" for name, value in self.keywords)]
        return f".{self.method}({', '.join(arguments)})"


class Chain(NamedTuple):
    view: vs.View
    steps: list[Step]

    def forward(self, x):
        for step in self.steps:
            x = step.forward(x)
        return x

    def adjoint(self, y):
        for step in reversed(self.steps):
            y = step.adjoint(y)
        return y

    def __str__(self):
        return f"contiguous{self.view.source_shape}{''.join(map(str, self.steps))}"


def draw_chain(seed, cells):
    """Two to six steps from a source of about `cells`. A seed gives the same kinds of step at any size."""
    rng = random.Random(seed)
    shape = [rng.choice((2, 3, 4, 7, 12, 16, 30, 56, 100)) for _ in range(rng.randint(0, 2))]
    if rng.random() < 0.6:
        shape.insert(rng.randint(0, len(shape)), rng.randint(100, 1000) if prod(shape) < 200 else rng.randint(5, 20))
    shape.insert(rng.choice((0, 0, rng.randint(0, len(shape)))), cells // prod(shape))
    view, steps, wanted = vs.View.contiguous(shape), [], rng.randint(2, 6)
    for _ in range(1000):
        own = random.Random(rng.random())
        step = own.choice(_OPS)(own, view.shape, own.randrange(view.ndim))
        moved = step and getattr(view, step.method)(*step.arguments, **dict(step.keywords))
        if step and 0 < moved.ndim <= 6 and min(moved.shape) > 1 and cells // 3 <= prod(moved.shape) <= 3.2 * cells:
            view = moved
            steps.append(step)
        if len(steps) == wanted:
            break
    return Chain(view, steps)


def _along(axis, part):
    return (slice(None),) * axis + (part,)


def _placed(shape, put):
    """The adjoint of a step that drops cells. `put` gives the cells of an array that it keeps."""

    def adjoint(y):
        x = np.zeros(shape, y.dtype)
        put(x)[...] = y
        return x

    return adjoint


def _summed(shape, axis, slices):
    """The adjoint of windows whose taps are the last axis."""

    def adjoint(y):
        x = np.zeros(shape, y.dtype)
        for tap, part in enumerate(slices):
            x[_along(axis, part)] += y[..., tap]
        return x

    return adjoint


def _reshape(rng, shape, axis):
    sides = [side for side in rng.sample(range(2, 33), 31) if shape[axis] % side == 0][:1]
    kind = rng.choice(("merge", "merge", "split", "flatten"))
    if kind == "split":
        new = (*shape[:axis], *(n for side in sides for n in (shape[axis] // side, side)), *shape[axis + 1 :])
    else:
        new = (*shape[:axis], prod(shape[axis : axis + 2]), *shape[axis + 2 :]) if kind == "merge" else (prod(shape),)
    if new != shape and prod(new) == prod(shape):
        return Step("reshape", (new,), lambda x: x.reshape(new), lambda y: y.reshape(shape))


def _permute(rng, shape, _):
    if (order := tuple(rng.sample(range(len(shape)), len(shape)))) != tuple(sorted(order)):
        return Step("permute", (order,), lambda x: x.transpose(order), lambda y: y.transpose(np.argsort(order)))


def _flip(_, shape, axis):
    return Step("flip", (axis,), lambda x: np.flip(x, axis), lambda y: np.flip(y, axis))


def _pad(rng, shape, axis):
    widths = [
        (rng.randint(0, 3), rng.randint(1, 3)) if k == axis or rng.random() < 0.3 else (0, 0) for k in _axes(shape)
    ]
    inside = tuple(slice(before, before + size) for (before, _), size in zip(widths, shape, strict=True))
    return Step("pad", (widths,), lambda x: np.pad(x, widths), lambda y: y[inside])


def _slice(rng, shape, axis):
    key = _along(axis, slice(rng.randint(0, 3), rng.choice((None, -1, -2)), rng.choice((1, 1, 1, 2, 3))))
    return Step("__getitem__", (key,), lambda x: x[key], _placed(shape, lambda x: x[key]))


def _expand(rng, shape, axis):
    if 1 not in shape:
        single, new = ((*shape[:axis], size, *shape[axis:]) for size in (1, rng.randint(2, 3)))
        broadcast = vs.View.contiguous(shape).reshape(single).expand(new)
        return Step("then", (broadcast,), lambda x: np.broadcast_to(x.reshape(single), new), lambda y: y.sum(axis))


def _repeat(rng, shape, axis):
    times = rng.randint(2, 3)
    taps = [_along(axis, slice(tap, None, times)) for tap in range(times)]
    return Step("repeat", (times, axis), lambda x: x.repeat(times, axis), lambda y: sum(y[tap] for tap in taps))


def _tile(rng, shape, axis):
    times = tuple(rng.randint(2, 3) if k == axis else 1 for k in _axes(shape))
    return Step("tile", (times,), lambda x: np.tile(x, times), lambda y: sum(np.split(y, times[axis], axis)))


def _roll(rng, shape, axis):
    shift = rng.choice((1, -1, 3, shape[axis] // 2))
    return Step("roll", (shift, axis), lambda x: np.roll(x, shift, axis), lambda y: np.roll(y, -shift, axis))


def _dilate(rng, shape, axis):
    factor = rng.randint(2, 3)
    key, new = _along(axis, slice(None, None, factor)), list(shape)
    new[axis] = (shape[axis] - 1) * factor + 1
    return Step("dilate", (factor,), _placed(new, lambda y: y[key]), lambda y: y[key], (("axis", axis),))


def _window(rng, shape, axis):
    size, step, dilation = rng.randint(2, 5), rng.randint(1, 3), rng.choice((1, 1, 2))
    if (reach := dilation * (size - 1) + 1) <= shape[axis]:
        key = (*_along(axis, slice(None, None, step)), ..., slice(None, None, dilation))
        taps = [slice(tap, shape[axis] - reach + tap + 1, step) for tap in range(0, reach, dilation)]
        keywords, adjoint = (("axis", axis), ("step", step), ("dilation", dilation)), _summed(shape, axis, taps)
        return Step("window", (size,), lambda x: sliding_window_view(x, reach, axis)[key], adjoint, keywords)


def _skew(_, shape, axis):
    """`affine`, as the diagonals of a band."""
    if (count := shape[axis] - 2) > 1:

        def forward(x):
            strides = (*x.strides[: axis + 1], -x.strides[axis], *x.strides[axis + 1 :])
            return as_strided(x[_along(axis, slice(2, None))], (*shape[:axis], count, 3, *shape[axis + 1 :]), strides)

        adjoint = _summed(shape, axis, [slice(2 - tap, 2 - tap + count) for tap in range(3)])
        terms, keywords = [(count, 1), (3, -1)], (("axis", axis), ("offset", 2))
        return Step("affine", (terms,), forward, lambda y: adjoint(np.moveaxis(y, axis + 1, -1)), keywords)


def _diagonal(rng, shape, axis):
    def kept(x):
        diagonal = x.diagonal(0, axis, other)
        diagonal.flags.writeable = True
        return diagonal

    if (other := rng.randrange(len(shape))) != axis:
        return Step("diagonal", (0, axis, other), lambda x: x.diagonal(0, axis, other), _placed(shape, kept))


def _axes(shape):
    return range(len(shape))


_OPS = (*[_reshape] * 3, *[_permute, _pad, _slice] * 2, _flip, _expand, _repeat, _tile, _roll, _dilate, _window)
_OPS += (_skew, _diagonal)
