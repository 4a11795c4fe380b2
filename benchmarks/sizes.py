"""What a new size adds: the first call at a size never seen, less a repeated call at that size.

Each function is first called at one other size, so that what it needs at any size is not counted.
"""

import argparse
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import torch
import transformers as hf
from model_cases import First, build
from models import onnx_session, timed
from pipeline_cases import CASES

import viewstack as vs

VOCABULARY, MAX_LENGTH = 30522, 512
REQUESTS = 40


def distinct_sizes(rng, count, *axes):
    """`count` different tuples, with a number from each of the ranges."""
    grid = [len(axis) for axis in axes]
    indices = np.unravel_index(rng.choice(np.prod(grid), count, replace=False), grid)
    return [tuple(axis[k] for axis, k in zip(axes, index, strict=True)) for index in zip(*indices, strict=True)]


def measure(function, inputs):
    """The seconds added, and those of a repeated call, for each list of arrays after the first."""
    function(*next(inputs))
    samples = []
    for arrays in inputs:
        call = partial(function, *arrays)
        first, repeated = timed(call), statistics.median(timed(call) for _ in range(3))
        samples.append((first - repeated, repeated))
    return samples


def print_header(title):
    print(f"\n| {title} | added ms: median | mean | worst | repeated call, ms |\n| --- |" + " ---: |" * 4)


def print_row(name, samples):
    added, repeated = 1e3 * np.transpose(samples)
    cells = (np.median(added), added.mean(), added.max(), np.median(repeated))
    print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def report_pipelines(title, compile_case, rng, args):
    cases = {name: case for name, case in CASES.items() if args.only in name}
    if not cases:
        return
    print_header(title)
    pooled = []
    for name, case in cases.items():
        heights, widths = range(200, 1081, case.multiple_of), range(200, 1921, case.multiple_of)
        inputs = (case.arrays(rng, *size) for size in distinct_sizes(rng, args.count + 1, heights, widths))
        samples = measure(partial(compile_case(case), threads=args.threads), inputs)
        print_row(name, samples)
        pooled += samples
    print_row("all", pooled)


def resnet_program():
    model, x = build("ResNet-18")
    dim = torch.export.Dim
    sizes = {0: dim("N", max=16), 2: dim("H", min=64, max=1024), 3: dim("W", min=64, max=1024)}
    return vs.from_torch(torch.export.export(model, (x.repeat(2, 1, 1, 1),), dynamic_shapes=[sizes]))


def exported_bert():
    """BERT-mini, with a dynamic length."""
    torch.manual_seed(0)
    config = hf.BertConfig(
        vocab_size=VOCABULARY, hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    model = First(hf.BertModel(config, add_pooling_layer=False)).eval()
    sizes = {1: torch.export.Dim("L", min=2, max=MAX_LENGTH)}
    return torch.export.export(model, (torch.randint(VOCABULARY, (1, 16)),), dynamic_shapes=[sizes])


def sentences(rng, count):
    return [rng.integers(VOCABULARY, size=(1, length)) for (length,) in distinct_sizes(rng, count, range(8, 385))]


def report_models(rng, args):
    print_header("`from_torch`")
    sizes = distinct_sizes(rng, args.count + 1, range(1, 5), range(96, 321), range(96, 321))
    images = ([rng.standard_normal((batch, 3, height, width), np.float32)] for batch, height, width in sizes)
    print_row("ResNet-18, batch and image size", measure(partial(resnet_program(), threads=args.threads), images))
    bert = partial(vs.from_torch(exported_bert()), threads=args.threads)
    print_row("BERT-mini, length", measure(bert, ([tokens] for tokens in sentences(rng, args.count + 1))))


def report_requests(rng, args):
    """One side serves every request and then the other does, so that neither's idle threads slow the other."""
    exported = exported_bert()
    graph = torch.onnx.export(exported, verbose=False).model_proto.SerializeToString()
    ours, peer = partial(vs.from_torch(exported), threads=args.threads), onnx_session(graph, args.threads)
    warm_up, *requests = sentences(rng, REQUESTS + 1)

    def serve(call):
        call(warm_up)
        return [sum(timed(partial(call, tokens)) for tokens in requests) for _ in range(2)]

    our_times, peer_times = serve(ours), serve(peer)
    for tokens in requests:
        np.testing.assert_allclose(ours(tokens), peer(tokens), rtol=0, atol=1e-3)
    print(f"\n| {REQUESTS} requests to BERT-mini | ours, ms | ONNX Runtime, ms | speed |\n| --- |" + " ---: |" * 3)
    for name, our_time, peer_time in zip(("new lengths", "the same again"), our_times, peer_times, strict=True):
        print(f"| {name} | {our_time * 1e3:.0f} | {peer_time * 1e3:.0f} | {peer_time / our_time:.2f}x |")


REPORTS = {
    "export": partial(report_pipelines, "`export`", lambda case: case.export()),
    "jit": partial(report_pipelines, "`jit`", lambda case: vs.jit(case.function)),
    "models": report_models,
    "requests": report_requests,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--only", default="", help="the pipelines whose names hold this")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--count", type=int, default=20, help="how many sizes to draw for each function")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: random")
    args = parser.parse_args()
    if len(args.reports) > 1:
        # A process for each, so that none finds the code that another, or an earlier run, has compiled.
        for name in args.reports:
            command = [sys.executable, __file__, *sys.argv[1:], "--seed", str(args.seed), "--reports", name]
            with tempfile.TemporaryDirectory() as cache:
                subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": cache})
        return
    warnings.simplefilter("ignore")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.set_grad_enabled(False)
    REPORTS[args.reports[0]](np.random.default_rng(args.seed), args)
    print(f"\nseed {args.seed}, {args.threads} thread(s)")


if __name__ == "__main__":
    main()
