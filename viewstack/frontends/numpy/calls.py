"""One operation of the user's: its arguments as traced arrays, its `out`, and the layout of its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewstack.errors import ShapeError
from viewstack.expr.text import show_shape
from viewstack.frontends.numpy.array import Deferred, Traced
from viewstack.frontends.numpy.floats import Float
from viewstack.frontends.numpy.masks import Selection, call_with_selections
from viewstack.frontends.numpy.operands import as_target, as_traced
from viewstack.frontends.numpy.recording import Recording
from viewstack.frontends.numpy.replays import is_new_array, replayed
from viewstack.frontends.numpy.table import IMPLEMENTATIONS, OUTSIDE, implements, signature_of

# These write their first argument.
WRITERS = frozenset(("setitem", "fill", "sort", np.copyto, np.fill_diagonal, np.putmask, np.put_along_axis))
# These are not replayed, since they read no more of their first argument than they must.
_DIRECT = WRITERS | {"getitem", "graph", np.shape, np.ndim, np.size}
# These give a view or a copy by the strides, which their cells do not tell.
_DIRECT |= {"reshape", np.reshape, np.ravel, np.array, np.asarray, np.asanyarray, np.ascontiguousarray}
# NumPy's results are row-major where the arguments are.
_KEEP_ORDER = frozenset(
    (
        *("ufunc.__call__", "pow", "astype", np.astype, np.where, np.clip, np.copy, np.roll, np.pad),
        *(np.zeros_like, np.ones_like, np.full_like, np.empty_like, np.array),
    )
)
_NEW = frozenset(("copy", np.zeros, np.ones, np.empty, np.full))


@implements("call")
def call(recording: Recording, key: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    selections: list[Selection] = []

    def resolved(value: Any, is_written: bool = False) -> Any:
        kind = type(value)
        if kind is Traced:
            return value
        if kind is tuple or kind is list:
            return kind([resolved(item, is_written) for item in value])
        if kind is Selection:
            selections.append(value)
        return value.resolved(key, is_written) if issubclass(kind, Deferred) else value

    is_a_power = key == "pow" or (key == "ufunc.__call__" and args[1] in (np.power, np.float_power))
    if is_a_power and type(args[-1]) is Float:
        args[-1].as_exponent()
    args = [resolved(value, position == 0 and key in WRITERS) for position, value in enumerate(args)]
    kwargs = {name: resolved(value, name == "out") for name, value in kwargs.items() if not _is_default(name, value)}
    if selections:
        return call_with_selections(selections[0], key, args, kwargs)
    if key == "ufunc.__call__" and kwargs.keys() == {"out"} and args[1].nout == 1:
        # The usual `a += b` is `a + b` and an assignment.
        out, result = as_target(recording, kwargs["out"][0]), _replayed_call(recording, key, args, {})
        if (out.dims, out.dtype) == (result.dims, result.dtype):
            out.assign(result.cells)
            return out
    if key in WRITERS and args:
        as_target(recording, args[0])
    if key in _DIRECT or "out" in kwargs:
        return _checked_call(recording, key, args, kwargs)
    return _replayed_call(recording, key, args, kwargs)


def _replayed_call(recording: Recording, key: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return replayed(recording, key, (args, *kwargs.items()), lambda: _checked_call(recording, key, args, kwargs))


def _is_default(keyword: str, value: object) -> bool:
    return (keyword in ("out", "device", "like") and value is None) or (keyword == "device" and value == "cpu")


def _checked_call(recording: Recording, key: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    implementation = IMPLEMENTATIONS[key]
    if key in ("getitem", "setitem"):
        return implementation(*args, **kwargs)
    takes_out = key in ("ufunc.__call__", np.clip)
    out = None if takes_out else kwargs.pop("out", None)
    try:
        bound = signature_of(implementation).bind(*args, **kwargs)
    except TypeError as error:
        raise recording.refuse(f"these arguments ({error})", OUTSIDE) from None
    if not takes_out and bound.arguments.get("out") is not None:
        out, bound.arguments["out"] = bound.arguments["out"], None
    if out is not None:
        # It may be the only traced argument.
        operands = [_traced_arrays(recording, value) for value in bound.args]
        return _into(
            as_target(recording, out[0] if type(out) is tuple else out), implementation(*operands, **bound.kwargs)
        )
    result = implementation(*args, **kwargs)
    if type(result) is Traced and is_new_array(result, args) and result.ndim > 1:
        result.memory.is_row_major = _is_row_major(key, bound.arguments.get("order"), (*args, *kwargs.values()))
    return result


def _traced_arrays(recording: Recording, value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_traced_arrays(recording, item) for item in value)
    return as_traced(recording, value) if type(value) is np.ndarray and value.ndim else value


def _into(out: Traced, result: Traced) -> Traced:
    """NumPy would compute in the dtype of `out`."""
    holds = out.recording.conditions.holds
    if out.ndim != result.ndim or not all(holds(a - b, "==") for a, b in zip(out.dims, result.dims, strict=True)):
        raise ShapeError(f"the result has shape {show_shape(result.dims)}, and `out` has {show_shape(out.dims)}")
    if out.dtype != result.dtype:
        raise out.recording.refuse(f"an `out` of {out.dtype} for a result of {result.dtype}", "assign to out[...]")
    out[...] = result
    return out


def _is_row_major(key: object, order: object, arguments: Sequence[Any]) -> bool:
    if order == "C" or (key in _NEW and order is None):
        return key in _NEW or key in _KEEP_ORDER
    in_order = (
        value.keeps_row_major_order if type(value) is Traced else value.flags.c_contiguous
        for value in arguments
        if type(value) in (Traced, np.ndarray)
    )
    return order in (None, "K") and key in _KEEP_ORDER and all(in_order)
