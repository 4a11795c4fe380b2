"""PyTorch's own samples of each operator that is converted, through the back end, against eager PyTorch."""

import os
import random
import warnings

import pytest
import torch
from torch.nn import functional
from torch.testing._internal.opinfo.core import SampleInput
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import viewstack as vs
from viewstack.frontends.torch import conversion
from viewstack.frontends.torch.table import CONVERTERS

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

# The samples and PyTorch's tracing of them warn of much that is deprecated.
pytestmark = pytest.mark.filterwarnings("ignore")

# For each OpInfo and dtype. The variable takes more of them.
SAMPLES = int(os.environ.get("VIEWSTACK_OPINFO_SAMPLES", 6))
INFOS = {".".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}
# The OpInfos that reach an operator, where that is not the one of its own name.
REACHED_BY = {
    "im2col": "nn.functional.unfold",
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_log_softmax": "log_softmax",
    "_native_batch_norm_legit_no_training": "batch_norm",
    "_softmax": "softmax",
    "_to_copy": "double int bool bfloat16",
    "_unsafe_index": "interpolate.bicubic",
    "_unsafe_view": "matmul",
    "alias": "alias_copy",
    "bitwise_not": "bitwise_not",
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "copy": "pad.circular",
    "div": "div.no_rounding_mode div.trunc_rounding div.floor_rounding",
    "index": "__getitem__",
    "linalg_vector_norm": "linalg.vector_norm",
    "max": "max.reduction_with_dim max.reduction_no_dim",
    "min": "min.reduction_with_dim min.reduction_no_dim",
    "scalar_tensor": "masked_fill scalar_tensor",
    "slice_scatter": "slice_scatter pad.circular",
    **{f"max_pool{rank}d_with_indices": f"max_pool{rank}d" for rank in (2, 3)},
    **{f"reflection_pad{rank}d": "pad.reflect" for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": "pad.replicate pad.replicate_negative" for rank in (1, 2, 3)},
    **{f"upsample_nearest{rank}d": "interpolate.nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "interpolate.nearest-exact" for rank in (1, 2, 3)},
    **{
        f"upsample_{name}{rank}d": f"interpolate.{name}"
        for rank, name in enumerate(("linear", "bilinear", "trilinear"), 1)
    },
}
# No samples reach these. They only check or name a tensor, or have tests of their own.
WITHOUT_SAMPLES = {
    *("_assert_scalar", "_assert_tensor_metadata", "sym_constrain_range_for_size", "detach", "lift_fresh_copy"),
    *("empty", "empty_strided", "empty_permuted", "convert_element_type", "true_divide", "index_put"),
    *("_native_batch_norm_legit", "_scaled_dot_product_flash_attention_for_cpu", "scaled_dot_product_attention"),
}


def info_named(name):
    return INFOS.get(name) or INFOS[f"nn.functional.{name}"]


def packet_of(op):
    return op.overloadpacket.__name__


def shuffled(info, dtype):
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", dtype))
    return random.Random(0).sample(samples, len(samples))


def as_function(op, sample):
    """A function of just the sample's tensors, and those. It copies its results, since views alone stay in PyTorch."""
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(k, leaf) for k, leaf in enumerate(leaves)], spec)
        return tree_map_only(torch.Tensor, torch.clone, op(first, *args, **kwargs))

    return function, [leaves[k] for k in places]


def assert_close(found, expected):
    """Integers are equal. A float is close in proportion to the largest finite one."""
    for own, wanted in zip(tree_flatten(found)[0], tree_flatten(expected)[0], strict=True):
        scale = max(wanted.nan_to_num(0, 0, 0).abs().flatten().tolist(), default=0) if wanted.is_floating_point() else 0
        torch.testing.assert_close(torch.as_tensor(own), wanted, rtol=0, atol=1e-5 * scale, equal_nan=True)


@pytest.fixture
def converted(monkeypatch):
    """The operators that have been converted so far."""
    names, operate = [], conversion.Conversion._operate

    def spy(self, node):
        found = operate(self, node)
        names.append(packet_of(node.target))
        return found

    monkeypatch.setattr(conversion.Conversion, "_operate", spy)
    # Otherwise PyTorch would compute each tensor that is made from numbers.
    monkeypatch.setattr("viewstack.frontends.torch.folding._MOST_NEW_CELLS", -1)
    return names


@pytest.mark.parametrize("packet", sorted(set(map(packet_of, CONVERTERS)) - WITHOUT_SAMPLES))
def test_the_samples_of_an_operator(packet, converted, caplog):
    total = 0
    for info in map(info_named, REACHED_BY.get(packet, packet).split()):
        for dtype in sorted({torch.float32, torch.int64} & info.supported_dtypes("cpu"), key=str):
            converted.clear()
            for number, sample in enumerate(shuffled(info, dtype)[: 8 * SAMPLES]):
                if converted.count(packet) >= SAMPLES or (dtype == torch.int64 and number >= SAMPLES // 2):
                    break
                function, tensors = as_function(info.op, sample)
                torch.compiler.reset()
                expected = function(*tensors)
                assert_close(torch.compile(function, backend="viewstack", dynamic=False)(*tensors), expected)
            total += converted.count(packet)
    assert total
    assert not [record.message for record in caplog.records if record.name == "viewstack"]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def test_the_samples_of_attention(converted):
    for sample in shuffled(info_named("scaled_dot_product_attention"), torch.float32):
        without_dropout = SampleInput(sample.input, args=sample.args, kwargs=sample.kwargs | {"dropout_p": 0.0})
        function, tensors = as_function(functional.scaled_dot_product_attention, without_dropout)
        torch.compiler.reset()
        assert_close(torch.compile(function, backend="viewstack")(*tensors), function(*tensors))
        assert_close(vs.from_torch(torch.export.export(Module(function), tuple(tensors)))(*tensors), function(*tensors))
    assert {"scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu"} <= set(converted)
