"""Halide's side of the pipelines: scheduled, compiled ahead of time for the host, and called through ctypes."""

import ctypes
import multiprocessing
import resource
import subprocess
import sys
from functools import cache, partial
from itertools import count
from pathlib import Path

import halide as hl
from pipeline_cases import HALIDE_TYPES, Frame, c, x, y

STRIP_ROWS = 32
TARGET = hl.get_host_target()
_TYPE_CODES = {"u": 1, "f": 2}


class _Dimension(ctypes.Structure):
    """`halide_dimension_t`."""

    _fields_ = [(name, ctypes.c_int32) for name in ("min", "extent", "stride", "flags")]


class _Buffer(ctypes.Structure):
    """`halide_buffer_t`."""

    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(_Dimension)),
        ("padding", ctypes.c_void_p),
    )


def _buffer(array):
    """The array, indexed by x, y and c."""
    axes = (1, 0, 2)[: array.ndim]
    dimensions = [_Dimension(0, array.shape[axis], array.strides[axis] // array.itemsize) for axis in axes]
    return _Buffer(
        host=array.ctypes.data,
        type_code=_TYPE_CODES[array.dtype.kind],
        type_bits=8 * array.itemsize,
        type_lanes=1,
        dimensions=array.ndim,
        dim=(_Dimension * array.ndim)(*dimensions),
    )


def _declare_layout(buffer, estimates):
    """Every axis starts at 0, and three channels are interleaved."""
    buffer.set_estimates(estimates[: buffer.dimensions()])
    buffer.dim(0).set_min(0)
    buffer.dim(1).set_min(0)
    if buffer.dimensions() == 3:
        buffer.dim(0).set_stride(3)
        buffer.dim(2).set_stride(1).set_bounds(0, 3)


@cache
def _load_plugin(autoscheduler):
    hl.load_plugin(str(next(Path(hl.install_dir()).rglob(f"*autoschedule_{autoscheduler.lower()}.*"))))


def autoschedule(autoscheduler, pipeline, threads, **options):
    _load_plugin(autoscheduler)
    settings = {name: str(value) for name, value in {"parallelism": threads, **options}.items()}
    pipeline.apply_autoscheduler(TARGET, hl.AutoschedulerParams(autoscheduler, settings))


def _funcs(pipeline):
    """Halide tells how many there are only by refusing an index."""
    for index in count():
        try:
            yield pipeline.get_func(index)
        except hl.HalideError:
            return


def schedule_in_strips(pipeline, threads):
    """The first schedule that one would write: every stage in vectors, for a strip of the result's rows at a time."""
    (result,), strip, row = pipeline.outputs(), hl.Var("strip"), hl.Var("row")
    result.split(y, strip, row, STRIP_ROWS).vectorize(x, TARGET.natural_vector_size(result.type()))
    if result.dimensions() == 3:
        result.bound(c, 0, 3).reorder(c, x, row, strip).unroll(c)
    if threads > 1:
        result.parallel(strip)
    for func in _funcs(pipeline):
        wraps_input = func.name().endswith("_im") or func.name().startswith("lambda")
        if not wraps_input and func.name() != result.name():
            func.compute_at(result, strip).vectorize(func.args()[0], TARGET.natural_vector_size(func.type()))


def compile_library(case, schedule, threads, size, path):
    """Writes a shared library, whose `pipeline` takes images of any size. `size` is only an estimate."""
    height, width = size
    estimates = [hl.Range(0, width), hl.Range(0, height), hl.Range(0, 3)]
    images = [hl.ImageParam(HALIDE_TYPES[case.dtype], len(case.shape(*size))) for _ in range(case.inputs)]
    for image in images:
        _declare_layout(image, estimates)
    result = case.halide(Frame(images[0].width(), images[0].height()), *images)
    _declare_layout(result.output_buffer(), estimates)
    result.set_estimates(estimates[: result.dimensions()])

    pipeline = hl.Pipeline(result)
    schedule(pipeline, threads)
    runtime, code, linked = path.with_name("runtime.o"), path.with_suffix(".o"), path.with_suffix(".tmp")
    if not runtime.exists():
        hl.compile_standalone_runtime(str(runtime), TARGET)
    pipeline.compile_to_object(str(code), images, "pipeline", TARGET.with_feature(hl.TargetFeature.NoRuntime))
    subprocess.run(["cc", "-shared", "-o", linked, code, runtime, "-lpthread", "-ldl", "-lm"], check=True)
    code.unlink()
    linked.rename(path)


def _compile_within(seconds, *arguments):
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        compile_library(*arguments)
    except hl.HalideError as error:
        print("Halide:", str(error).splitlines()[0], file=sys.stderr)


def try_to_compile(case, schedule, threads, size, path, seconds):
    """Whether there is a library at `path`, from an earlier run or from `seconds` of processor time in this one.

    An autoscheduler may inline a chain of filters into one expression, which grows until memory runs out. It may also
    give a schedule that Halide refuses.
    """
    gave_up = path.with_suffix(f".gave-up-after-{seconds}")
    if not path.exists() and not gave_up.exists():
        arguments = (seconds, case, schedule, threads, size, path)
        child = multiprocessing.get_context("fork").Process(target=_compile_within, args=arguments)
        child.start()
        child.join()
        if child.exitcode > 0:
            raise RuntimeError(f"could not build {path.name}")
        if not path.exists():
            gave_up.touch()
    return path.exists()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
def _print_error(context, message):
    """Halide's own handler aborts."""
    print("Halide:", message.decode().strip(), file=sys.stderr)


def load_call(path, threads, arrays, out):
    """A call of a compiled library, which writes to `out` and gives 0, or an error. The caller keeps the arrays."""
    library = ctypes.CDLL(str(path))
    library.halide_set_error_handler(_print_error)
    library.halide_set_num_threads(threads)
    return partial(library.pipeline, *(ctypes.byref(_buffer(array)) for array in (*arrays, out)))
