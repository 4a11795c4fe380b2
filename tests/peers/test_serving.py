"""Models as they are served: by name, with a cache that is written in place, and at any size."""

import copy
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import viewstack as vs
from examples import generate
from tests.support.native import driving
from viewstack.backends.cpu import executable
from viewstack.graph.in_place import updated_in_place

pytestmark = [
    pytest.mark.usefixtures("seeded_inference"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"),
]
SMALL = {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.2}
LAYERS = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODERS = {
    "GPT-2": hf.GPT2Config(n_embd=64, n_layer=2, n_head=4, **SMALL),
    "Llama": hf.LlamaConfig(num_key_value_heads=2, **LAYERS, **SMALL),
}


def module_of(function):
    return type("Model", (nn.Module,), {"forward": staticmethod(function)})()


def names(side):
    return [array.name for array in side]


def copied_inputs(program):
    """The written inputs that get a whole new value."""
    return updated_in_place(program._data.graph, program._data.writes)[1]


def test_a_tokenizers_batch_goes_in_by_name_and_one_module_serves_every_size(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = hf.AutoModel.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    example, sizes = dict(tokenizer(["a b", "c d"], return_tensors="pt")), {0: Dim("B"), 1: Dim("L", max=512)}
    program = vs.from_torch(torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, sizes)))
    assert names(program.outputs) == ["last_hidden_state", "pooler_output"]
    before = executable._module_for.cache_info().misses
    for texts in (["A cat sat on the mat, and slept."], ["Hi", "there"] * 2, ["One", "Two or three " * 9] * 5):
        expected = model(**tokenizer(texts, padding=True, return_tensors="pt"))
        found = program(**tokenizer(texts, padding=True, return_tensors="np"))
        for pair in zip(found, expected.values(), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)
    assert executable._module_for.cache_info().misses == before + 1
    with driving([program], tmp_path) as driver:
        for batch, length in [(1, 1), (1, 5), (3, 1), (2, 3), (2, 4), (9, 1), (1, 512), (5, 37)]:
            ids = np.random.default_rng(length).integers(30000, size=(batch, length))
            sizes = dict(zip(map(str, program.inputs[0].shape), ids.shape, strict=True))
            assert driver.check(0, sizes, [ids, ids % 2, np.minimum(ids % 5, 1)], threads=0)
        assert driver.check(0, sizes, [ids + 30522, ids % 2, ids % 2]) is None


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


def test_names_come_from_parameters_and_keys():
    class Model(nn.Module):
        def forward(self, input, Gain, batch, *, out):
            return {"pair": Pair(input - Gain, batch["ids"]), "none": None, "rest": [out, batch["more"][1]]}

    x = [torch.full((2,), float(k)) for k in range(5)]
    exported = torch.export.export(Model(), (x[0], 3, {"ids": x[1], "more": x[2:4]}), {"out": x[4]})
    program = vs.from_torch(exported)
    assert names(program.inputs) == ["input", "batch_ids", "batch_more_0", "batch_more_1", "out_"]
    assert names(program.outputs) == ["pair_low", "pair_high", "rest_0", "rest_1"]
    found = program(**dict(reversed(list(zip(names(program.inputs), x, strict=True)))))
    assert [array[0] for array in found] == [-3, 1, 4, 3]


def test_a_saved_export_keeps_its_names():
    torch.export.save(
        torch.export.export(module_of(lambda a, b: {"c": a + b}), (torch.ones(2), torch.ones(2))), file := io.BytesIO()
    )
    program = vs.from_torch(torch.export.load(file))
    assert names(program.inputs + program.outputs) == ["a", "b", "c"]


@pytest.mark.parametrize("name", DECODERS)
def test_threads_generate_eagers_tokens_from_one_program(name):
    model = hf.AutoModelForCausalLM.from_config(DECODERS[name]).eval()
    program, prompts = generate.convert(model), [[5], [3, 4], list(range(20, 31))]
    assert copied_inputs(program) == []
    expected = [
        model.generate(torch.tensor([ids]), max_new_tokens=9, do_sample=False)[0, -9:].tolist() for ids in prompts
    ]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda ids: list(generate.generate(program, ids, 9)), prompts)) == expected


@pytest.mark.parametrize("strict", [False, True])
def test_a_cache_in_buffers_is_the_programs_state(strict):
    model = hf.AutoModelForCausalLM.from_config(DECODERS["Llama"]).eval()
    model.generation_config.cache_implementation = "static"
    wrapped, ids, length = (
        TorchExportableModuleWithStaticCache(model, 1, 16),
        torch.randint(99, (1, 8)),
        Dim("L", max=15),
    )
    example = {"input_ids": ids[:, :3].clone(), "cache_position": torch.arange(3)}
    sizes = {"input_ids": {1: length}, "cache_position": {0: length}}
    program = vs.from_torch(torch.export.export(wrapped, (), example, dynamic_shapes=sizes, strict=strict))
    assert all(program._data.constants[number - 2].shape == () for number in copied_inputs(program))
    steps = [program(input_ids=ids[:, a:b], cache_position=np.arange(a, b)) for a, b in ((0, 5), (5, 6), (6, 8))]
    np.testing.assert_allclose(np.concatenate(steps, 1), model(ids).logits, atol=1e-4)


def test_the_example_generates_text_and_needs_no_pytorch_once_it_is_stored(tmp_path):
    prompt, name = "The city of Paris is", "distilbert/distilgpt2"
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    expected = tokenizer.decode(model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12)[0])
    command = [sys.executable, Path(generate.__file__), prompt, "--tokens=12", "--program", tmp_path / "a.program"]
    assert subprocess.check_output(command, text=True, cwd=tmp_path) == expected + "\n"
    again = subprocess.run([command[0], "-X", "importtime", *command[1:]], capture_output=True, text=True, check=True)
    assert again.stdout == expected + "\n"
    assert " viewstack\n" in again.stderr
    assert " torch\n" not in again.stderr


def by_index_copy(cache, new, at):
    return cache.index_copy_(2, at, new[None].expand(2, -1, -1, -1)).sum(2)


def by_index(cache, new, at):
    cache[1][:, at - 7] = new
    return cache[1].sum(1)


def by_two_indices(cache, new, at):
    cache[0, torch.arange(3)[:, None], at] = new
    return cache.amax(2)


def by_indices_apart(cache, new, at):
    cache[at % 2, :, at] = new.transpose(0, 1)
    return cache.amax(2)


def by_slices(cache, new, at):
    for layer in range(2):
        cache[layer, :, -new.shape[1] :] = new
        new = new + cache[layer].mean(1, keepdim=True)
    return new


def by_steps(cache, new, at):
    cache[:, 1, 1:6:2, ::2] = at[0]
    return cache.sum(0)


def from_itself(cache, new, at):
    cache[:, :, 1:] = cache[:, :, :-1].clone()
    return new


def read_before_and_after(cache, new, at):
    before = cache * 2
    cache[0, :, at] = new
    return before - cache


def as_a_whole(cache, new, at):
    return cache.mul_(new.sum())


@pytest.mark.parametrize(
    ("step", "is_in_place"),
    [
        *((step, True) for step in (by_index_copy, by_index, by_two_indices, by_indices_apart, by_slices, by_steps)),
        *((step, None) for step in (from_itself, read_before_and_after, as_a_whole)),
    ],
)
def test_a_written_input_is_left_as_eager_leaves_it(step, is_in_place):
    def arguments(count):
        return torch.randn(2, 3, 7, 5), torch.randn(3, count, 5), torch.randperm(7)[:count]

    count = Dim("count", max=6)
    program = vs.from_torch(
        torch.export.export(module_of(step), arguments(2), dynamic_shapes=[{}, {1: count}, {0: count}])
    )
    assert not (is_in_place and copied_inputs(program))
    for given in map(arguments, (1, 3, 6)):
        eager = copy.deepcopy(given)
        torch.testing.assert_close(torch.from_numpy(program(*given)), step(*eager))
        torch.testing.assert_close(given, eager)


def test_two_buffers_on_one_memory_are_refused():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("part", self.whole[:2])

        def forward(self, x):
            self.whole.add_(x)
            return self.part * 2

    with pytest.raises(vs.ViewError, match="cannot convert"):
        vs.from_torch(torch.export.export(Model(), (torch.ones(4),)))


def test_buffers_may_be_parts_of_one_tensor():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            both = torch.zeros(2, 4)
            self.register_buffer("keys", both[0])
            self.register_buffer("values", both[1])

        def forward(self, x):
            return self.keys.add_(x) + self.values.add_(2 * x)

    program = vs.from_torch(torch.export.export(Model(), (torch.ones(4),)))
    assert [program(torch.ones(4))[0] for _ in range(2)] == [3, 6]


def test_one_example_for_two_written_inputs_is_refused():
    step, zeros = module_of(lambda keys, values: keys.add_(1) + values.add_(2)), torch.zeros(3)
    with pytest.raises(vs.ViewError, match="an example of its own"):
        vs.from_torch(torch.export.export(step, (zeros, zeros)))
