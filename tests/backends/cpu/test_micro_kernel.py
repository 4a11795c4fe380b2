"""Each shape of register tile. A schedule for other vectors runs on any processor, since LLVM splits them."""

import random
import re

import numpy as np
import pytest

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.guard_pages import guarded
from tests.support.op_checks import PLAIN
from tests.support.schedulers import Recording
from viewstack.backends.cpu import target
from viewstack.backends.cpu.codegen import llvm
from viewstack.backends.cpu.codegen.functions import llvm_text
from viewstack.backends.cpu.executable import InProcess
from viewstack.lowering.emit.micro_kernels import micro_kernel
from viewstack.lowering.schedule.blocking import Blocked
from viewstack.lowering.schedule.machine import Machine

AVX2, AVX512 = Machine(32, 16, 2**15, 2**19), Machine(64, 32, 2**15, 2**20)


class Blocks(Recording):
    """It takes the micro-kernel, with the second operand along the lanes."""

    def __init__(self, machine, is_packed):
        super().__init__(machine)
        self._is_packed, self.chosen = is_packed, []

    def best(self, options):
        blocked = (option for option in options if isinstance(option, Blocked) and option.blocking.a == 0)
        wanted = [option for option in blocked if (option.blocking.pack is None) == self._is_packed]
        self.chosen += [option.blocking for option in wanted[:1]]
        return wanted[0] if wanted else super().best(options)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("columns", [9, 30, 40, 70, 100])
@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
def test_every_height_and_width(rng, guarded_scratch, machine, columns, is_packed):
    w, scheduler = reference.whole_numbers(rng, (700, columns)), Blocks(machine, is_packed)
    executor, weights = InProcess(scheduler), () if is_packed else (w,)
    program = vs.export(lambda x, w=w: x @ w, vs.Input((vs.dim("N"), 700)), *weights)
    for rows in range(1, 24):
        x = reference.whole_numbers(rng, (rows, 700))
        assert_same(program(guarded(random.Random(rows), x), *weights, executor=executor), x @ w)
    assert scheduler.chosen


@pytest.mark.parametrize(("filters", "widths"), [(40, (48,)), (80, (48, 32)), (96, (48,)), (112, (64, 48))])
def test_panels_of_weights_are_even(filters, widths):
    scheduler = Blocks(AVX512, True)
    vs.Conv(np.ones((filters, 8, 3, 3), "f4"), executor=InProcess(scheduler))(np.ones((1, 8, 9, 9), "f4"))
    assert [blocking.widths for blocking in scheduler.chosen] == [widths]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("channels", "kernel"), [(24, 3), (96, 3), (3, 5), (5, 1), (3, 3)])
def test_a_narrow_panel_takes_runs_of_cells(rng, guarded_scratch, channels, kernel, last):
    x = reference.whole_numbers(rng, (2, 2 * channels, 9, 11))
    w, scheduler = reference.whole_numbers(rng, (26, channels, kernel, kernel)), Blocks(AVX512, True)
    order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
    layer = vs.Conv(w, padding=1, groups=2, channels_last=last, executor=InProcess(scheduler))
    expected = reference.conv(x, w, groups=2, **PLAIN).astype("f4").transpose(order)
    assert_same(layer(guarded(random.Random(0), x.transpose(order))), expected)
    assert scheduler.chosen[0].widths == (16,)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("cpu", "features", "widths"),
    [
        ("haswell", "+avx,+avx2,+fma", (16, 8)),
        ("znver3", "+avx,+avx2,+fma", (16, 8)),
        ("znver4", "+avx512f", (64, 48, 32, 16)),
        ("sapphirerapids", "+avx512f", (48, 16)),
    ],
)
def test_the_vectors_stay_in_registers(monkeypatch, cpu, features, widths, is_packed):
    processor = target.Target("x86_64-unknown-linux-gnu", cpu, features)
    kernel = micro_kernel(np.dtype("f4"), widths, is_packed, processor.machine, 2)
    machines = llvm.binding().TargetMachine
    monkeypatch.setattr(machines, "emit_object", lambda machine, module: machine.emit_assembly(module).encode())
    assembly = llvm.machine_code(llvm_text(kernel, processor), processor).decode()
    assert "vfmadd" in assembly
    assert not re.findall(r"%[yz]mm\d+, .*%rsp", assembly)
