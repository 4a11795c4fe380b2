import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, mutation, pages
from tests.support.client import Client, floats, view
from tests.support.programs import SERVE, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the test client uses memfd")


@pytest.fixture(scope="module")
def folder():
    # The path of a socket has room for only about 100 bytes.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def path(folder):
    with serving(folder / "main"):
        yield folder / "main"


def still_works(client):
    return client.convolve([1, 2, 3, 4], [100, 10, 1]) == [12, 123, 234, 340]


def test_a_client_written_from_the_docs_runs_a_convolution(path):
    with Client(path) as client:
        assert client.greeting["viewstack"] == 1
        assert still_works(client)


def test_the_graph_on_the_protocols_page_runs_by_its_number(path):
    graph = pages.run_python(pages.DOCS / "protocol.md")["graph"]
    with Client(path) as client:
        for cells, expected, more in [
            ([1, 2, 3, 4], [2, 2, 2, 0], {"define": graph}),
            ([5, 7], [7, 0], {}),
        ]:
            stored = client.convolution(cells, [-1, 0, 1])
            request = {
                "graph": 3,
                "bindings": {"n": len(cells)},
                "inputs": stored["inputs"],
                "outputs": stored["outputs"],
            }
            assert client.call(request | more) == {"id": 0}
            assert client.cells[512 : 512 + len(cells)].tolist() == expected
        assert "graph 3 has not been sent" in client.call(request | {"release": {"graphs": [3]}})["message"]
        assert still_works(client)


def test_a_client_of_protocol_1_is_greeted_and_told_to_upgrade(path):
    operands = [{"view": view([4], [0, [4, 1]]), "labels": [0]}]
    job = {"op": "gather", "operands": operands, "labels": [0], "shape": [4], "dtype": "<f4"}
    with Client(path) as client:
        assert client.greeting["viewstack"] == 1
        reply = client.call({"id": 5, "job": msgpack.packb(job), "inputs": [floats(0, 4)], "out": floats(2048, 4)})
        assert (reply["id"], reply.get("error")) == (5, "FormatError")
        assert "upgrade the client to viewstack 0.3 or later" in reply["message"]
        assert still_works(client)


def test_only_the_owner_can_use_the_socket(path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("keys", "value", "error", "message"),
    [
        (["define", "nodes", 0, "operands", 1, "view"], view([3], [0, [3, 2]]), "FormatError", "reads offsets 0 to 4"),
        (["define", "nodes", 0, "operands", 1, "view"], view([9000], [0, [3, 4000]]), "ShapeError", "9000"),
        (["inputs", 0], floats(4084, 4), "FormatError", "bytes 4084 to 4100 of a segment of 4096"),
        (["inputs", 0, "strides"], [-4], "FormatError", "bytes -12 to 4"),
        (["inputs", 0, "dtype"], "|O8", "FormatError", "not a fixed-size dtype"),
        (["inputs", 0, "dtype"], "|S4", "ShapeError", "input 0 is float32, and its array is |S4"),
        (["outputs", 0, "dtype"], "<i4", "ShapeError", "its array is int32"),
        (["outputs", 0], floats(0, 2**50) | {"strides": [0]}, "LimitError", "does not fit"),
        (["inputs", 1], {"constant": 1, "array": floats(0, 2**50) | {"strides": [0]}}, "LimitError", "memory"),
        (["inputs", 1], {"constant": 2}, "FormatError", "constant 2 has not been sent"),
        (["outputs", 0], floats(2048, 2, 2, 2) | {"strides": [4, 4, 64]}, "ShapeError", "share memory"),
        (["outputs", 0, "segment"], 5, "FormatError", "not attached"),
        (["thread"], 1, "FormatError", "did you mean 'threads'"),
    ],
)
def test_a_bad_request_gets_an_error_and_the_next_works(path, keys, value, error, message):
    with Client(path) as client:
        part = request = client.convolution([1, 2, 3, 4], [1, 1, 1])
        for key in keys[:-1]:
            part = part[key]
        part[keys[-1]] = value
        reply = client.call(request)
        assert (reply["id"], reply["error"]) == (7, error)
        assert message in reply["message"]
        assert still_works(client)


def test_a_graph_that_multiplies_text_is_refused(path):
    with Client(path) as client:
        request = client.convolution([1, 2, 3, 4], [1, 1, 1])
        request["inputs"][0]["dtype"] = request["define"]["dtypes"][0] = "|S4"
        reply = client.call(request)
        assert (reply["id"], reply["error"]) == (7, "ShapeError")
        assert "real numbers" in reply["message"]
        assert still_works(client)


def test_a_segment_that_could_shrink_is_refused(path):
    with Client(path, seal=False) as client:
        assert "F_SEAL_SHRINK" in client.call(client.convolution([1], [1]))["message"]


@pytest.mark.parametrize(
    ("length", "body", "message"),
    [(1, b"\xc1", "not one whole msgpack"), (0, b"", "not one whole"), (2**24 + 1, bytes(2**24 + 1), "past the limit")],
    ids=["garbage", "empty", "oversized"],
)
def test_a_bad_frame_gets_an_error_and_the_next_works(path, length, body, message):
    with Client(path) as client:
        client.socket.sendall(length.to_bytes(4, "big") + body)
        assert message in client.receive()["message"]
        assert still_works(client)


def test_a_stalled_client_blocks_no_other(path):
    with Client(path) as stalled, Client(path) as other, vs.ProcessExecutor.connect(path) as worker:
        stalled.socket.sendall((100).to_bytes(4, "big") + b"half")
        assert still_works(other)
        assert vs.conv(np.ones((1, 1, 4)), np.ones((1, 1, 3)), executor=worker).tolist() == [[[3, 3]]]
        assert "cut short: 96 more bytes" in stalled.receive()["message"]
        assert still_works(stalled)


def test_a_client_outlasts_a_server_that_is_killed_and_replaced(folder):
    path, x = folder / "killed", np.ones((1, 1, 4))
    with serving(path) as server:
        worker = vs.ProcessExecutor.connect(path)
        layer = vs.Conv(np.ones((1, 1, 3)), executor=worker)
        assert (layer(x).tolist(), worker.pid) == ([[[3, 3]]], server.pid)
        os.kill(server.pid, signal.SIGKILL)
        # The workers hold the pipe too, so it ends only once they have.
        assert server.stdout.read() == ""
    with pytest.raises(vs.ExecutorError):
        layer(x)
    with serving(path), worker:
        assert layer(x).tolist() == [[[3, 3]]]
    assert not path.exists()


def test_serve_leaves_what_is_not_its_own(folder, path):
    (folder / "notes").write_text("kept")
    for taken, message in ((path, "another server"), (folder / "notes", "not a socket")):
        result = subprocess.run([*SERVE, taken], capture_output=True, text=True, timeout=60)
        assert (result.returncode, message in result.stderr, taken.exists()) == (2, True, True)
    with pytest.raises(vs.ExecutorError, match="cannot connect"):
        vs.ProcessExecutor.connect(folder / "notes")


@settings(max_examples=1000)
@given(drawn.randoms)
def test_a_mutated_frame_gets_a_result_or_an_error(rnd):
    mutation.check_frame(rnd)
