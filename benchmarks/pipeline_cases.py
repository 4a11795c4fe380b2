"""Image pipelines in plain NumPy, each with the same pipeline in Halide. Some are written out, and others are drawn.

A Halide form takes a `Frame` and an `ImageParam` for each input. It is indexed by x, y and, in colour, c. Its boxes and
morphology are separable, and its integers are no wider than they must be.
"""

import random
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import halide as hl
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs

F4, U1, U2 = np.dtype("float32"), np.dtype("uint8"), np.dtype("uint16")
HALIDE_TYPES = {F4: hl.Float(32), U1: hl.UInt(8), U2: hl.UInt(16)}
WIDER = {F4: F4, U1: U2, U2: np.dtype("uint32")}
BINOMIAL = (1, 4, 6, 4, 1)
GAUSSIAN = (0.036, 0.111, 0.217, 0.272, 0.217, 0.111, 0.036)
LUMA = (0.299, 0.587, 0.114)
COLOUR_MATRIX = ((1.6, -0.4, -0.2), (-0.3, 1.5, -0.2), (-0.1, -0.5, 1.6))

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")


class Case(NamedTuple):
    """`tolerance` is absolute. It is 1 where floats are rounded to integers, and 0 where integers are exact."""

    function: Callable
    halide: Callable
    dtype: np.dtype
    tolerance: float = 0
    colour: bool = False
    inputs: int = 1
    multiple_of: int = 1

    def shape(self, height, width):
        return (height, width, 3) if self.colour else (height, width)

    def arrays(self, rng, height, width):
        """Noise on flat blocks. A few filters would leave plain noise so even that a wrong result could pass."""
        images = []
        for _ in range(self.inputs):
            blocks = rng.random(self.shape(height // 13 + 1, width // 13 + 1), F4).repeat(13, 0).repeat(13, 1)
            image = 0.75 * blocks[:height, :width] + 0.25 * rng.random(self.shape(height, width), F4)
            if self.dtype != F4:
                image = (image * np.iinfo(self.dtype).max).astype(self.dtype)
            images.append(image)
        return images

    def export(self):
        sides = (vs.dim(name, min=32, multiple_of=self.multiple_of) for name in "HW")
        return vs.export(self.function, *[vs.Input(self.shape(*sides), self.dtype)] * self.inputs)


# NumPy's helpers. Only `pad` grows an image, and a filter shrinks it by its radius.


def pad(image, radius):
    return np.pad(image, [(radius, radius)] * 2 + [(0, 0)] * (image.ndim - 2), mode="edge")


def crop(image, radius):
    return image[radius:-radius, radius:-radius]


def windows(image, side):
    return sliding_window_view(image, (side, side), axis=(0, 1))


def box(image, side):
    return windows(image, side).mean(axis=(-2, -1))


def erode(image, side):
    return windows(image, side).min(axis=(-2, -1))


def dilate(image, side):
    return windows(image, side).max(axis=(-2, -1))


def separable(image, weights):
    height, width = (size - len(weights) + 1 for size in image.shape[:2])
    rows = sum(weight * image[k : k + height] for k, weight in enumerate(weights))
    return sum(weight * rows[:, k : k + width] for k, weight in enumerate(weights))


def gradients(image):
    smooth_y = image[:-2] + 2 * image[1:-1] + image[2:]
    smooth_x = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return smooth_y[:, 2:] - smooth_y[:, :-2], smooth_x[2:] - smooth_x[:-2]


# Halide's helpers. A filter is centred, and only `Frame.pad` sets a border.


class Frame(NamedTuple):
    """An image's size, which is known only at run time."""

    width: hl.Expr
    height: hl.Expr

    def pad(self, func):
        bounds = [hl.Range(0, self.width), hl.Range(0, self.height)]
        return hl.BoundaryConditions.repeat_edge(func, bounds)


def define(value, dimensions=2):
    func = hl.Func()
    func[(x, y, c)[:dimensions]] = value
    return func


def at(func, dx=0, dy=0):
    return func[(x + dx, y + dy, c)[: func.dimensions()]]


def pointwise(operation, *funcs):
    return define(operation(*map(at, funcs)), funcs[0].dimensions())


def widened(func):
    if func.type().is_float():
        return func
    return pointwise(partial(hl.cast, hl.UInt(2 * func.type().bits())), func)


def two_passes(func, side, combine):
    """`combine` makes one value of a list of `side` taps. It is applied down the columns, and then along the rows."""
    offsets = range(-(side // 2), side // 2 + 1)
    rows = define(combine([at(func, dy=k) for k in offsets]), func.dimensions())
    return define(combine([at(rows, dx=k) for k in offsets]), func.dimensions())


def weighted(taps, weights):
    return reduce(add, (tap * constant(weight) for tap, weight in zip(taps, weights, strict=True)))


def constant(number):
    return hl.f32(number) if isinstance(number, float) else number


def box_halide(func, side):
    """The mean of integers is rounded down."""
    totals = two_passes(widened(func), side, partial(reduce, add))
    return pointwise(lambda total: hl.cast(func.type(), total / side**2), totals)


def erode_halide(func, side):
    return two_passes(func, side, partial(reduce, hl.min))


def dilate_halide(func, side):
    return two_passes(func, side, partial(reduce, hl.max))


def separable_halide(func, weights):
    return two_passes(func, len(weights), partial(weighted, weights=weights))


def gradients_halide(func):
    dimensions = func.dimensions()
    smooth_y = define(at(func, dy=-1) + 2 * at(func) + at(func, dy=1), dimensions)
    smooth_x = define(at(func, dx=-1) + 2 * at(func) + at(func, dx=1), dimensions)
    across = define(at(smooth_y, dx=1) - at(smooth_y, dx=-1), dimensions)
    return across, define(at(smooth_x, dy=1) - at(smooth_x, dy=-1), dimensions)


# Steps, which the written pipelines and the drawn ones share.


def gaussian(image):
    return separable(image, GAUSSIAN)


def gaussian_halide(func):
    return separable_halide(func, GAUSSIAN)


def binomial(image):
    return ((separable(image.astype(WIDER[image.dtype]), BINOMIAL) + 128) >> 8).astype(image.dtype)


def binomial_halide(func):
    return pointwise(lambda total: hl.cast(func.type(), (total + 128) >> 8), separable_halide(widened(func), BINOMIAL))


def same_type_box(image, side):
    return box(image, side).astype(image.dtype)


def spread(image, side):
    return dilate(image, side) - erode(image, side)


def spread_halide(func, side):
    return pointwise(lambda most, least: most - least, dilate_halide(func, side), erode_halide(func, side))


def top_hat(image, side):
    return crop(image, side - 1) - dilate(erode(image, side), side)


def top_hat_halide(func, side):
    return pointwise(lambda value, opened: value - opened, func, dilate_halide(erode_halide(func, side), side))


def edges(image):
    across, down = gradients(image)
    return np.sqrt(across**2 + down**2) / 4


def edges_halide(func):
    return pointwise(lambda across, down: hl.sqrt(across * across + down * down) / 4, *gradients_halide(func))


def variance(image, side):
    return box(image * image, side) - box(image, side) ** 2


def variance_halide(func, side):
    squares = box_halide(pointwise(lambda value: value * value, func), side)
    return pointwise(lambda square, mean: square - mean * mean, squares, box_halide(func, side))


def sharpen(image, side):
    return np.clip(2 * crop(image, side // 2) - box(image, side), 0, 1)


def sharpen_halide(func, side):
    return pointwise(lambda value, mean: hl.clamp(2 * value - mean, 0, 1), func, box_halide(func, side))


def solarize(image):
    top = 1 if image.dtype == F4 else np.iinfo(image.dtype).max
    return np.where(image > top - image, top - image, image)


def solarize_halide(func):
    top = hl.cast(func.type(), 1 if func.type().is_float() else 2 ** func.type().bits() - 1)
    return pointwise(lambda value: hl.select(value > top - value, top - value, value), func)


def tone_curve(image):
    return image * image * (3 - 2 * image)


def tone_curve_halide(func):
    return pointwise(tone_curve, func)


def to_float(image):
    return image.astype(F4) / np.iinfo(image.dtype).max


def to_float_halide(func):
    return pointwise(lambda value: hl.f32(value) / (2 ** func.type().bits() - 1), func)


def to_bytes(image):
    return np.clip(image * 255 + 0.5, 0, 255).astype(U1)


def to_bytes_halide(func):
    return pointwise(lambda value: hl.u8(hl.clamp(value * 255 + hl.f32(0.5), 0, 255)), func)


def mix(image, weights=LUMA):
    return weights[0] * image[..., 0] + weights[1] * image[..., 1] + weights[2] * image[..., 2]


def mix_halide(func, weights=LUMA):
    return define(weighted([func[x, y, channel] for channel in range(3)], weights))


def correct_colour(image):
    return np.clip(np.stack([mix(image, row) for row in COLOUR_MATRIX], axis=-1), 0, 1)


def correct_colour_halide(func):
    return define(hl.clamp(hl.mux(c, [mix_halide(func, row)[x, y] for row in COLOUR_MATRIX]), 0, 1), 3)


# The written pipelines.


def unsharp(image):
    grey = mix(image)
    sharp = 2 * grey - gaussian(pad(grey, 3))
    return image * (sharp / (grey + 0.1))[..., None]


def unsharp_halide(frame, image):
    grey = mix_halide(frame.pad(image))
    gain = pointwise(lambda value, soft: (2 * value - soft) / (value + hl.f32(0.1)), grey, gaussian_halide(grey))
    return define(at(image) * at(gain), 3)


def harris(image):
    across, down = gradients(pad(image, 2))
    xx, yy, xy = box(across * across, 3), box(down * down, 3), box(across * down, 3)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def harris_halide(frame, image):
    across, down = gradients_halide(frame.pad(image))
    pairs = [(across, across), (down, down), (across, down)]
    xx, yy, xy = (at(box_halide(define(at(first) * at(second)), 3)) for first, second in pairs)
    return define(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))


def sobel(image):
    across, down = gradients(pad(image, 1).astype(np.int16))
    return np.clip(np.sqrt(across.astype(F4) ** 2 + down.astype(F4) ** 2), 0, 255).astype(U1)


def sobel_halide(frame, image):
    across, down = (hl.f32(at(func)) for func in gradients_halide(pointwise(hl.i16, frame.pad(image))))
    return define(hl.u8(hl.clamp(hl.sqrt(across * across + down * down), 0, 255)))


def three_boxes(image):
    for _ in range(3):
        image = box(pad(image, 2), 5)
    return image


def three_boxes_halide(frame, image):
    for _ in range(3):
        image = box_halide(frame.pad(image), 5)
    return image


def guided(guide, image):
    def mean(values):
        return box(pad(values, 4), 9)

    guide_mean, image_mean = mean(guide), mean(image)
    slope = (mean(guide * image) - guide_mean * image_mean) / (mean(guide * guide) - guide_mean**2 + 0.01)
    return mean(slope) * guide + mean(image_mean - slope * guide_mean)


def guided_halide(frame, guide, image):
    def mean(value):
        return at(box_halide(define(value), 9))

    def padded(value):
        return at(frame.pad(define(value)))

    guide, image = at(frame.pad(guide)), at(frame.pad(image))
    guide_mean, image_mean = mean(guide), mean(image)
    covariance = mean(guide * image) - guide_mean * image_mean
    slope = at(define(covariance / (mean(guide * guide) - guide_mean * guide_mean + hl.f32(0.01))))
    return define(mean(padded(slope)) * guide + mean(padded(image_mean - slope * guide_mean)))


def open_close(image):
    for step in (erode, dilate, dilate, erode):
        image = step(pad(image, 2), 5)
    return image


def open_close_halide(frame, image):
    for step in (erode_halide, dilate_halide, dilate_halide, erode_halide):
        image = step(frame.pad(image), 5)
    return image


def grade(image):
    return to_bytes(tone_curve(correct_colour(to_float(image))))


def grade_halide(frame, image):
    return to_bytes_halide(tone_curve_halide(correct_colour_halide(to_float_halide(image))))


def laplacian_level(image):
    """The image, less itself halved and then doubled bilinearly."""

    def doubled_rows(small):
        even, odd = 0.75 * small[1:-1] + 0.25 * small[:-2], 0.75 * small[1:-1] + 0.25 * small[2:]
        return np.stack([even, odd], axis=1).reshape(-1, small.shape[1])

    small = separable(pad(image, 2), BINOMIAL)[::2, ::2] / 256
    return image - doubled_rows(doubled_rows(pad(small, 1).T).T)


def laplacian_level_halide(frame, image):
    padded, offsets = frame.pad(image), range(-2, 3)
    rows = define(weighted([padded[x, 2 * y + k] for k in offsets], BINOMIAL))
    small = define(weighted([rows[2 * x + k, y] for k in offsets], BINOMIAL) / 256)
    small = Frame(frame.width / 2, frame.height / 2).pad(small)
    wide = define(hl.f32(0.75) * small[x / 2, y] + hl.f32(0.25) * small[x / 2 - 1 + 2 * (x % 2), y])
    return define(at(image) - (hl.f32(0.75) * wide[x, y / 2] + hl.f32(0.25) * wide[x, y / 2 - 1 + 2 * (y % 2)]))


def bayer_sites(tap):
    """The red, green and blue of each site of an RGGB quad, bilinearly. `tap(i, j)` is at row i and column j of it."""
    sites = {}
    for i, j in np.ndindex(2, 2):
        across, down = tap(i, j - 1) + tap(i, j + 1), tap(i - 1, j) + tap(i + 1, j)
        if i == j:
            corners = tap(i - 1, j - 1) + tap(i - 1, j + 1) + tap(i + 1, j - 1) + tap(i + 1, j + 1)
            colours = [tap(i, j), (across + down) >> 2, corners >> 2]
        else:
            colours = [across >> 1, tap(i, j), down >> 1]
        sites[i, j] = colours[::-1] if i else colours
    return sites


def demosaic(raw):
    height, width = raw.shape
    padded = np.pad(raw, 2, mode="reflect").astype(np.uint32)
    sites = bayer_sites(lambda i, j: padded[2 + i : 2 + i + height : 2, 2 + j : 2 + j + width : 2])
    rgb = np.empty_like(raw, shape=(height, width, 3))
    for (i, j), colours in sites.items():
        rgb[i::2, j::2] = np.stack(colours, axis=-1).astype(U2)
    return rgb


def demosaic_halide(frame, raw):
    padded = hl.BoundaryConditions.mirror_interior(raw, [hl.Range(0, frame.width), hl.Range(0, frame.height)])
    sites = bayer_sites(lambda i, j: hl.u32(padded[2 * x + j, 2 * y + i]))
    planes = []
    for channel in range(3):
        quad = {site: define(hl.u16(colours[channel])) for site, colours in sites.items()}
        even, odd = (define(hl.select(x % 2 == 0, quad[i, 0][x / 2, y], quad[i, 1][x / 2, y])) for i in (0, 1))
        planes.append(hl.select(y % 2 == 0, even[x, y / 2], odd[x, y / 2]))
    return define(hl.mux(c, planes), 3)


class Step(NamedTuple):
    name: str
    function: Callable
    halide: Callable
    radius: int = 0


def _step(function, halide, radius=0):
    return Step(function.__name__, function, halide, radius)


def _windowed(name, function, halide, side, passes=1):
    return Step(f"{name} {side}", partial(function, side=side), partial(halide, side=side), passes * (side // 2))


def chain(steps, dtype, tolerance=0, colour=False, pad_once=False):
    """The case that does these steps in turn. It pads before each, or only at the start and for them all."""
    radii = [step.radius for step in steps]
    if pad_once:
        radii = [sum(radii)] + [0] * (len(steps) - 1)
    functions = [step.function for step in steps]  # A jitted function that reaches Halide is traced in every call.

    def function(image):
        for apply, radius in zip(functions, radii, strict=True):
            image = apply(pad(image, radius) if radius else image)
        return image

    def halide(frame, image):
        if any(radii):
            image = frame.pad(image)
        has_border = True  # A pointwise step keeps it.
        for step, radius in zip(steps, radii, strict=True):
            if radius and not has_border:
                image = frame.pad(image)
            image = step.halide(image)
            has_border = has_border and not radius
        return image

    return Case(function, halide, dtype, tolerance, colour)


BLUR, INTEGER_BLUR = _step(gaussian, gaussian_halide, 3), _step(binomial, binomial_halide, 2)
TO_FLOAT, TO_BYTES = _step(to_float, to_float_halide), _step(to_bytes, to_bytes_halide)
FLOAT_TOLERANCE = 1e-4

CASES = {
    "Gaussian blur, float32": chain([BLUR], F4, FLOAT_TOLERANCE),
    "unsharp mask, RGB float32": Case(unsharp, unsharp_halide, F4, FLOAT_TOLERANCE, colour=True),
    "Harris corners, float32": Case(harris, harris_halide, F4, FLOAT_TOLERANCE),
    "Sobel magnitude, uint8": Case(sobel, sobel_halide, U1, 1),
    "three box means, float32": Case(three_boxes, three_boxes_halide, F4, FLOAT_TOLERANCE),
    "guided filter, float32": Case(guided, guided_halide, F4, FLOAT_TOLERANCE, inputs=2),
    "opening and closing, uint8": Case(open_close, open_close_halide, U1),
    "morphological gradient, uint16": chain([_windowed("spread", spread, spread_halide, 7)], U2),
    "colour grading, RGB uint8": Case(grade, grade_halide, U1, 1, colour=True),
    "Gaussian blur, RGB uint8": chain([TO_FLOAT, BLUR, TO_BYTES], U1, 1, colour=True),
    "pyramid level, float32": Case(laplacian_level, laplacian_level_halide, F4, FLOAT_TOLERANCE, multiple_of=2),
    "Bayer demosaic, uint16": Case(demosaic, demosaic_halide, U2, multiple_of=2),
    "local variance, uint16": chain(
        [TO_FLOAT, _windowed("variance", variance, variance_halide, 7)], U2, FLOAT_TOLERANCE
    ),
    "binomial blur, uint8": chain([INTEGER_BLUR], U1),
}


def _choices(dtype, colour, side):
    """Integer steps are exact, and float ones are continuous and keep to [0, 1] or so, so no rounding error grows."""
    steps = [
        _windowed("box", same_type_box, box_halide, side),
        _windowed("erode", erode, erode_halide, side),
        _windowed("dilate", dilate, dilate_halide, side),
        _windowed("spread", spread, spread_halide, side),
        _windowed("top_hat", top_hat, top_hat_halide, side, passes=2),
        _step(solarize, solarize_halide),
    ]
    if dtype != F4:
        return [*steps, INTEGER_BLUR, TO_FLOAT]
    steps += [
        BLUR,
        _windowed("variance", variance, variance_halide, side),
        _windowed("sharpen", sharpen, sharpen_halide, side),
        _step(edges, edges_halide, 1),
        _step(tone_curve, tone_curve_halide),
    ]
    if colour:
        steps += [_step(mix, mix_halide), _step(correct_colour, correct_colour_halide)]
    return steps


def draw(seed):
    """A name that describes the pipeline of this seed, and its case."""
    rng = random.Random(seed)
    input_dtype, input_colour, pad_once = rng.choice([F4, F4, U1, U2]), rng.random() < 0.25, rng.random() < 0.5
    dtype, colour, steps = input_dtype, input_colour, []
    for _ in range(rng.randint(2, 5)):
        step = rng.choice(_choices(dtype, colour, side=rng.choice([3, 3, 5, 5, 7, 9])))
        steps.append(step)
        if step is TO_FLOAT:
            dtype = F4
        if step.function is mix:
            colour = False
    tolerance = FLOAT_TOLERANCE if dtype == F4 else 0
    if dtype == F4 and rng.random() < 0.25:
        steps.append(TO_BYTES)
        tolerance = 1
    image = f"RGB {input_dtype}" if input_colour else input_dtype
    padding = "padded once" if pad_once else "padded for each"
    name = f"seed {seed}, {image}, {padding}: {', '.join(step.name for step in steps)}"
    return name, chain(steps, input_dtype, tolerance, input_colour, pad_once)
