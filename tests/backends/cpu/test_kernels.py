"""What the results alone do not show: the path that a view takes, other processors, and the cache of kernels."""

import gc
import os
import platform
import random
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import ir

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.guard_pages import guarded
from tests.support.op_checks import CHECKS
from tests.support.reference import whole_numbers
from tests.support.schedulers import Recording
from viewstack.backends.cpu import compiler, target
from viewstack.backends.cpu.codegen import code_cache, llvm
from viewstack.backends.cpu.codegen.functions import llvm_text
from viewstack.backends.cpu.codegen.support import support_text
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.cpu.runtime import cores
from viewstack.graph.layout import Layout
from viewstack.graph.passes import concrete
from viewstack.loops.tree import callees_of
from viewstack.lowering import lower
from viewstack.lowering.emit.micro_kernels import micro_kernel
from viewstack.lowering.emit.tiles import task_at
from viewstack.lowering.lower import lower_concrete
from viewstack.lowering.schedule.schedule import Blocking, Partitioning
from viewstack.lowering.schedule.scheduler import Scheduler
from viewstack.lowering.schedule.tiling import shared_axes


def placements(scheduler):
    return [placement for fusion, _ in scheduler.groups for placement in fusion.placements]


def goes_by_runs(scheduler):
    """Whether each stage with bends or conditions is cut into a few strided boxes."""
    partitioned = [placement for placement in placements(scheduler) if isinstance(placement, Partitioning)]
    return partitioned and all(placement.runs and not placement.serial for placement in partitioned)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_hand_built_chain_takes_the_path_of_conv(rng, layout):
    x, w = layout(whole_numbers(rng, (2, 80, 20, 30))), whole_numbers(rng, (64, 80, 3, 3))
    expected, scheduler = np.moveaxis(vs.conv(x, w, padding=1, stride=2), 1, -1), Recording()
    patches = vs.lazy(x).pad([(0, 0), (0, 0), (1, 1), (1, 1)]).window(3, axis=(2, 3), step=2)
    rows = patches.permute((0, 2, 3, 1, 4, 5)).reshape((-1, 720))
    y = vs.einsum("mk,fk->mf", rows, w.reshape(64, 720), executor=InProcess(scheduler))
    assert_same(y.reshape(2, 10, 15, 64), expected)
    assert goes_by_runs(scheduler)
    assert isinstance(placements(scheduler)[-1], Blocking)
    assert scheduler.steps(lambda stage: stage.formula.moves) < 1.5 * x.size


@pytest.mark.parametrize(("stride", "dilation"), [(2, 2), (4, 2), (3, 6)])
def test_the_cells_between_strided_dilated_taps_are_not_copied(rng, stride, dilation):
    x, w, scheduler = whole_numbers(rng, (1, 16, 61, 70)), whole_numbers(rng, (16, 1, 3, 3)), Recording()
    options = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "padding": [(1, 2), (3, 0)], "groups": 16}
    assert_same(vs.conv(x, w, executor=InProcess(scheduler), **options), reference.conv(x, w, **options).astype("f4"))
    assert scheduler.steps(lambda stage: stage.formula.moves) < 0.6 * x.size


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
def test_borders_are_strided_copies(rng, mode):
    x, w, scheduler = whole_numbers(rng, (1, 16, 40, 40)), np.ones((64, 16, 3, 3), np.float32), Recording()
    assert vs.conv(x, w, padding=1, padding_mode=mode, executor=InProcess(scheduler)).shape == (1, 64, 40, 40)
    assert goes_by_runs(scheduler)


def test_shifted_windows_move_whole_pixels(rng):
    x, scheduler = whole_numbers(rng, (2, 28, 28, 32)), Recording()
    view = vs.View.contiguous(x.shape).roll(-3, axis=(1, 2)).reshape((2, 4, 7, 4, 7, 32)).swapaxes(2, 3)
    expected = np.roll(x, -3, (1, 2)).reshape(2, 4, 7, 4, 7, 32).swapaxes(2, 3).reshape(-1, 49, 32)
    assert_same(vs.gather(x, view.reshape((-1, 49, 32)), executor=InProcess(scheduler)), expected)
    (placement,) = placements(scheduler)
    assert placement.runs
    assert placement.kernel.widths != (1,)


@pytest.mark.parametrize(
    ("weights", "options"),
    [((32, 4, 3, 3), {}), ((64, 4, 1, 1), {}), ((4, 1, 3, 3), {"groups": 4}), ((64, 4, 7, 7), {"stride": 2})],
)
def test_a_new_image_size_is_not_lowered_again(weights, options):
    scheduler = Recording()
    layer = vs.Conv(np.ones(weights, np.float32), padding="same", executor=InProcess(scheduler), **options)
    layer(np.ones((1, 4, 300, 260), np.float32))
    at_first = len(scheduler.groups)
    for shape in [(1, 4, 257, 351), (1, 4, 400, 256)]:
        assert layer(np.ones(shape, np.float32))[0, 0, 50, 50] == np.prod(weights[1:])
    assert len(scheduler.groups) == at_first > 0


@pytest.mark.parametrize("side", [15, 31])
def test_the_largest_size_of_a_class_is_not_cut_into_rows_shorter_than_a_vector(monkeypatch, side):
    launches, group_stages = [], lower.group_stages
    monkeypatch.setattr(lower, "group_stages", lambda *given: launches.append(group_stages(*given)) or launches[-1])
    vs.conv(
        np.ones((1, 256, side, side), "f4"),
        np.ones((256, 1, 3, 3), "f4"),
        padding=1,
        groups=256,
        executor=InProcess(Recording()),
    )
    width = launches[0][-1].group.tiling.capacities[3]
    assert width >= side


@pytest.mark.parametrize(("channels", "filters", "side"), [(432, 24, 30), (877, 40, 34), (499, 56, 19)])
def test_an_image_is_not_transposed_for_a_few_panels_of_filters(rng, channels, filters, side):
    x, w = whole_numbers(rng, (1, channels, side, side)), whole_numbers(rng, (filters, channels, 1, 1))
    scheduler = Recording()
    scheduler.machine = target.Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma").machine
    layer = vs.export(lambda x: vs.conv(x, w), x)
    assert_same(layer(x, executor=InProcess(scheduler), threads=2), np.einsum("nchw,fc->nfhw", x, w[..., 0, 0]))
    assert any(isinstance(placement, Blocking) for placement in placements(scheduler))
    assert scheduler.steps(lambda stage: stage.formula.moves) < x.size / 2


def test_threads_share_the_pixels_of_a_single_panel_of_filters(rng):
    x, w, scheduler = whole_numbers(rng, (1, 64, 20, 20)), whole_numbers(rng, (16, 64, 3, 3)), Recording()
    layer = vs.export(lambda x: vs.conv(x, w), x)
    expected = reference.conv(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1))
    assert_same(layer(x, executor=InProcess(scheduler), threads=2), np.float32(expected))
    (fusion,) = (fusion for fusion, _ in scheduler.groups if isinstance(fusion.placements[-1], Blocking))
    assert [fusion.shape[axis] for axis in shared_axes(fusion, fusion.shape, scheduler.machine)] == [18]


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_each_task_has_one_turn_and_those_that_run_at_once_lie_apart(threads):
    for tasks in range(1, 70):
        order = [task_at(turn, tasks, threads) for turn in range(tasks)]
        assert sorted(order) == list(range(tasks))
        assert threads == 1 or (abs(np.diff(order)) >= tasks // threads - 1).all()


def test_a_new_shape_of_a_traced_function_generates_no_code(monkeypatch):
    def blur(x):
        padded = np.pad(x, 1, "edge")
        rows = padded[:-2] + padded[1:-1] + padded[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    compiled = vs.jit(blur)
    compiled(np.ones((900, 700), np.float32))
    monkeypatch.setattr(compiler, "llvm_text", lambda *_: pytest.fail("code was generated"))
    for shape in [(901, 733), (1111, 650)]:
        assert (compiled(np.ones(shape, np.float32)) == 9).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", "+sse2"), ("haswell", "+avx,+avx2,+fma")])
def test_narrower_vectors(monkeypatch, fresh_modules, cpu, features):
    host = target.host()
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(target, "host", lambda: target.Target(host.triple, cpu, features))
    executor = InProcess(Scheduler(target.host().machine))
    for check in CHECKS:
        for seed in range(8):
            check(random.Random(seed), executor, relay=guarded)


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
    def layer(x, w):
        return vs.max_pool(vs.conv(np.exp(x), w, padding=1), 3).transpose(0, 2, 3, 1).astype("u2")

    arrays = np.ones((1, 80, 40, 40), dtype), np.ones((64, 80, 3, 3), dtype)
    graph = concrete(vs.export(layer, *arrays)._data.graph)
    layouts = [*map(Layout.of, arrays), *(Layout.row_major(kind, shape) for shape, kind in graph.output_types)]
    functions = [lower_concrete(graph, layouts, (), Scheduler(processor.machine)).run.entry]
    for function in functions:
        functions += [callee for callee in callees_of(function) if callee not in functions]
    texts = {function.name: llvm_text(function, processor) for function in functions}
    for code in (llvm.machine_code(text, processor) for text in (*texts.values(), support_text(processor))):
        assert (code[:4], code[18]) == (b"\x7fELF", machine)
    product = llvm.binding().parse_assembly(texts["micro_kernel"])
    assert re.search(instruction, llvm.target_machine(processor, True).emit_assembly(product))


_COUNT_COMPILES = """
import numpy as np, viewstack as vs
from viewstack.backends.cpu.codegen import llvm
compiled, compile = [], llvm.machine_code
llvm.machine_code = lambda *arguments: compiled.append(1) or compile(*arguments)
assert vs.lazy(np.arange(100.0)).sum() == 4950
print(len(compiled))
"""


def test_a_generated_kernel_leaves_no_instructions_to_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        text = llvm_text(micro_kernel(np.dtype("f4"), (32, 16), True, target.host().machine, 0), target.host())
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


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_oldest_code_makes_room(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(code_cache, "MOST_FILES", 4)
    (folder := tmp_path / "viewstack").mkdir(0o700)
    for age in range(5):
        (folder / f"{age}.kernel").touch()
        os.utime(folder / f"{age}.kernel", (100 - age, 100 - age))
    (folder / "notes").touch()
    code_cache.cached_code("kernel", lambda: b"fresh")
    assert sorted(path.name for path in folder.iterdir() if len(path.name) < 10) == ["0.kernel", "1.kernel", "notes"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_signal_stops_a_call_that_would_take_hours(threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    total = vs.export(lambda x: np.sin(x).sum(), vs.Input((vs.dim("n"), vs.dim("m"))))
    endless = np.broadcast_to(np.float32(1), (2**22, 2**22))
    total(endless[: 2**12, : 2**12], threads=threads)
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            total(endless, threads=threads)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert total(np.zeros((3, 2), np.float32), threads=threads) == 0
