"""What the results alone do not show: the path that a view takes, other processors, and the cache of kernels."""

import gc
import itertools
import os
import platform
import random
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from llvmlite import ir

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.guard_pages import guarded
from tests.support.op_checks import CHECKS
from tests.support.reference import whole_numbers
from viewstack.backends.cpu import target
from viewstack.backends.cpu.codegen import code_cache, jit
from viewstack.backends.cpu.codegen.copy_kernel import copy_kernel
from viewstack.backends.cpu.codegen.micro_kernel import micro_kernel, taps_kernel
from viewstack.backends.cpu.codegen.transform_kernel import transform_kernel
from viewstack.backends.cpu.codegen.walk_kernel import walk_kernel
from viewstack.backends.cpu.plan import copying, movement
from viewstack.backends.cpu.plan.contractions import contraction, multiplying
from viewstack.backends.cpu.runtime import cores
from viewstack.backends.cpu.runtime.threads import run_tasks
from viewstack.backends.cpu.variants import Variant
from viewstack.lowering.toom_cook import transforms


@pytest.fixture
def no_listed_cells(monkeypatch, fresh_plans):
    step = copying.Mover.bind

    def strided_only(self, axes, listed=None):
        assert listed is None, "a tile was listed cell by cell"
        return step(self, axes)

    monkeypatch.setattr(copying.Mover, "bind", strided_only)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_hand_built_chain_takes_the_path_of_conv(rng, monkeypatch, no_listed_cells, layout):
    x, w = layout(whole_numbers(rng, (2, 8, 20, 30))), whole_numbers(rng, (64, 8, 3, 3))
    products, step = [], contraction.bind_micro_kernel
    monkeypatch.setattr(contraction, "bind_micro_kernel", lambda *call: products.append(sorted(call[2])) or step(*call))
    expected = np.moveaxis(vs.conv(x, w, padding=1, stride=2, threads=1), 1, -1)
    of_conv = products.copy()
    products.clear()
    patches = vs.lazy(x).pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window(3, axis=(2, 3), step=2)
    y = vs.einsum("mk,fk->mf", patches.permute((0, 2, 3, 1, 4, 5)).reshape((-1, 72)), w.reshape(64, 72), threads=1)
    assert_same(y.reshape(2, 10, 15, 64), expected)
    assert products == of_conv != []


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
def test_borders_are_strided_copies(rng, no_listed_cells, mode):
    x, w = whole_numbers(rng, (1, 16, 40, 40)), np.ones((64, 16, 3, 3), np.float32)
    assert vs.conv(x, w, padding=1, padding_mode=mode).shape == (1, 64, 40, 40)


def test_shifted_windows_are_strided_copies(rng, no_listed_cells):
    x = whole_numbers(rng, (2, 28, 28, 32))
    view = vs.View.contiguous(x.shape).roll(-3, axis=(1, 2)).reshape((2, 4, 7, 4, 7, 32)).swapaxes(2, 3)
    expected = np.roll(x, -3, (1, 2)).reshape(2, 4, 7, 4, 7, 32).swapaxes(2, 3).reshape(-1, 49, 32)
    assert_same(vs.gather(x, view.reshape((-1, 49, 32))), expected)


@pytest.mark.parametrize(
    ("weights", "options"),
    [((32, 4, 3, 3), {}), ((64, 4, 1, 1), {}), ((4, 1, 3, 3), {"groups": 4}), ((64, 4, 7, 7), {"stride": 2})],
)
def test_a_new_image_size_compiles_nothing(monkeypatch, fresh_plans, weights, options):
    used = set()
    for module in (copying, multiplying):
        monkeypatch.setattr(module, "kernel_address", lambda *kernel: used.add(kernel) or jit.kernel_address(*kernel))
    for steps in (copying._cached_bind, multiplying._bind):
        steps.cache_clear()
    layer = vs.Conv(np.ones(weights, np.float32), padding="same", **options)
    layer(np.ones((1, 4, 40, 40), np.float32))
    at_first = used.copy()
    for shape in [(3, 4, 37, 51), (1, 4, 224, 224), (1, 4, 14, 14)]:
        layer(np.ones(shape, np.float32))
    assert used == at_first != set()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", "+sse2"), ("haswell", "+avx,+avx2,+fma")])
def test_narrower_vectors(monkeypatch, fresh_plans, cpu, features):
    host = target.host()
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(target, "host", lambda: target.Target(host.triple, cpu, features))
    monkeypatch.setattr(movement, "_SMALLEST_GENERATED", 0)
    for check in CHECKS:
        for seed in range(8):
            check(random.Random(seed), relay=guarded)


@pytest.mark.parametrize(
    ("processor", "machine", "instruction"),
    [
        (target.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), 62, r"vfmadd\d+p[sd]\s.*%zmm"),
        (target.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), 183, r"fmla\s+v\d+\.(4s|2d)"),
    ],
    ids=["avx512", "aarch64"],
)
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_other_processors_compile(processor, machine, instruction, dtype):
    product = micro_kernel(processor, Variant("sum", dtype, "cell"))
    texts = [
        product,
        micro_kernel(processor, Variant("max", dtype, None, 2, False)),
        copy_kernel(processor, np.dtype("u2"), dtype, "copy"),
        copy_kernel(processor, dtype, dtype, "sum"),
        walk_kernel(processor),
        taps_kernel(processor, Variant("sum", dtype, "cell", 2, False), 9),
        transform_kernel(processor, transforms(4).result.tolist(), dtype, True),
    ]
    for code in (jit.machine_code(text, processor) for text in texts):
        assert (code[:4], code[18]) == (b"\x7fELF", machine)
    assert re.search(instruction, jit._machine(processor).emit_assembly(jit._llvm().parse_assembly(product)))


_COUNT_COMPILES = """
import numpy as np, viewstack as vs
from viewstack.backends.cpu.codegen import jit
compiled, compile = [], jit.machine_code
jit.machine_code = lambda *arguments: compiled.append(1) or compile(*arguments)
assert vs.lazy(np.arange(100.0)).sum() == 4950
print(len(compiled))
"""


def test_a_generated_kernel_leaves_no_instructions_to_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        text = micro_kernel(target.host(), Variant("sum", np.dtype("f4"), "cell"))
        left = sum(issubclass(type(own), ir.Instruction) for own in gc.get_objects())
    finally:
        gc.enable()
    assert left < text.count("\n") / 100


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_cache_on_disk(tmp_path):
    def compiles(home=tmp_path):
        environment = os.environ | {"XDG_CACHE_HOME": str(home)}
        return int(subprocess.check_output([sys.executable, "-W", "error", "-c", _COUNT_COMPILES], env=environment))

    cold = compiles()
    files = sorted((tmp_path / "viewstack").iterdir())
    assert (len(files), compiles()) == (cold, 0)
    truncated, flipped, swapped = (path.read_bytes() for path in files[:3])
    damaged = truncated[:100], flipped[:-1] + bytes([flipped[-1] ^ 1]), flipped
    assert swapped != flipped
    for path, data in zip(files, damaged, strict=False):
        path.write_bytes(data)
    assert (compiles(), compiles()) == (3, 0)
    assert compiles(files[0] / "not a directory") == cold


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
@pytest.mark.parametrize("flaw", ["none", "group's folder", "everyone's folder", "writable file", "link", "owner"])
def test_code_that_another_user_could_have_written_is_not_run(tmp_path, monkeypatch, flaw):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code_cache.cached_code("kernel", lambda: b"planted")
    (path,) = (tmp_path / "viewstack").iterdir()
    if flaw.endswith("folder"):
        path.parent.chmod(0o770 if flaw == "group's folder" else 0o1707)
    elif flaw == "writable file":
        path.chmod(0o666)
    elif flaw == "link":
        path.symlink_to(path.rename(tmp_path / "elsewhere"))
    elif flaw == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert code_cache.cached_code("kernel", lambda: b"fresh") == (b"planted" if flaw == "none" else b"fresh")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 1024),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "5000", "cpu,cpuacct/cpu.cfs_period_us": "10000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quota(str(tmp_path)) == expected


def test_the_sizes_of_the_caches_are_read(tmp_path):
    assert target.cache_sizes(tmp_path) == (0, 0)
    for number, values in enumerate(["1 Data 48K", "1 Instruction 32K", "2 Unified 1280K", "3 Unified unknown"]):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, value in zip(("level", "type", "size"), values.split(), strict=True):
            (folder / name).write_text(value + "\n")
    assert target.cache_sizes(tmp_path) == (48 * 1024, 1280 * 1024)


def test_the_default_number_of_threads(monkeypatch, tmp_path):
    monkeypatch.delenv("VIEWSTACK_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(5000), raising=False)
    for quota in (cores.cpu_quota(str(tmp_path)), 3):
        monkeypatch.setattr(cores, "cpu_quota", lambda quota=quota: quota)
        assert cores.default_threads.__wrapped__() == quota <= 1024
    monkeypatch.setenv("VIEWSTACK_NUM_THREADS", " 7 ")
    assert cores.default_threads.__wrapped__() == 7
    cores.default_threads.cache_clear()
    for bad in ("0", "1025", "many"):
        monkeypatch.setenv("VIEWSTACK_NUM_THREADS", bad)
        with pytest.raises(vs.ShapeError, match="VIEWSTACK_NUM_THREADS must be"):
            vs.offsets(vs.View.contiguous(3))


def test_a_task_that_no_table_holds_is_driven_from_python(rng, monkeypatch, fresh_plans):
    monkeypatch.setattr("viewstack.backends.cpu.runtime.task_list._TABLE_BYTES", 1000)
    x, w = whole_numbers(rng, (1, 80, 50, 50)), whole_numbers(rng, (70, 80, 3, 3))
    expected = reference.conv(x, w, stride=(1, 1), padding=[(1, 1)] * 2, dilation=(1, 1)).astype(np.float32)
    assert_same(vs.Conv(w, padding=1, threads=3)(x), expected)


def test_ctrl_c_stops_a_long_task_on_another_thread():
    begun = threading.Event()

    def task(number):
        if threading.current_thread() is threading.main_thread():
            assert begun.wait(60)
            raise KeyboardInterrupt
        begun.set()
        return itertools.repeat(None)

    with pytest.raises(KeyboardInterrupt):
        run_tasks(lambda: task, 2, 2)
