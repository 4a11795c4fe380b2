"""Timing contenders against each other, in alternating rounds of one run."""

import statistics
import time

ROUND_SECONDS = 0.025
_NAP_SECONDS = 0.004


def race(contenders, rounds, seconds=ROUND_SECONDS):
    """The median time of each of the named calls, in seconds. A round makes each three times, or for `seconds`."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            wait_for_idle_threads()
            times[name].append(_median_seconds(call, seconds))
    return {name: statistics.median(values) for name, values in times.items()}


def _median_seconds(call, seconds):
    call()
    times = []
    while sum(times) < seconds or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def wait_for_idle_threads():
    """A contender's threads spin for a while after its calls. They must not take a core from the next one."""
    while True:
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 8:
            return
