"""One layer in PyTorch, ONNX Runtime and ncnn, each from a float32 NumPy array to another of the same layout."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import ncnn
import numpy as np
import onnx
import onnxruntime
import torch


class Layer(NamedTuple):
    """With `last`, `x` and the result have their channels last."""

    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray
    options: dict
    transposed: bool
    last: bool
    threads: int

    @property
    def dimensions(self):
        return self.x.ndim - 2

    @property
    def to_first(self):
        return (0, self.x.ndim - 1, *range(1, self.x.ndim - 1)) if self.last else tuple(range(self.x.ndim))

    @property
    def to_given(self):
        return tuple(np.argsort(self.to_first).tolist())

    @property
    def geometry(self):
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        return (defaults | self.options).values()


def pytorch(layer):
    """In each of its memory formats."""
    function = getattr(torch.nn.functional, f"conv{'_transpose' * layer.transposed}{layer.dimensions}d")
    bias, to_first, to_given = torch.from_numpy(layer.bias), layer.to_first, layer.to_given

    def in_format(memory):
        w = torch.from_numpy(layer.w).contiguous(memory_format=memory)

        def call():
            x = torch.from_numpy(layer.x).permute(to_first).contiguous(memory_format=memory)
            return function(x, w, bias, **layer.options).permute(to_given).contiguous().numpy()

        return call

    last = {2: torch.channels_last, 3: torch.channels_last_3d}.get(layer.dimensions)
    formats = {"PyTorch": torch.contiguous_format, "PyTorch channels-last": last}
    return {name: in_format(memory) for name, memory in formats.items() if memory is not None}


def onnx_runtime(layer):
    helper, count, (stride, padding, dilation, groups) = onnx.helper, layer.dimensions, layer.geometry
    geometry = {"strides": [stride] * count, "pads": [padding] * 2 * count, "dilations": [dilation] * count}
    first, last = ("x_first", "y_first") if layer.last else ("x", "y")
    nodes = [
        helper.make_node("Conv" + "Transpose" * layer.transposed, [first, "w", "b"], [last], group=groups, **geometry)
    ]
    if layer.last:
        nodes.insert(0, helper.make_node("Transpose", ["x"], [first], perm=layer.to_first))
        nodes.append(helper.make_node("Transpose", [last], ["y"], perm=layer.to_given))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", layer.x.shape), ("y", None))
    ]
    constants = [onnx.numpy_helper.from_array(layer.w, "w"), onnx.numpy_helper.from_array(layer.bias, "b")]
    graph = helper.make_graph(nodes, "conv", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = layer.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return {"ONNX Runtime": lambda: session.run(None, {"x": layer.x})[0]}


def ncnn_net(layer):
    """With its default algorithms, and 16-bit storage and arithmetic turned off. It has no batch axis."""
    (stride, padding, dilation, groups), w = layer.geometry, layer.w.swapaxes(0, 1) if layer.transposed else layer.w
    kind = "Deconvolution" if layer.transposed else "Convolution" + "DepthWise" * (groups > 1)
    kind += f"{layer.dimensions}D" * (layer.dimensions != 2)
    parameters = len(w), w.shape[-1], dilation, stride, padding, 1, w.size, groups
    listed = " ".join(f"{key}={value}" for key, value in enumerate(parameters))
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads = layer.threads
    net.load_param_mem(f"7767517\n2 2\nInput x 0 1 x\n{kind} conv 1 1 x y {listed}\n")
    with tempfile.TemporaryDirectory() as folder:
        # A zero word says that the weights are float32.
        (path := Path(folder, "weights")).write_bytes(bytes(4) + w.tobytes() + layer.bias.tobytes())
        net.load_model(str(path))

    def one(image):
        extractor = net.create_extractor()
        extractor.input("x", ncnn.Mat(image))
        return np.asarray(extractor.extract("y")[1])

    def call():
        results = [one(image) for image in np.ascontiguousarray(layer.x.transpose(layer.to_first))]
        y = results[0][None] if len(results) == 1 else np.stack(results)
        return np.ascontiguousarray(y.transpose(layer.to_given)) if layer.last else y

    return {"ncnn": call}
