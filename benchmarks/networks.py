"""Layers in the order of their networks, so that each finds its weights cold. float32, with the channels last."""

import argparse
from functools import partial

import numpy as np
import torch
from conv_peers import Layer, onnx_runtime, pytorch
from peak import peak_flops
from timing import race

import viewstack as vs


def linear_layers(stages, attention):
    """Each is `side, channels, filters, kernel, options`. A linear layer is a 1x1 convolution of its tokens."""
    shapes = [(1, 3), (1, 1)] * attention + [(1, 4), (4, 1)]
    return [
        (side, width * a, width * b, 1, {}) for side, width, blocks in stages for _ in range(blocks) for a, b in shapes
    ]


def mobilenet_v2():
    yield 224, 3, 32, 3, {"stride": 2, "padding": 1}
    side, channels = 112, 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = channels * (1 if filters == 16 else 6)
            if wide > channels:
                yield side, channels, wide, 1, {}
            yield side, wide, wide, 3, {"stride": stride, "padding": 1, "groups": wide}
            side, channels = side // stride, filters
            yield side, wide, filters, 1, {}
    yield side, channels, 1280, 1, {}


NETWORKS = {
    "ViT-S, linear layers": linear_layers([(14, 384, 12)], True),
    "Swin-T, linear layers": linear_layers([(56, 96, 2), (28, 192, 2), (14, 384, 6), (7, 768, 2)], True),
    "ConvNeXt-T, linear layers": linear_layers([(56, 96, 3), (28, 192, 3), (14, 384, 9), (7, 768, 3)], False),
    "MobileNetV2, convolutions": list(mobilenet_v2()),
}


def in_turn(calls):
    for call in calls:
        call()


def measure(layers, threads, rounds):
    """Layers share their input where its shape allows, since in a network it has just been written.

    For "warm", layers of one shape share their weights too, which then stay in the caches.
    """
    normal, images, alike = partial(np.random.default_rng(0).standard_normal, dtype=np.float32), {}, {}
    calls, operations = {"ours": [], "warm": [], "PyTorch channels-last": [], "ONNX Runtime": []}, 0
    for side, channels, filters, kernel, options in layers:
        x = images.setdefault((side, channels), normal((1, side, side, channels)))
        w, bias = normal((filters, channels // options.get("groups", 1), kernel, kernel)), normal(filters)
        layer = Layer(x, w, bias, options, False, True, threads)
        # Each session of ONNX Runtime has threads of its own, which would spin while the next one works.
        own = pytorch(layer) | (onnx_runtime(layer) if threads == 1 else {})
        own["ours"] = partial(vs.Conv(w, bias, channels_last=True, threads=threads, **options), x)
        own["warm"] = alike.setdefault((x.shape, w.shape, *options.values()), own["ours"])
        expected = own["PyTorch"]()
        np.testing.assert_allclose(own["ours"](), expected, atol=1e-5 * np.abs(expected).max())
        operations += 2 * expected.size * w[0].size
        for name in calls.keys() & own.keys():
            calls[name].append(own[name])
    return race({name: partial(in_turn, own) for name, own in calls.items() if own}, rounds), operations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    print("| layers | threads | ms | share of peak | over warm weights | over PyTorch | over ONNX Runtime |")
    print("| --- |" + " ---: |" * 6)
    for threads in args.threads:
        torch.set_num_threads(threads)
        peak = peak_flops(threads)
        for name, layers in NETWORKS.items():
            times, operations = measure(layers, threads, args.rounds)
            ours, *peers = times.values()
            speeds = " | ".join([*(f"{peer / ours:.2f}x" for peer in peers), ""][:3])
            print(f"| {name} | {threads} | {ours * 1e3:.1f} | {operations / ours / peak:.0%} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
