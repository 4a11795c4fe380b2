"""Built programs, linked with `driver.c` by the system's compiler, and called in that process."""

import math
import platform
import random
import struct
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import viewstack as vs
from tests.support.numpy_functions import draw_function
from tests.support.programs import needs_cc

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
LIBRARIES = ["-lm", "-pthread"]
needs_linux = [needs_cc, pytest.mark.skipif(platform.system() != "Linux", reason="a library is for Linux")]
# The compiler, and what runs its output.
HOST = "cc", []
AARCH64 = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


class Reply(NamedTuple):
    """`arrays` are the inputs and the outputs afterwards. A call is `spared` if no planted failure came."""

    status: int
    message: str
    arrays: list
    shapes_status: int
    shapes: list
    spared: bool


def dims_of(program):
    return [symbol.name for symbol in program._data.conditions.symbols]


def shapes_at(arrays, sizes):
    def size_of(dim):
        return dim if isinstance(dim, int) else int(dim.subs({name: sizes[name.name] for name in dim.free_symbols}))

    return [tuple(map(size_of, array.shape)) for array in arrays]


class Driver:
    def __init__(self, programs, process):
        self.programs, self._process, self._rnd = programs, process, random.Random(0)

    def call(self, number, sizes, arrays, threads=1, failure=0):
        """`arrays` are the inputs and the outputs. The `failure`-th allocation or new thread fails."""
        program, send, receive = self.programs[number], self._process.stdin, self._process.stdout
        dims = [sizes[name] for name in sorted(dims_of(program))]
        send.write(struct.pack(f"{5 + len(dims)}q", number, threads, failure, len(dims), *dims, len(arrays)))
        for array in arrays:
            send.write(struct.pack("2q", array.nbytes, self._rnd.random() < 0.7) + array.tobytes())
        send.flush()
        head = receive.read(24)
        assert len(head) == 24, f"the driver ended with {self._process.wait()} at {sizes}"
        status, spared, shapes_status = struct.unpack("3q", head)
        shapes = [struct.unpack("64q", receive.read(512))[: len(output.shape)] for output in program.outputs]
        message = receive.readline().decode().rstrip("\n")
        after = [np.frombuffer(receive.read(array.nbytes), array.dtype).reshape(array.shape) for array in arrays]
        return Reply(status, message, after, shapes_status, shapes, bool(spared))

    def check(self, number, sizes, inputs, threads=1, note="", same=None):
        """It gives Python's bits and writes, or a status where Python raises. The result is Python's, or None."""
        program, copies = self.programs[number], [np.array(array, order="C") for array in inputs]
        try:
            results = program(*copies)
        except vs.ViewError:
            shapes = [(0,)] * len(program.outputs)
            with suppress(ZeroDivisionError, TypeError):
                shapes = [np.maximum(shape, 0) if shape else () for shape in shapes_at(program.outputs, sizes)]
            outputs = [np.zeros(shape, y.dtype) for shape, y in zip(shapes, program.outputs, strict=True)]
            assert self.call(number, sizes, [*inputs, *outputs], threads).status, (sizes, note)
            return None
        results = [results] if len(program.outputs) == 1 else list(results or ())
        junk = [np.frombuffer(b"\xa5" * y.nbytes, y.dtype).reshape(y.shape) for y in results]
        reply = self.call(number, sizes, [*inputs, *junk], threads)
        assert (reply.status, reply.shapes_status) == (0, 0), (reply.message, sizes, note)
        assert reply.shapes == [y.shape for y in results], (sizes, note)
        for found, expected in zip(reply.arrays, [*copies, *results], strict=True):
            assert (same or same_bits)(found, expected), (sizes, note, found, expected)
        return results


def same_bits(found, expected):
    return found.tobytes() == expected.tobytes()


@contextmanager
def driving(programs, folder, cpu=None, tools=HOST):
    """All are linked into one executable, which must end with nothing leaked."""
    lines, rows = [], []
    for number, program in enumerate(programs):
        program.build(folder, name := f"program{number}", cpu=cpu)
        dims = [f"dims[{k}]" for k in range(len(dims_of(program)))]
        arrays = [f"arrays[{k}]" for k in range(len(program.inputs) + len(program.outputs))]
        shapes = [f"shapes[{k}]" for k in range(len(program.outputs))]
        lines += [
            f'#include "{name}.h"',
            f"static int run{number}(const int64_t *dims, void **arrays, int threads) {{",
            f"    return (void)dims, {name}({', '.join([*dims, *arrays, 'threads'])}); }}",
            f"static int shapes{number}(const int64_t *dims, int64_t (*shapes)[64]) {{",
            f"    return (void)dims, (void)shapes, {name}_shapes({', '.join(dims + shapes)}); }}",
        ]
        rows.append(f"{{run{number}, shapes{number}, {name}_error, {len(shapes)}}},")
    Path(folder, "programs.inc").write_text(
        "\n".join([*lines, "static const struct program programs[] = {", *rows, "};\n"])
    )
    objects = [f"program{number}.o" for number in range(len(programs))]
    wrapped = [f"-Wl,--wrap={name}" for name in ("calloc", "free", "pthread_create", "pthread_join")]
    source, (compiler, runner) = Path(__file__).with_name("driver.c"), tools
    command = [compiler, "-std=c99", *STRICT, "-I.", source, *objects, *wrapped, "-Wl,--fatal-warnings", *LIBRARIES]
    subprocess.run([*command, "-o", "driver"], cwd=folder, check=True)
    with subprocess.Popen([*runner, "./driver"], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Driver(programs, process)
    assert process.returncode == 0


def draw_program(rnd):
    """A drawn function with a dim for most sizes, its program, and the sizes that it was drawn for."""
    while True:
        function, dims = draw_function(rnd), {}
        arrays = [variable.value for variable in function.inputs]
        for size in (size for array in arrays for size in array.shape):
            least = min(size, rnd.choice([0, 1, 1]))
            dims.setdefault(size, vs.dim(f"n{size}", min=least) if size != 1 and rnd.random() < 0.8 else size)
        with suppress(vs.ViewError):
            inputs = [vs.Input([dims[size] for size in x.shape], x.dtype) for x in arrays]
            program = vs.export(function.compiled(), *inputs)
            return function, program, {dim.name: size for size, dim in dims.items() if not isinstance(dim, int)}


def draw_call(rnd, function, program, drawn):
    """Sizes, of which some may be illegal, and inputs that have the cells of the drawn ones."""
    while True:
        others = [0, 1, 1, 2, 2, 3, 4, 7, 8, 9, 16, 33, 70, 300, 4100]
        sizes = {name: rnd.choice([size, rnd.choice(others), rnd.choice(others)]) for name, size in drawn.items()}
        shapes = shapes_at(program.inputs, sizes)
        largest = max(sizes.values(), default=1)
        if max(map(math.prod, shapes)) * math.prod(max(size, 1) for size in sizes.values()) * largest < 2**27:
            pairs = zip(function.inputs, shapes, strict=True)
            return sizes, [np.resize(variable.value, shape) for variable, shape in pairs]


def check_drawn_programs(seeds, folder, calls, cpu=None, tools=HOST, same=None):
    """It gives the number of calls that had a result."""
    drawn, count = [draw_program(random.Random(seed)) for seed in seeds], 0
    with driving([program for _, program, _ in drawn], folder, cpu, tools) as driver:
        for number, (function, program, sizes) in enumerate(drawn):
            rnd, note = random.Random(seeds[number]), f"seed {seeds[number]}\n{function}"
            cases = [(sizes, [variable.value for variable in function.inputs])]
            for case in cases + [draw_call(rnd, function, program, sizes) for _ in range(calls if sizes else 0)]:
                count += driver.check(number, *case, rnd.choice([1, 2, 3, 0]), note, same) is not None
    return count
