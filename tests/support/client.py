"""A client written from `docs/protocol.md` and `docs/format.md`. It imports nothing of viewstack, and no NumPy."""

import ctypes
import fcntl
import mmap
import os
import socket
import zlib

import msgpack

MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 2, 1033, 2


def view(source, *blocks):
    unsigned = msgpack.packb(["viewstack", 1, [[], source, blocks, []], bytes(4)])[:-4]
    return unsigned + zlib.crc32(unsigned).to_bytes(4, "big")


def floats(offset, *shape):
    strides = [4]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return {"segment": 0, "offset": offset, "dtype": "<f4", "shape": shape, "strides": strides}


class Client:
    def __init__(self, path, seal=True):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(str(path))
        self.greeting = self.receive()
        self.descriptor = ctypes.CDLL(None).memfd_create(b"client", MFD_ALLOW_SEALING)
        os.posix_fallocate(self.descriptor, 0, 4096)
        if seal:
            fcntl.fcntl(self.descriptor, F_ADD_SEALS, F_SEAL_SHRINK)
        self.cells = memoryview(mmap.mmap(self.descriptor, 4096)).cast("f")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        os.close(self.descriptor)

    def receive(self):
        with self.socket.makefile("rb") as stream:
            return msgpack.unpackb(stream.read(int.from_bytes(stream.read(4), "big")))

    def call(self, request):
        packed = {"define": msgpack.packb(request["define"])} if "define" in request else {}
        body = msgpack.packb(request | packed | {"attach": [0]})
        socket.send_fds(self.socket, [len(body).to_bytes(4, "big") + body], [self.descriptor])
        return self.receive()

    def convolution(self, signal, taps):
        """Store the arrays of a convolution with one cell of padding at each end, and give its request."""
        n, k = len(signal), len(taps)
        for position, value in [*enumerate(signal), *enumerate(taps, 256)]:
            self.cells[position] = value
        windows = view([n], [0, [n + 2, 1, 1, 1]], [0, [n + 3 - k, 1], [k, 1]])
        node = {
            "target": {"source": 2, "labels": [0]},
            "dtype": "<f4",
            "operands": [
                {"source": 0, "view": windows, "labels": [0, 1]},
                {"source": 1, "view": view([k], [0, [k, 1]]), "labels": [1]},
            ],
            "body": [["read", 0], ["read", 1], ["multiply", 0, 1]],
            "reduction": "sum",
        }
        graph = {"dtypes": ["<f4"] * 3, "inputs": 2, "nodes": [node], "outputs": [2]}
        arrays = {"inputs": [floats(0, n), floats(1024, k)], "outputs": [floats(2048, n + 3 - k)]}
        return {"id": 7, "graph": 0, "define": graph, **arrays}

    def convolve(self, signal, taps):
        request = self.convolution(signal, taps)
        assert self.call(request) == {"id": 7}
        return self.cells[512 : 512 + request["outputs"][0]["shape"][0]].tolist()
