"""`GpuExecutor` against PyTorch with cuDNN, from CUDA tensors to new ones. It needs a GPU."""

import argparse
import json
import sys
from pathlib import Path
from statistics import geometric_mean

import torch
from gather import CASES
from timing import race

import viewstack as vs

# Calls are queued this many at a time, so that the wait for the device is no large part of one.
QUEUED = 10


def timed(contenders, rounds):
    def queue(call):
        for _ in range(QUEUED):
            call()
        torch.cuda.synchronize()

    times = race({name: lambda call=call: queue(call) for name, call in contenders.items()}, rounds)
    return {name: seconds / QUEUED for name, seconds in times.items()}


def convolution(layer, dtype, channels_last, batch, rounds):
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")}
    shapes = (batch, *layer["x"][1:]), layer["w"], layer["w"][:1]
    x, w, bias = (torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes)
    if channels_last:
        x, w = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (x, w))
    image = x.movedim(1, -1) if channels_last else x
    ours = vs.Conv(w, bias, channels_last=channels_last, executor=vs.GpuExecutor(), **options)
    theirs = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    expected, found = theirs(x, w, bias, **options), ours(image).movedim(-1, 1) if channels_last else ours(image)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.01 * expected.abs().max().item())
    return timed({"ours": lambda: ours(image), "theirs": lambda: theirs(x, w, bias, **options)}, rounds)


def gather(view, by_pytorch, rounds):
    x = torch.randn(view.source_shape, device="cuda")
    result = vs.gather(x, view)
    calls = {"ours": lambda: vs.gather(x, view), "theirs": lambda: by_pytorch(x).contiguous(), "copy": result.clone}
    assert torch.equal(result, calls["theirs"]().view(result.shape))
    return timed(calls, rounds)


def report(title, rows):
    print(f"\n{title}")
    for name, times in rows.items():
        share = f", {times['copy'] / times['ours']:.0%} of a copy's speed" if "copy" in times else ""
        print(f"  {name:26} {1e3 * times['ours']:8.3f} ms, {times['theirs'] / times['ours']:.2f}x PyTorch{share}")
    print(f"  geometric mean {geometric_mean(times['theirs'] / times['ours'] for times in rows.values()):.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU, and times from Triton's interpreter would mean nothing")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    listed = json.loads(Path(__file__).with_name("layers.json").read_text())
    layers = [layer for layer in listed if "transposed" not in layer]
    print(torch.cuda.get_device_name())
    for dtype, last in ((torch.float16, True), (torch.float32, False)):
        rows = {layer["name"]: convolution(layer, dtype, last, args.batch, args.rounds) for layer in layers}
        report(f"{dtype}, channels {'last' if last else 'first'}, batch {args.batch}", rows)
    report("gather", {name: gather(view, peer, args.rounds) for name, (view, _, peer) in CASES.items()})


if __name__ == "__main__":
    main()
