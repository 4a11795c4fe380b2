"""Long trials of a `ProcessExecutor`, on Linux. The tests run them briefly, and `benchmarks/executor.py` in full."""

import os
import signal
import threading
from pathlib import Path

import numpy as np

import viewstack as vs
from tests.support.chains import assert_same


def footprint(pid):
    """A process's resident bytes and open descriptors."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir(f"/proc/{pid}/fd"))


def survive_kills(rnd, kills):
    """Kill the child at random moments. Each kill must give one error, and no call a wrong result."""
    image = np.arange(16 * 64 * 64, dtype=np.float32).reshape(1, 16, 64, 64) % 7
    expected, descriptors = vs.conv(image, weights := image[0, :, :3, :3][None]), footprint("self")[1]
    with vs.ProcessExecutor(timeout=60) as worker:
        layer, x = vs.Conv(weights, executor=worker), worker.share(image)
        for _ in range(kills):
            assert_same(layer(x), expected)
            killer = threading.Timer(rnd.uniform(0, 0.02), os.kill, (pid := worker.pid, signal.SIGKILL))
            killer.start()
            try:
                while True:
                    assert_same(layer(rnd.choice([x, image])), expected)
            except vs.ExecutorError as error:
                cause = str(error)
            killer.join()
            assert "died" in cause
            assert not Path(f"/proc/{pid}").exists()
            assert_same(x, image)
    del x
    assert footprint("self")[1] <= descriptors


def growth_over_calls(calls):
    """What this process and the child gain in bytes and descriptors, with new layers and shared arrays all along."""
    image, weights = np.ones((1, 8, 32, 32), np.float32), np.ones((64, 8, 3, 3), np.float32)

    def work(count):
        for _ in range(count // 2):
            layer = vs.Conv(weights, executor=worker)
            assert layer(worker.share(image))[0, 0, 0, 0] == layer(image)[0, 0, 0, 0] == 72
        return np.array([footprint("self"), footprint(worker.pid)])

    with vs.ProcessExecutor() as worker:
        before = work(200)
        return work(calls) - before
