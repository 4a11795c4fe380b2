"""Layers of real networks against PyTorch, ONNX Runtime and ncnn: float32, with a bias, in both layouts."""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from conv_peers import Layer, ncnn, ncnn_net, onnx_runtime, onnxruntime, pytorch
from timing import race

import viewstack as vs

PEERS = ("PyTorch", "PyTorch channels-last", "ONNX Runtime", "ncnn")
COLUMNS = ("`auto`", "`direct`", "`auto` over ncnn, 3x3", "`conv` over PyTorch")


def layer_of(entry, last, threads):
    rng, transposed = np.random.default_rng(0), entry.get("transposed", False)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (entry["x"], entry["w"], entry["w"][transposed]))
    options = {key: value for key, value in entry.items() if key not in ("name", "x", "w", "transposed")}
    return Layer(np.moveaxis(x, 1, -1).copy() if last else x, w, bias, options, transposed, last, threads)


def ours(layer):
    """A transposed convolution has no layer that keeps its weights packed."""
    x, w, bias, options, transposed, last, threads = layer
    options = options | {"channels_last": last, "threads": threads}
    if transposed:
        return {"direct": partial(vs.conv_transpose, x, w, bias, **options)}
    algorithms = ("direct", "auto") if w.shape[2:] == (3, 3) else ("direct",)
    calls = {name: partial(vs.Conv(w, bias, algorithm=name, **options), x) for name in algorithms}
    return calls | {"conv": partial(vs.conv, x, w, bias, **options)}


def measure(layer, rounds):
    """Each contender's time. All must first agree on the result."""
    calls = ours(layer) | pytorch(layer) | onnx_runtime(layer) | ncnn_net(layer)
    expected = calls["PyTorch"]()
    for name, call in calls.items():
        np.testing.assert_allclose(call(), expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)
    times = race(calls, rounds)
    return {"auto": times["direct"], "conv": times["direct"]} | times


def report(entries, last, threads, rounds):
    """Print a table, and return the speed of `auto` on each layer against its best peer."""
    torch.set_num_threads(threads)
    print(f"\n{'Channels last' if last else 'Channels first'}, {threads} thread(s)\n")
    print(f"| layer | `auto`, ms | best peer, ms | {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * (2 + len(COLUMNS))}")
    speeds = [{} for _ in COLUMNS]
    for entry in entries:
        name, times = entry["name"], measure(layer := layer_of(entry, last, threads), rounds)
        peer = min((peer for peer in PEERS if peer in times), key=times.get)
        speeds[0][name], speeds[1][name] = times[peer] / times["auto"], times[peer] / times["direct"]
        if layer.w.shape[2:] == (3, 3) and min(layer.w.shape[:2]) >= 16 and layer.options.keys() <= {"padding"}:
            speeds[2][name] = times["ncnn"] / times["auto"]
        speeds[3][name] = min(times[peer] for peer in PEERS[:2] if peer in times) / times["conv"]
        ratios = " | ".join(f"{values[name]:.2f}x" if name in values else "" for values in speeds)
        print(f"| {name} | {times['auto'] * 1e3:.2f} | {peer} {times[peer] * 1e3:.2f} | {ratios} |", flush=True)
    for label, summary in (("geometric mean", geometric_mean), ("least", min)):
        cells = " | ".join(f"{summary(values.values()):.2f}x" if values else "" for values in speeds)
        print(f"| **{label}** | | | {cells} |")
    return speeds[0]


def draw(speeds, path):
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "viewstack"}
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 10), sharey=True, layout="constrained")
    for (last, threads), values in speeds.items():
        axes = panels[int(last)]
        axes.plot(list(values.values()), list(values), "o" if threads == 1 else "x", label=f"{threads} thread(s)")
        axes.set(title="Channels last" if last else "Channels first", xlabel="speed of auto over the best peer")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xlim(left=0, auto=None)
        axes.grid(axis="y", linewidth=0.3)
    panels[0].invert_yaxis()
    panels[0].legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=Path(__file__).with_name("layers.json"))
    parser.add_argument("--only", nargs="+", default=[""], help="run the layers whose name has one of these words")
    parser.add_argument("--layouts", nargs="+", choices=["first", "last"], default=["first", "last"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the speeds to this file")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    versions = (f"{module.__name__} {module.__version__}" for module in (torch, onnxruntime, ncnn))
    print(f"{', '.join(versions)}. Speed is the peer's time over ours.")
    entries = [entry for entry in json.loads(args.layers.read_text()) if any(w in entry["name"] for w in args.only)]
    runs = [(layout == "last", threads) for layout in args.layouts for threads in args.threads]
    speeds = {run: report(entries, *run, args.rounds) for run in runs}
    if args.chart:
        draw(speeds, args.chart)


if __name__ == "__main__":
    main()
