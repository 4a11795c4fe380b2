"""The steps, and the C and CUDA source compiled and run, against the oracle."""

import ctypes
import random
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.nests import OPS
from tests.support.programs import compile_c, needs_cc

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="no nvcc")


def check_steps(rnd):
    view, values, expected = drawn.symbolic_case(rnd)
    if not expected.size:
        return
    index = view.index()
    known = values | {v.name: grid for v, grid in zip(index.variables, np.indices(expected.shape), strict=True)}
    for name, op, args, low, high in index.steps:
        assert (name in known) == (op == "input")
        if op != "input":
            known[name] = OPS[op](*(known.get(arg, arg) for arg in args))
        assert low is None or low <= np.min(known[name])
        assert high is None or np.max(known[name]) <= high
    work = [step[1:3] for step in index.steps if step.op not in ("input", "output")]
    assert len(set(work)) == len(work)
    assert (np.where(known["valid"], known["offset"], -1) == expected).all()


@settings(max_examples=300)
@given(drawn.randoms)
def test_steps_compute_the_offsets_within_their_bounds(rnd):
    check_steps(rnd)


def call(function, *numbers, more=()):
    function.restype = ctypes.c_int64
    return function(*map(ctypes.c_int64, numbers), *more)


@needs_cc
@pytest.mark.parametrize("language", ["c", "cuda"])
def test_compiled_source_matches_the_oracle(tmp_path, language):
    rnd = random.Random(language)
    corpus = [chain for path in chains.CORPUS for chain in chains.read(path) if not chain.get("refuse")]
    cases = [(chains.build(chain), {}, oracle.offsets(chain)) for chain in rnd.sample(corpus, 250)]
    cases += [drawn.symbolic_case(rnd) for _ in range(150)]
    indexes = [view.index() for view, _, _ in cases]
    source = "".join(
        index.render(language, f"f{k}") + index.render(language, f"g{k}", coordinates=True)
        for k, index in enumerate(indexes)
    )
    library = compile_c(source, tmp_path, "-D__device__=")
    for k, (view, values, expected) in enumerate(cases):
        shape, params = view.bind(values).source_shape, [values[name] for name in sorted(values)]
        for position in rnd.sample(range(expected.size), min(expected.size, 40)):
            point, cell = map(int, np.unravel_index(position, expected.shape)), expected.flat[position]
            arguments, coordinates = [*point, *params], (ctypes.c_int64 * len(shape))()
            assert call(library[f"f{k}"], *arguments) == cell
            assert call(library[f"g{k}"], *arguments, more=[coordinates]) == min(cell, 0)
            assert cell < 0 or tuple(coordinates) == np.unravel_index(cell, shape)


@needs_cc
def test_c_floors_negative_numerators_and_divisors(tmp_path):
    a, b = vs.dim("a", min=-9, max=9), vs.dim("b", min=-9, max=9)
    offset = 100 * (vs.floordiv(a, b) + 9) + 10 * vs.mod(a, 3) + vs.mod(a, b) + vs.floordiv(a, 4) + 20
    library = compile_c(vs.View.strided((), (), offset, 9999).index().render("c"), tmp_path)
    for x in range(-9, 10):
        for y in (-4, -1, 2, 7):
            assert call(library.view_index, x, y) == 100 * (x // y + 9) + 10 * (x % 3) + x % y + x // 4 + 20


@needs_cc
def test_c_is_exact_past_32_bits_and_takes_any_name(tmp_path):
    names = ["int", "int64_t", "INT64_MAX", "linux", "*/ x", "_Bool", "t0"]
    view = vs.View.contiguous((2**31, 2**30)).T.reshape(-1)[sum(vs.dim(name, min=0, max=9) for name in names) :]
    library = compile_c(view.index().render("C"), tmp_path, "-std=gnu11")
    assert call(library.view_index, 2**61 - 9, *[1] * 7) == 2**61 - 1 - 2**30


HEADERS = """
    assert complex ctype dirent errno fcntl fenv float inttypes iso646 limits locale math netdb netinet/in pthread
    setjmp signal stdalign stdarg stdatomic stdbool stddef stdio stdlib stdnoreturn string sys/mman sys/param
    sys/socket sys/stat sys/time termios time unistd wchar
"""
INCLUDES = "#define _GNU_SOURCE\n" + "".join(f"#include <{header}.h>\n" for header in HEADERS.split())
REVERSED = vs.View.contiguous(9).flip(0).index()
NAME = r"\b[A-Za-z]\w*"


def macros(definitions):
    names = sorted(set(re.findall(rf"(?m)^#define ({NAME})", definitions)))
    assert {"M_PI", "CHAR_BIT", "RAND_MAX", "stdin"} <= set(names)
    return names


def with_dims(language, names):
    groups = (names[k : k + 50] for k in range(0, len(names), 50))
    return "".join(REVERSED.render(language, f"with_dims{k}", params=group) for k, group in enumerate(groups))


def with_functions(language, names, index=REVERSED, **options):
    """The source for each of the names that is accepted."""
    sources = {}
    for name in names:
        with suppress(vs.ShapeError):
            sources[name] = index.render(language, name, **options)
    return sources


def cuda_caller(before=""):
    """Several functions, and a kernel that calls them."""
    H, W = vs.dim("M_PI"), vs.dim("CHAR_BIT")
    index = vs.View.contiguous((H, W)).pad([(1, 1), (0, 0)]).T.reshape(-1)[: vs.dim("RAND_MAX")].index()
    functions = [index.render("cuda"), index.render("cuda", "cell", coordinates=True)]
    functions += [REVERSED.render("cuda", name) for name in ("cudaSuccess", "NZERO", "index", "min")]
    kernel = """extern "C" __global__ void kernel(int64_t *out, int64_t i) {
        static_assert(sizeof(view_index(0, 1, 2, 3)) == 8 && int64_t(-1) < 0, "");
        out[2] = view_index(i, 3, 4, 5) + cell(i, 3, 4, 5, out) + cudaSuccess(i) + NZERO(i) + index(i) + min(i);
    }"""
    return "\n".join([before, *functions, kernel])


@needs_cc
def test_any_macro_of_the_ordinary_headers_can_name_a_dim(tmp_path):
    names = macros(subprocess.check_output(["cc", "-dM", "-E", "-xc", "-"], input=INCLUDES, text=True))
    library = compile_c(INCLUDES + with_dims("c", names), tmp_path, "-std=gnu11")
    assert call(library.with_dims0, 2, *range(50)) == 6


@needs_cc
def test_a_macro_gives_way_to_a_function_of_its_name(tmp_path):
    names = ["M_PI", "CHAR_BIT", "RAND_MAX", "I", "assert", "offsetof", "htole64", "defined"]
    source = INCLUDES + "".join(REVERSED.render("c", name) for name in names)
    source += f"int64_t total(int64_t i) {{ return {' + '.join(f'{name}(i)' for name in names)}; }}"
    library = compile_c(source, tmp_path, "-std=gnu11")
    assert (call(library.M_PI, 2), call(library.total, 2)) == (6, 6 * len(names))


@pytest.mark.parametrize("language", ["c", "cuda"])
def test_names_stay_readable(language):
    source = REVERSED.render(language, params=["N", "H", "W", "KH", "batch", "M_PI", "dim_M_PI"])
    expected = "i0 N H W KH batch dim_M_PI dim_dim_M_PI"
    assert f"view_index({', '.join(f'int64_t {name}' for name in expected.split())})" in source


def test_only_a_function_that_cuda_cannot_declare_is_refused():
    names = ["dim3", "float4", "min", "index", "sin", "M_PI", "cudaIndex", "float5"]
    assert list(with_functions("c", names, params=["N"])) == names
    assert list(with_functions("cuda", names)) == names[2:]
    assert list(with_functions("cuda", names, coordinates=True)) == names[2:]
    assert list(with_functions("cuda", names, params=["N"])) == names[3:]


def nvcc(source, directory, *flags):
    (directory / "index.cu").write_text(source)
    result = subprocess.run(["nvcc", *flags, "index.cu"], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


@needs_nvcc
def test_nvcc_takes_any_of_its_macros_as_a_dim(tmp_path):
    names = macros(nvcc("", tmp_path, "-E", "-Xcompiler", "-dM"))
    nvcc(with_dims("cuda", names) + cuda_caller("#include <stdint.h>"), tmp_path, "-c")


@needs_nvcc
def test_nvcc_takes_any_accepted_name_of_its_headers_as_a_function(tmp_path):
    headers, cell = nvcc("", tmp_path, "-E", "-Xcompiler", "-dD"), vs.View.contiguous(()).index()
    sources = with_functions("cuda", sorted(set(re.findall(NAME, headers))), cell)
    assert {"M_PI", "cudaSuccess", "printf"} <= sources.keys()
    source = "".join(sources.values())
    with_integers = sorted(set(re.findall(rf"({NAME}) *\([^()]*(?:long|time_t|off_t|64_t)", headers)))
    for count in range(1, 5):
        source += "".join(with_functions("cuda", with_integers, cell, params=list("abcd")[:count]).values())
    nvcc(source, tmp_path, "-c")


@pytest.fixture(scope="module")
def nvrtc():
    """A function from source, and headers by name, to PTX. The library is a wheel's or the system's."""
    found = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")]
    if not (path := found[0] if found else find_library("nvrtc")):
        pytest.skip("no NVRTC")
    for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    library = ctypes.CDLL(path)

    def compiled(source, headers):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        texts, names = ((ctypes.c_char_p * len(headers))(*map(str.encode, p)) for p in (headers.values(), headers))
        assert not library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, len(headers), texts, names)
        failed = library.nvrtcCompileProgram(program, 0, None)
        part = "ProgramLog" if failed else "PTX"
        library[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
        library[f"nvrtcGet{part}"](program, text := ctypes.create_string_buffer(size.value))
        library.nvrtcDestroyProgram(ctypes.byref(program))
        assert not failed, text.value.decode()
        return text.value.decode()

    return compiled


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("before", "headers"),
    [
        ("", {}),
        ("typedef long long int64_t;", {}),
        ("", {"stdint.h": "typedef long int64_t;"}),
        ("#include <stdint.h>", {"stdint.h": "typedef long int64_t;"}),
    ],
)
def test_nvrtc_compiles_it_with_or_without_the_callers_int64_t(nvrtc, before, headers):
    assert ".entry kernel" in nvrtc(cuda_caller(before), headers)


@pytest.mark.nvrtc
def test_nvrtc_compiles_a_nest_in_32_bits(nvrtc):
    source = vs.LoopNest(vs.View.contiguous(6), vs.View.contiguous((2, 3)).T.reshape(6)).render("cuda", bits=32)
    assert ".entry" in nvrtc(source + "__global__ void kernel(int *out) { view_index(out[0], out[1], out); }", {})


def test_a_quotient_and_its_remainder_share_one_division():
    index = vs.View.contiguous((3, 5, 7, 2)).permute((3, 1, 0, 2)).reshape(-1).index()
    assert [step.op for step in index.steps if step.op in ("floordiv", "mod")] == ["floordiv"] * 3


def test_division_is_native_where_the_numerator_cannot_be_negative():
    source = vs.im2col((2, 3, 9, 8), 3, 2, 1).flip().index().render("c")
    assert "/" in source
    assert "< 0" not in source


@pytest.mark.parametrize("language", ["c", "triton"])
@pytest.mark.parametrize("widths", [(8, 8), (0, 8)])
def test_a_value_past_63_bits_is_refused(language, widths):
    view = vs.View.strided((2,), (2**61,)).pad([widths])
    assert vs.offsets(view).max() == 2**61
    with pytest.raises(vs.LimitError, match="on the way to an offset"):
        view.index().render(language)
