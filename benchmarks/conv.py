"""Convolution against PyTorch and ONNX Runtime: float32, with a bias, from a NumPy NCHW array to a new one."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
import torch
from peak import peak_flops
from timing import race

import viewstack as vs

PEERS = ("PyTorch", "PyTorch channels-last", "ONNX Runtime")


def pytorch(x, w, bias, options):
    function = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    w, bias = torch.from_numpy(w), torch.from_numpy(bias)
    calls = {"PyTorch": lambda: function(torch.from_numpy(x), w, bias, **options).numpy()}
    if x.ndim > 3:
        last = {"memory_format": torch.channels_last if x.ndim == 4 else torch.channels_last_3d}
        w_last = w.contiguous(**last)
        calls["PyTorch channels-last"] = lambda: (
            function(torch.from_numpy(x).contiguous(**last), w_last, bias, **options).contiguous().numpy()
        )
    return calls


def onnx_runtime(x, w, bias, options, threads):
    helper, count = onnx.helper, x.ndim - 2
    node = helper.make_node(
        "Conv",
        ["x", "w", "bias"],
        ["y"],
        strides=[options.get("stride", 1)] * count,
        pads=[options.get("padding", 0)] * 2 * count,
        dilations=[options.get("dilation", 1)] * count,
        group=options.get("groups", 1),
    )
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", x.shape), ("y", None))
    ]
    constants = [onnx.numpy_helper.from_array(w, "w"), onnx.numpy_helper.from_array(bias, "bias")]
    graph = helper.make_graph([node], "conv", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return {"ONNX Runtime": lambda: session.run(None, {"x": x})[0]}


def ours(x, w, bias, options):
    layer = vs.Conv(w, bias, **options)
    calls = {"Conv": lambda: layer(x), "conv": lambda: vs.conv(x, w, bias, **options)}
    if w.shape[2:] == (3, 3) and not {"stride", "dilation", "groups"} & options.keys():
        quick = vs.Conv(w, bias, algorithm="winograd", **options)
        calls["winograd"] = lambda: quick(x)
    return calls


def measure(layer, threads, rounds):
    """Each contender's time, and the number of floating-point operations. All must first agree on the result."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in (layer["x"], layer["w"], layer["w"][0])]
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")}
    calls = (
        ours(*arrays, options | {"threads": threads})
        | pytorch(*arrays, options)
        | onnx_runtime(*arrays, options, threads)
    )
    expected = calls["PyTorch"]()
    for call in calls.values():
        np.testing.assert_allclose(call(), expected, atol=2e-5 * np.abs(expected).max())
    return race(calls, rounds), 2 * expected.size * np.prod(layer["w"][1:])


def report(layers, threads, rounds):
    """Print a table, and return each layer's speed against its best peer."""
    torch.set_num_threads(threads)
    peak = peak_flops(threads)
    print(f"\n{threads} thread(s), FMA peak {peak / 1e9:.0f} GFLOP/s\n")
    print("| layer | `Conv`, ms | share of peak | best peer, ms | `Conv` | Winograd | `conv` over PyTorch |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    speeds = {"Conv": {}, "winograd": {}, "conv": {}}
    for layer in layers:
        times, operations = measure(layer, threads, rounds)
        name, peer = layer["name"], min((peer for peer in PEERS if peer in times), key=times.get)
        for kind in speeds.keys() & times.keys():
            speeds[kind][name] = times["PyTorch" if kind == "conv" else peer] / times[kind]
        ratios = " | ".join(f"{values[name]:.2f}x" if name in values else "" for values in speeds.values())
        share = operations / times["Conv"] / peak
        print(
            f"| {name} | {times['Conv'] * 1e3:.2f} | {share:.0%} | {peer} {times[peer] * 1e3:.2f} | {ratios} |",
            flush=True,
        )
    means = " | ".join(f"{geometric_mean(values.values()):.2f}x" if values else "" for values in speeds.values())
    print(f"| **geometric mean** | | | | {means} |")
    return speeds["Conv"]


def draw(speeds, path):
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "viewstack"}
    figure, axes = pyplot.subplots(figsize=(7, 5.5), layout="constrained")
    height = 0.8 / len(speeds)
    for k, (threads, values) in enumerate(speeds.items()):
        bars = axes.barh(
            np.arange(len(values)) + k * height, list(values.values()), height, label=f"{threads} thread(s)"
        )
        axes.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
    axes.set_yticks(np.arange(len(values)) + 0.4 - height / 2, list(values))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("speed of a direct Conv over the best of PyTorch and ONNX Runtime")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=Path(__file__).with_name("layers.json"))
    parser.add_argument("--first", type=int, help="run only this many of the layers")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, help="draw the speeds to this file")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}. Speed is the peer's time over ours.")
    layers = json.loads(args.layers.read_text())[: args.first]
    speeds = {threads: report(layers, threads, args.rounds) for threads in args.threads}
    if args.chart:
        draw(speeds, args.chart)


if __name__ == "__main__":
    main()
