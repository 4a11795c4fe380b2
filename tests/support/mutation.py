"""Damaged files and frames. Each must give a sound view, a result or a `ViewError`."""

import io
import json
import os
import socket
import zlib
from contextlib import suppress
from math import prod
from pathlib import Path

import msgpack
import numpy as np

import viewstack as vs
from tests.support import chains, graphs, stored_programs
from tests.support.chains import assert_same
from tests.support.guard_pages import guarded
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.process import channel, segments
from viewstack.backends.process.session import Session
from viewstack.graph.passes import concrete
from viewstack.graph.program_file import read_program
from viewstack.graph.wire import pack_graph
from viewstack.programs.binding import Binder

FIXTURES = Path(__file__).parents[2] / "fixtures"
VIEWS = [vs.load(path) for path in sorted(FIXTURES.glob("*.view"))]
PROGRAMS = sorted((FIXTURES / "programs").glob("*.program"))
ZYX = (FIXTURES / "crop-and-pad.zyx").read_bytes()

_ODD = [0, 1, 2, 3, 7, -1, 2**31, 2**62, 2**63, -(2**63), [0], [1], [3], [], None, "min", "%", 1.5, True, {"a": 1}]
_ODD += ["n // 0", "T*T - 3", "max(H, 2) % W", "((", "<f4", "|O8", "|S0", ">i2", "gather", "max", "scatter", "winograd"]
_ODD += ["total", "read", "constant", "divide", "nan", "sum", "|b1", "<c8", "|V4", ["total"], ["read", 1], b""]
_ODD += ["cast", "quotient", "power", "prod", "bool", "int8", "uint64", "float16", "bfloat16", "float64", "circular"]


def signed(body, version=1):
    unsigned = msgpack.packb(["viewstack", version, body, bytes(4)])[:-4]
    return unsigned + zlib.crc32(unsigned).to_bytes(4, "big")


def mutated(rnd, node):
    """One part replaced, dropped or repeated. Packed graphs and views are opened, and signed again."""
    if isinstance(node, bytes) and len(node) > 16 and rnd.random() < 0.95:
        with suppress(ValueError, TypeError):
            inner = msgpack.unpackb(node)
            return msgpack.packb(mutated(rnd, inner)) if isinstance(inner, dict) else signed(mutated(rnd, inner[2]))
    if isinstance(node, list) and node and rnd.random() < 0.93:
        k = rnd.randrange(len(node))
        return [*node[:k], *[mutated(rnd, node[k])] * rnd.choice([1] * 12 + [0, 2]), *node[k + 1 :]]
    if isinstance(node, dict) and node and rnd.random() < 0.97:
        (key,) = rnd.choices(list(node), [len(repr(value)) ** 0.5 for value in node.values()])
        rest = {other: value for other, value in node.items() if other != key}
        return rest if rnd.random() < 0.05 else rest | {key: mutated(rnd, node[key])}
    if isinstance(node, str) and rnd.random() < 0.5:
        return scrambled(rnd, node.encode()).decode(errors="replace")
    if type(node) is int and abs(node) < 2**62 and rnd.random() < 0.5:
        return node + rnd.choice([-2, -1, 1, 2, 4])
    return rnd.choice(_ODD)


def scrambled(rnd, data):
    start = rnd.randint(0, len(data))
    stop = start + rnd.choice([0, 1, 1, 1, 2, 8, len(data)])
    return data[:start] + rnd.choice([b"", rnd.randbytes(1), rnd.randbytes(stop - start), data[:start]]) + data[stop:]


def check_bytes(rnd, data, format):
    """True if the data is a view."""
    try:
        view = vs.loads(data, format)
    except vs.ViewError:
        return False
    assert vs.loads(vs.dumps(view)) == view
    with suppress(vs.ViewError):
        view.index().render("python")
        bound = view.bind({symbol: rnd.randint(0, 8) for symbol in sorted(view.free_symbols, key=str)})
        if prod(filter(None, bound.shape)) < 10**5:
            offsets = vs.offsets(bound)
            assert_same(offsets, chains.walk_blocks(bound))
            assert int(offsets.max(initial=-1)) < prod(bound.source_shape)
    return True


def check_file(rnd):
    view = rnd.choice(VIEWS)
    match rnd.randrange(8):
        case 0:
            return check_bytes(rnd, scrambled(rnd, ZYX), "zyx")
        case 1:
            return check_bytes(rnd, scrambled(rnd, vs.dumps(view, "json")), "json")
        case 2 | 3:
            document = mutated(rnd, json.loads(vs.dumps(view, "json")))
            return check_bytes(rnd, json.dumps(document, default=bytes.decode), "json")
        case 4:
            unsigned = scrambled(rnd, vs.dumps(view))[:-4]
            return check_bytes(rnd, unsigned + zlib.crc32(unsigned).to_bytes(4, "big"), "msgpack")
    return check_bytes(rnd, mutated(rnd, vs.dumps(view)) if rnd.random() < 0.99 else b"", "msgpack")


def check_program(rnd):
    """The checksum is made right again, to let the damage in."""
    path = rnd.choice(PROGRAMS)
    header, constants = stored_programs.split(data := path.read_bytes())
    for _ in range(rnd.choice([1, 1, 2])):
        header = mutated(rnd, header)
    data = scrambled(rnd, data) if rnd.random() < 0.05 else stored_programs.joined(msgpack.packb(header), constants)
    return check_program_bytes(rnd, data, path.stem)


def check_program_bytes(rnd, data, name):
    """True if the data is a program that runs on the arrays of the stored one with this name."""
    arrays = stored_programs.CASES[name].arrays(np.random.default_rng(0))
    try:
        program = vs.Program(read_program(io.BytesIO(data)))
        assert str(program)
        assert repr(program)
        arrays = [guarded(rnd, array) for array in arrays]
        graph = concrete(program._data.graph.bound(Binder(program._data).values([(x.shape, x.dtype) for x in arrays])))
        sizes = [*(node.sizes.values() for node in graph.nodes), *graph.shapes.values()]
        if max(prod(filter(None, own)) for own in sizes) * max(dtype.itemsize for dtype in graph.dtypes) < 10**7:
            program(*arrays, out=[guarded(rnd, np.zeros(*kind)) for kind in graph.output_types if kind[1].itemsize])
    except vs.ViewError:
        return False
    return True


def _request(rnd):
    """A valid request. Its arrays are in one segment, and the result's ends where that does."""

    def array(offset, *shape):
        strides = list(np.empty(shape, "f4").strides)
        return {"segment": 0, "offset": offset, "dtype": "<f4", "shape": list(shape), "strides": strides}

    def operand(source, view, *labels, **more):
        return {"source": source, "view": vs.dumps(view), "labels": list(labels), **more}

    def target(source, *labels):
        return {"source": source, "labels": list(labels)}

    windows = vs.View.contiguous((2, vs.dim("n"))).pad([(0, 0), (1, 1)]).window(3, axis=1)
    patches, image = operand(0, windows, 0, 1, 2, fill=bytes(4)), array(0, 2, 8)
    bordered = patches | {"boundary": ["reflect", [[0, 0], [1, 1]]]}
    values, weights = (
        operand(0, vs.View.contiguous((2, 8, 3)), 0, 1, 2),
        operand(1, vs.View.contiguous((4, 2, 3)), 3, 0, 2),
    )
    gather = {"target": target(1, 0, 1, 2), "operands": [patches]}
    largest = {"target": target(1, 0, 1), "operands": [bordered], "reduction": "max"}
    scatter = {"target": operand(1, windows, 0, 1, 2), "operands": [values], "accumulates": True}
    product = [["read", 0], ["read", 1], ["multiply", 0, 1]]
    contract = {"target": target(2, 3, 1), "operands": [patches, weights], "body": product, "reduction": "sum"}
    node, inputs, shape = rnd.choice(
        [
            (gather, [image], [2, 8, 3]),
            (largest, [array(0, 2, 6)], [2, 8]),
            (scatter, [array(0, 2, 8, 3)], [2, 8]),
            (contract, [image, {"constant": 1, "array": array(64, 4, 2, 3)}], [4, 8]),
        ]
    )
    count = len(inputs)
    graph = {"dtypes": ["<f4"] * (count + 1), "inputs": count, "nodes": [node | {"dtype": "<f4"}], "outputs": [count]}
    packed, bindings = msgpack.packb(graph), {"n": 8}
    if rnd.random() < 0.25:
        block = graphs.residual_block((1, 2, 4, 4))
        packed, bindings = pack_graph(block), dict(block.bindings)
        inputs, shape = [array(0, 1, 2, 4, 4), array(0, 2, 2, 3, 3), array(0, 2)], [1, 2, 2, 2]
    arrays = {"inputs": inputs, "outputs": [array(4096 - 4 * prod(shape), *shape)]}
    return {"id": 1, "graph": 5, "define": packed, "bindings": bindings, **arrays, "attach": [0], "threads": 1}


def check_frame(rnd):
    """True if the damaged request is served. The same session must then serve the whole one."""
    request, segment, session = _request(rnd), segments.allocate(4096), Session(InProcess)
    body = msgpack.packb(mutated(rnd, request))
    frame = len(body).to_bytes(4, "big") + body
    client, server = socket.socketpair()
    with client, server:
        socket.send_fds(client, [scrambled(rnd, frame) if rnd.random() < 0.2 else frame], [segment.descriptor])
        client.shutdown(socket.SHUT_WR)
        try:
            reply = session.answer(*channel.receive(server))
        except (vs.ViewError, EOFError):
            return False
        # This class would be an exception that no check foresaw.
        assert reply.get("error") != "ExecutorError", (reply, body)
    assert session.answer(msgpack.packb(request), [os.dup(segment.descriptor)]) == {"id": 1}
    return "error" not in reply
