"""Programs that write their inputs."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import dask.array as da
import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from typer.testing import CliRunner

import viewstack as vs
from tests.support import drawn, mutation
from tests.support.guard_pages import guarded
from tests.support.schedulers import Drawn
from tests.support.stored_programs import joined
from tests.support.updates import F4, I8, drawn_step, recorded, two_layers, updated
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.dispatch import run_graph
from viewstack.cli.app import app
from viewstack.graph.in_place import updated_in_place


def arguments(rng, length=9, count=4):
    cache, values = (rng.integers(-2, 3, shape).astype(F4) for shape in ((2, length, 20), (count, 20)))
    return cache, rng.integers(0, length, count), values


@pytest.fixture(scope="module")
def program():
    return recorded(two_layers)


@settings(max_examples=40)
@given(drawn.randoms)
def test_any_order_of_reads_and_updates_is_kept_by_any_schedule(rnd):
    step, rng = drawn_step(rnd.getrandbits(32)), np.random.default_rng(rnd.getrandbits(32))
    given = arguments(rng, rnd.randint(2, 70), rnd.randint(1, 40))
    (new, expected), program = step(*given), recorded(step)
    cache, index, values = (guarded(rnd, array) for array in given)
    np.testing.assert_array_equal(program(cache, index, values, threads=2), expected)
    np.testing.assert_array_equal(cache, new)
    graph, copied = updated_in_place(program._data.graph, [0])
    cache[...], sizes = given[0], {"length": cache.shape[1], "count": len(index)}
    outs, executor = [*(cache for _ in copied), None], InProcess(Drawn(rnd.getrandbits(32)))
    np.testing.assert_array_equal(
        run_graph(graph.bound(sizes), [cache, index, values], outs, executor, 2)[-1], expected
    )
    np.testing.assert_array_equal(cache, new)


def test_a_step_makes_no_copy_of_the_cache(program, rng):
    given = arguments(rng, 20_000)
    program(*arguments(rng, 10_000))
    tracemalloc.start()
    program(*given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < given[0].nbytes / 8
    assert sum(node.only_moves for node in updated_in_place(program._data.graph, [0])[0].nodes) == 0


def test_a_bad_index_writes_nothing(program, rng):
    cache, index, values = arguments(rng)
    before, index[-1] = cache.copy(), 9
    with pytest.raises(IndexError, match="index 9 is outside a table of 9"):
        program(cache, index, values)
    np.testing.assert_array_equal(cache, before)


def test_the_write_reaches_the_caller_from_a_file_and_from_an_executor(program, rng, worker):
    for executor in (None, worker):
        given = arguments(rng)
        new, expected = two_layers(*given)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(program))(*given, executor=executor), expected)
        np.testing.assert_array_equal(given[0], new)


def test_what_cannot_be_written_is_refused(program, rng):
    cache, index, values = arguments(rng)
    before, fixed = cache.copy(), cache.view()
    fixed.flags.writeable = False
    for arrays, cause in (
        ((fixed, index, values), "writes x0, which is read-only"),
        ((cache.tolist(), index, values), "must be an array, not a list"),
        ((np.lib.stride_tricks.as_strided(cache, strides=(4, 4, 4)), index, values), "elements of x0 share memory"),
        ((cache, index, cache[0, :4]), "writes x0, which may not share memory with x2"),
        ((cache, index, da.from_array(values)), "not on Dask"),
    ):
        with pytest.raises(vs.ShapeError, match=cause):
            program(*arrays)
    np.testing.assert_array_equal(cache, before)


def test_the_command_line_shows_the_write_and_refuses_to_make_it(program, rng, tmp_path):
    program.save(path := tmp_path / "a.program")
    shown = CliRunner().invoke(app, ["show", str(path)]).output
    assert (shown.count("writes a part of x0"), shown.count("update over")) == (2, 2)
    files = [str(tmp_path / f"{k}.npy") for k in range(3)]
    for file, array in zip(files, arguments(rng), strict=True):
        np.save(file, array)
    result = CliRunner().invoke(app, ["run", "program", str(path), *files, "-o", str(tmp_path / "y.npy")])
    assert (result.exit_code, "writes 'x0'" in result.output) == (2, True)


def test_inputs_may_interleave(program, rng):
    both = rng.integers(0, 3, (2, 9, 40)).astype(F4)
    given = both[..., :20], np.arange(4), both[0, :4, 20:]
    expected = two_layers(*given)[1]
    np.testing.assert_array_equal(program(*given), expected)


def test_an_out_may_not_be_what_is_written(program, rng):
    cache, index, values = arguments(rng)
    with pytest.raises(vs.ShapeError, match="share memory"):
        program(cache, index, values, out=cache[0, :4])


def test_a_state_goes_on_from_call_to_call_and_into_copies(tmp_path):
    def count(cache, index, values):
        new = updated(cache, 0, index, values + cache[0, 0])
        return new, new[0, 0, :1]

    program, given = recorded(count, np.zeros((2, 3, 20), F4)), (np.zeros(1, I8), np.ones((1, 20), F4))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: program(*given)[0], range(200))) == list(range(1, 201))
    program.save(tmp_path / "a.program")
    copies = [copy.copy(program), copy.deepcopy(program), vs.Program.load(tmp_path / "a.program")]
    assert [each(*given)[0] for each in (program, program, *copies)] == [201, 202, 201, 201, 201]


@pytest.mark.parametrize(
    "damage",
    [
        lambda copy, update: (update,),
        lambda copy, update: (update, copy),
        lambda copy, update: (copy, update, update),
        lambda copy, update: (copy, update._replace(operands=update.operands[::-1])),
        lambda copy, update: (copy, update._replace(target=update.target._replace(labels=(0, 1)))),
    ],
)
def test_a_malformed_update_is_refused(damage):
    data = recorded(lambda cache, index, values: (updated(cache, 1, index, values), values))._data
    first, update, last = data.graph.nodes
    damaged = vs.Program(data._replace(graph=replace(data.graph, nodes=(*damage(first, update), last))))
    with pytest.raises(vs.FormatError, match=r"update|lookup"):
        pickle.loads(pickle.dumps(damaged))


@settings(max_examples=300)
@given(rnd=drawn.randoms)
def test_a_damaged_program_is_refused_or_writes_only_inside_its_arrays(program, rnd):
    header = mutation.mutated(rnd, msgpack.unpackb(program.__getstate__()[28:]))
    arrays, damaged = [guarded(rnd, x) for x in arguments(np.random.default_rng(0))], object.__new__(vs.Program)
    with suppress(vs.ViewError):
        damaged.__setstate__(joined(msgpack.packb(header), b"", 2))
        assert str(damaged)
        damaged(*arrays)
