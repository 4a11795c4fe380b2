"""A child that is forked at any moment of another thread's first calls can compile and run."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, threading, time, warnings
import numpy as np
import viewstack as vs

warnings.simplefilter("ignore", DeprecationWarning)
done = threading.Event()

def compile_more():
    for k in range(10**6):
        vs.jit(lambda x: np.exp(x) * k)(np.ones(40))
        if done.is_set():
            return

thread = threading.Thread(target=compile_more)
thread.start()
children = []
for _ in range(12):
    time.sleep(0.03)
    if not (pid := os.fork()):
        signal.alarm(100)
        os._exit(int(vs.jit(lambda x: np.sqrt(x) + 1)(np.full(40, 4.0))[0] != 3))
    children.append(pid)
done.set()
thread.join()
print([os.waitpid(pid, 0)[1] for pid in children])
"""


@pytest.mark.lowest
def test_a_fork_while_another_thread_imports_and_compiles():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == (f"{[0] * 12}\n", "")
