"""Checking and timing calls of functions that write their arguments. Each call gets fresh copies."""

import time
from statistics import median

import numpy as np
from timing import wait_for_idle_threads

TOLERANCES = {"float64": 1e-6, "float32": 1e-3}


def fresh_copies(arguments):
    return [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]


def outcome(function, arguments):
    """The results of a call on copies of the arguments, and those copies after it, each under a label."""
    copies = fresh_copies(arguments)
    returned = function(*copies)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    labelled = {f"result {i}": np.asarray(result) for i, result in enumerate(results)}
    return labelled | {f"argument {i}": copy for i, copy in enumerate(copies) if isinstance(copy, np.ndarray)}


def check(actual, expected, context):
    """Integers must be equal. Floats must be close, relative to the largest value of their array."""
    assert actual.keys() == expected.keys(), f"{context}: the number of results differs"
    for label, reference in expected.items():
        message = f"{context}, {label}"
        if reference.dtype.kind == "f":
            tolerance = TOLERANCES[reference.dtype.name] * np.nanmax(np.abs(reference))
            np.testing.assert_allclose(actual[label], reference, rtol=0, atol=tolerance, err_msg=message, strict=True)
        else:
            np.testing.assert_array_equal(actual[label], reference, err_msg=message, strict=True)


def call_seconds(function, arguments):
    copies = fresh_copies(arguments)
    wait_for_idle_threads()
    start = time.perf_counter()
    function(*copies)
    return time.perf_counter() - start


def warm_seconds(functions, arguments, rounds):
    """Medians over alternating rounds. `timing.race` would time the copying of the arguments too."""
    times = {contender: [] for contender in functions}
    for _ in range(rounds):
        for contender, function in functions.items():
            times[contender].append(call_seconds(function, arguments))
    return {contender: median(seconds) for contender, seconds in times.items()}
