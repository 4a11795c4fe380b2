import fcntl
import gc
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

import viewstack as vs
from tests.support import endurance
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers
from tests.support.spies import sent_graphs, sent_requests
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.process import channel, link, segments
from viewstack.backends.process.session import Session
from viewstack.graph.nodes import WHOLE, Graph, Node, Operand
from viewstack.views.stack import Axis, Level, Stack
from viewstack.views.view import stack_of

ROW = vs.View.contiguous(4)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_the_child_gets_the_symbolic_view_once_and_binds_it(new_worker, rng, monkeypatch):
    view, w = vs.im2col((vs.dim("N"), 3, vs.dim("H"), vs.dim("W")), 3, padding=1), whole_numbers(rng, (27, 5))
    graphs = sent_graphs(monkeypatch)
    for n, h, width in [(1, 4, 5), (2, 9, 3)]:
        patches = vs.lazy(whole_numbers(rng, (n, 3, h, width)), view)
        assert_same(vs.einsum("mk,kf->mf", patches, w, executor=new_worker), np.asarray(patches) @ w)
        assert graphs[-1]["nodes"][0]["operands"][0]["view"] == vs.dumps(view)
        assert graphs[-1]["bindings"] == {"N": n, "H": h, "W": width}
    assert [graph["sent"] for graph in graphs] == [True, False]
    assert new_worker.pid != os.getpid()


def test_work_of_several_steps_is_one_request(new_worker, monkeypatch):
    graphs = sent_graphs(monkeypatch)
    assert vs.conv_transpose(np.ones((1, 1, 3, 3)), np.ones((1, 1, 3, 3)), stride=2, executor=new_worker).sum() == 81
    assert vs.lazy(np.ones(10**5), executor=new_worker).mean() == 1
    assert [len(graph["nodes"]) for graph in graphs] == [4, 1]


def test_the_least_recently_used_graph_is_released_and_sent_again(new_worker, monkeypatch):
    monkeypatch.setattr(link, "_KEPT_GRAPHS", 2)
    requests = sent_requests(monkeypatch)
    for size in (1, 2, 1, 3, 1, 2):
        assert vs.offsets(vs.View.contiguous(size), executor=new_worker).tolist() == list(range(size))
    assert ["define" in request for request in requests] == [True, True, False, True, False, True]
    assert [request["release"]["graphs"] for request in requests] == [[], [], [], [1], [], [2]]


def test_a_server_of_protocol_1_is_named(new_worker, monkeypatch):
    refusal = {"id": 0, "error": "FormatError", "message": "a request has an unknown key 'graph': its keys are job"}
    monkeypatch.setattr(link.Link, "call", lambda *_: refusal)
    with pytest.raises(vs.ExecutorError, match="only protocol 1"):
        vs.offsets(ROW, executor=new_worker)


def test_shared_arrays_cross_with_no_copy_and_outlive_close():
    with vs.ProcessExecutor() as worker:
        x, out = worker.share(np.arange(12.0).reshape(3, 4)), worker.empty((2, 4))
        assert vs.gather(x[1, ::-1], ROW, executor=worker, out=out[1]).tolist() == [7, 6, 5, 4]
        assert worker._transit is None
    assert not is_running(worker.pid)
    assert (x.sum(), out[1, 0]) == (66, 7)
    with pytest.raises(vs.ExecutorError, match="closed"):
        vs.offsets(ROW, executor=worker)


def test_a_result_is_not_overwritten_by_the_next_call(worker):
    first = vs.gather(np.arange(4), ROW, executor=worker)
    vs.gather(np.arange(4) + 10, ROW, executor=worker)
    assert first.tolist() == [0, 1, 2, 3]


def test_a_broadcast_input_is_not_expanded(worker):
    x = np.broadcast_to(np.arange(4.0), (2**40, 4))
    assert vs.gather(x, vs.View.contiguous(x.shape)[-1], executor=worker).tolist() == [0, 1, 2, 3]


def test_weights_are_sent_once_and_released(worker, monkeypatch):
    layer, x = vs.Conv(np.ones((2, 1, 3)), executor=worker), np.ones((1, 1, 5))
    requests = sent_requests(monkeypatch)
    assert_same(layer(x), layer(x))
    assert ["array" in request["inputs"][1] for request in requests] == [True, False]
    del layer
    gc.collect()
    vs.offsets(ROW, executor=worker)
    assert requests[0]["inputs"][1]["constant"] in requests[-1]["release"]["constants"]


def test_a_killed_child_is_an_error_and_then_replaced():
    with vs.ProcessExecutor() as worker:
        layer, x = vs.Conv(np.ones((1, 1, 3)), executor=worker), worker.share(np.ones((1, 1, 4)))
        expected, first = layer(x), worker.pid
        os.kill(first, signal.SIGKILL)
        with pytest.raises(vs.ExecutorError, match="died"):
            layer(x)
        assert_same(layer(x), expected)
        assert worker.pid != first


def test_a_stalled_child_times_out():
    with vs.ProcessExecutor(timeout=0.2) as worker:
        os.kill(worker.pid, signal.SIGSTOP)
        with pytest.raises(vs.ExecutorError, match=r"within 0\.2 seconds"):
            vs.offsets(ROW, executor=worker)
        assert not is_running(worker.pid)


def test_starting_and_compiling_do_not_count_against_the_timeout(monkeypatch, tmp_path):
    """The child's clock is simulated, so that a busy machine cannot run the job out of time."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    clock, receive, seen = [0.0], link.Link._receive, []

    def slow_while_compiling(self):
        message = receive(self)
        clock[0] += 1000 * (seen[-1:] == [True])
        seen.append(message.get("compiling"))
        return message

    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(link, "_START_SECONDS", 10**6)
    monkeypatch.setattr(link.Link, "_receive", slow_while_compiling)
    with vs.ProcessExecutor(timeout=100) as worker:
        layer = vs.Conv(np.ones((1, 1, 3)), executor=worker)
        assert layer(np.ones((1, 1, 4))).tolist() == layer(np.ones((1, 1, 4))).tolist() == [[[3, 3]]]
        assert (clock[0] >= 1000, worker._link._connection.gettimeout()) == (True, 100)
        seen.clear()
        layer(np.ones((1, 1, 4)))
        assert seen == [None]


def test_compiling_has_a_bound_of_its_own(monkeypatch):
    with vs.ProcessExecutor(timeout=1) as worker:
        # The child is sent nothing, and is made to seem to have begun compiling.
        notices, receive = [{"compiling": True}], link.Link._receive
        monkeypatch.setattr(channel, "send", lambda *_: None)
        monkeypatch.setattr(link, "_START_SECONDS", 1.25)
        monkeypatch.setattr(link.Link, "_receive", lambda self: notices.pop() if notices else receive(self))
        with pytest.raises(vs.ExecutorError, match=r"finish compiling within 1\.25 seconds"):
            vs.offsets(ROW, executor=worker)


def test_a_late_reply_is_not_taken_for_the_next(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with vs.ProcessExecutor() as worker:
        with monkeypatch.context() as patch:
            patch.setattr(channel, "receive", interrupt)
            with pytest.raises(KeyboardInterrupt):
                vs.offsets(ROW, executor=worker)
        assert vs.offsets(ROW.flip(0), executor=worker).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("view", "bindings", "error"),
    [
        (Stack((Level((Axis(4, 1000),)),), (4,)), (), vs.FormatError),
        (stack_of(vs.View.contiguous(4000)[::1000]), (), vs.ShapeError),
        (stack_of(vs.View.contiguous(vs.dim("n", max=3))), (("n", 4),), vs.BindError),
    ],
)
def test_the_child_checks_a_graph_itself_and_its_error_keeps_its_class(worker, view, bindings, error):
    node, pid = Node(Operand(1, WHOLE, (0,)), np.dtype("f8"), (Operand(0, view, (0,)),)), worker.pid
    with pytest.raises(error):
        worker._run(Graph((node.dtype,) * 2, 1, (node,), (1,), bindings), [np.ones(4)], [np.empty(4)], None)
    assert vs.offsets(ROW, executor=worker).tolist() == [0, 1, 2, 3]
    assert worker.pid == pid


@pytest.mark.parametrize("remote", [False, True])
def test_calls_from_several_threads(worker, rng, remote):
    w, images = whole_numbers(rng, (64, 16, 3, 3)), [whole_numbers(rng, (1, 16, 50 + k, 60)) for k in range(12)]
    layer = vs.Conv(w, executor=worker if remote else None)
    with ThreadPoolExecutor(4) as pool:
        for y, x in zip(list(pool.map(layer, images)), images, strict=True):
            assert_same(y, vs.conv(x, w, threads=1))


def test_an_executor_outlives_the_thread_that_made_it():
    made = []
    thread = threading.Thread(target=lambda: made.append(vs.ProcessExecutor()))
    thread.start()
    thread.join()
    with made[0] as worker:
        assert vs.offsets(ROW, executor=worker).tolist() == [0, 1, 2, 3]


SCRIPT = """
import pickle, viewstack as vs
pickle.dumps = pickle.loads = pickle.Pickler = None
print("started")
worker = vs.ProcessExecutor()
print(vs.offsets(vs.View.contiguous(3).flip(0), executor=worker).tolist(), worker.pid)
"""


@pytest.mark.parametrize("interactive", [False, True], ids=["script without a guard", "no main file, as in a notebook"])
def test_it_needs_no_main_guard_and_leaves_no_process(tmp_path, interactive):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-W", "error", "-" if interactive else "script.py"]
    result = subprocess.run(command, input=SCRIPT, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    output, pid = result.stdout.rsplit(" ", 1)
    assert (output, result.stderr) == ("started\n[2, 1, 0]", "")
    assert not is_running(int(pid))


LATE = """
import threading, numpy as np, viewstack as vs
def work():
    threading.main_thread().join()
    print(vs.conv(np.ones((4, 32, 64, 64), "f"), np.ones((32, 32, 3, 3), "f"), threads=2).max())
threading.Thread(target=work).start()
"""

FORK = """
import os, signal, threading, numpy as np, viewstack as vs
x, w, worker = np.ones((4, 32, 64, 64), "f"), np.ones((32, 32, 3, 3), "f"), vs.ProcessExecutor()
vs.conv(x, w, threads=2)
holder = threading.Thread(target=worker._lock.__enter__)
holder.start()
holder.join()
if not os.fork():
    signal.alarm(60)
    print(min(vs.conv(x, w, threads=2, executor=where).max() for where in (None, worker)), flush=True)
    worker.close()
    os._exit(0)
os.wait()
os.kill(worker.pid, 0)
"""


@pytest.mark.parametrize("script", [LATE, FORK], ids=["after the main thread ends", "after a fork during a call"])
def test_computing_at_awkward_times(script):
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "288.0\n"


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
def test_kills_at_random_moments():
    endurance.survive_kills(random.Random(0), 5)


@on_linux
def test_memory_and_descriptors_stay_flat():
    for size, descriptors in endurance.growth_over_calls(1500):
        assert size < 4 * 2**20
        assert descriptors <= 0


ORPHAN = """
import os, threading, numpy as np, viewstack as vs
worker, ones = vs.ProcessExecutor(), np.broadcast_to(1.0, 2**45)
print("started", flush=True)
threading.Timer(1, os.kill, (os.getpid(), 9)).start()
vs.einsum("i,i->", ones, ones, executor=worker)
"""


def test_the_child_exits_in_the_middle_of_a_job_if_its_parent_dies():
    # The child holds the pipe too, so `run` returns only once it has gone.
    result = subprocess.run([sys.executable, "-c", ORPHAN], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (-9, "started\n", "")


def test_a_repeated_request_sees_a_replaced_or_released_segment():
    def ask(descriptors=(), **more):
        out = {"segment": 0, "offset": 0, "dtype": "<i8", "shape": [4], "strides": [8]}
        body = msgpack.packb({"graph": 0, "inputs": [], "outputs": [out], **more})
        return session.answer(body, [os.dup(descriptor) for descriptor in descriptors]).get("message")

    session, operands = Session(InProcess), [{"source": None, "view": vs.dumps(ROW), "labels": [0]}]
    node = {"target": {"source": 0, "labels": [0]}, "dtype": "<i8", "operands": operands}
    graph = {"dtypes": ["<i8"], "inputs": 0, "nodes": [node], "outputs": [0]}
    # Only the first request defines the graph, so that nothing but its segment changes with the second.
    for definition in ({"define": msgpack.packb(graph)}, {}):
        segment = segments.allocate(32)
        assert ask([segment.descriptor], attach=[0], **definition) is None
        for _ in range(2):
            segment[:] = bytes(32)
            assert (ask(), np.frombuffer(segment, "<i8").tolist()) == (None, [0, 1, 2, 3])
    assert "not attached" in ask(release={"segments": [0]})
    assert "not attached" in ask()


def test_one_error_may_follow_another(new_worker):
    def fill(x):
        y = np.zeros_like(x, np.int8)
        y[0] = x.max()
        return y

    compiled = vs.jit(fill, executor=new_worker)
    for _ in range(3):
        with pytest.raises(vs.ShapeError, match="cannot hold"):
            compiled(np.array([300]))
    assert compiled(np.array([3])).tolist() == [3]


@on_linux
def test_python_need_not_know_of_memfd(monkeypatch):
    for module, prefixes in ((os, ("memfd", "MFD_")), (fcntl, ("F_SEAL", "F_ADD_SEALS", "F_GET_SEALS"))):
        for name in [name for name in vars(module) if name.startswith(prefixes)]:
            monkeypatch.delattr(module, name)
    segment = segments.allocate(10)
    segment[:2] = b"ok"
    assert segments.attach(segment.descriptor)[:2] == b"ok"
    with pytest.raises(PermissionError):
        os.ftruncate(segment.descriptor, 1)
