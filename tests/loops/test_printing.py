import ast

import numpy as np
import pytest

import viewstack as vs
from tests.support.stored_programs import CASES, H, W


@pytest.mark.parametrize("name", CASES)
def test_loops_read_as_python_and_define_what_they_call(name):
    text = vs.export(CASES[name].function, *CASES[name].inputs).loops()
    tree = ast.parse(text.replace(" max= ", " |= ").replace(" min= ", " &= "))
    statements = (node.value for node in ast.walk(tree) if isinstance(node, ast.Expr))
    called = {call.func.id for call in statements} - {"poll", "prefetch"}
    assert called == {function.name for function in tree.body if not function.name.startswith(("run", "prepack"))}


def test_extents_are_in_the_programs_dims():
    run = vs.export(lambda x: x[2:] + x[:-2], vs.Input((vs.dim("H", min=3), W))).loops().split("\n\n")[0]
    assert run.startswith("def run(x0, y0, workspace, threads, H, W):")
    assert "=H - 2" in run
    assert "assert H >= 3, SIZES" in run


def test_layers_of_one_structure_share_a_function():
    def layers(x):
        for width in (128, 192, 256, 128, 192, 256, 128, 192):
            x = np.maximum(x @ np.ones((x.shape[1], width), "f4") * np.arange(width, dtype="f4"), 0)
            x = x - x.max()
        return x

    text = vs.export(layers, vs.Input((H, 64))).loops()
    assert text.count("\n    group_") >= 2 * text.count("\ndef group_")


def test_a_scatter_has_symbolic_loops_too():
    view = vs.View.contiguous(vs.dim("n") + 2).window(3, axis=0)
    text = vs.export(lambda y: vs.scatter_add(y, view), vs.Input((H, 3))).loops()
    assert text.startswith("def run(x0, y0, workspace, threads, H):")
    assert " += " in text


def test_a_part_that_a_guard_keeps_empty_has_no_loop():
    text = vs.export(lambda x: x.reshape(-1, 4).max(1) + x[x.shape[0] // 4 * 4 :].prod(), vs.Input(H)).loops()
    assert text.startswith("def run(x0, y0, workspace, threads, H):")
    assert "max" in text
    assert " *= " not in text
