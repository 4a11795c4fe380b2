"""Pretrained models as they are served: requests of new sizes, generated tokens, and the memory that those take.

Each measurement is a new process with an empty cache of code, so that it has all of its first calls.
"""

import argparse
import json
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import viewstack as vs

sys.path.append(str(Path(__file__).parents[1]))

ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
NAMES = "input_ids", "token_type_ids", "attention_mask"
PROMPTS = (
    "The history of the city begins",
    "In a shocking finding, scientists discovered a herd of unicorns living in a remote valley in the Andes.",
    "Hello",
    "To make bread, mix flour, water and salt in a large bowl, and then",
)


def pretrained(kind, name):
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return getattr(transformers, kind).from_pretrained(name)


def prepare(folder, _):
    import torch

    from examples.generate import convert

    batch, length = torch.export.Dim("batch"), torch.export.Dim("length", max=512)
    example = {name: torch.ones(2, 9, dtype=torch.int64) for name in NAMES}
    sizes = dict.fromkeys(NAMES, {0: batch, 1: length})  # noqa: RUF024
    exported = torch.export.export(pretrained("AutoModel", ENCODER), (), example, dynamic_shapes=sizes)
    vs.from_torch(exported).save(folder / "encoder.program")
    torch.onnx.export(exported, verbose=False).save(folder / "encoder.onnx")
    convert(pretrained("AutoModelForCausalLM", DECODER)).save(folder / "decoder.program")


def requests(seed, count, batches, lengths):
    """No two have one size. The sentences of a batch are padded to the longest."""
    rng = np.random.default_rng(seed)
    sizes = [(batch, length) for batch in batches for length in lengths]
    for batch, length in rng.permutation(sizes)[:count]:
        mask = np.arange(length) < np.append(length, rng.integers(1, length + 1, batch - 1))[:, None]
        ids = rng.integers(1000, 30000, mask.shape) * mask
        yield dict(zip(NAMES, (ids, np.zeros_like(ids), mask.astype(np.int64)), strict=True))


def encode(folder, args):
    """Each side loads its file, and then they take turns at ten requests. All of that counts."""
    import onnxruntime
    from timing import wait_for_idle_threads

    def session():
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = args.threads[0]
        return partial(onnxruntime.InferenceSession(folder / "encoder.onnx", settings).run, None)

    def program():
        loaded = vs.Program.load(folder / "encoder.program")
        return lambda request: loaded(**request, threads=args.threads[0])

    def timed(side, call):
        start = time.perf_counter()
        result = call()
        times[side].append(time.perf_counter() - start)
        return result

    times, stream = ([], []), list(requests(args.seed, args.requests, range(1, 17), range(8, 257)))
    sides = timed(0, program), timed(1, session)
    for start in range(0, len(stream), 10):
        results = []
        for side, call in enumerate(sides):
            wait_for_idle_threads()
            results.append([timed(side, partial(call, request))[0] for request in stream[start : start + 10]])
        for found, expected in zip(*results, strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    ours, peer = map(np.array, times)
    ratios = peer[2:] / ours[2:]
    return {
        "speed": peer.sum() / ours.sum(),
        "seconds": ours.sum(),
        "our first call, s": ours[1],
        "later calls: mean": statistics.geometric_mean(ratios),
        "worst": ratios.min(),
    }


def decode(folder, args):
    """Eager is the faster of `generate` and a plain loop over the model with its cache."""
    import torch
    from timing import race

    from examples.generate import generate

    torch.set_num_threads(args.threads[0])
    model, tokenizer = pretrained("AutoModelForCausalLM", DECODER), pretrained("AutoTokenizer", DECODER)
    model.generation_config.eos_token_id = None
    program, count = vs.Program.load(folder / "decoder.program"), args.tokens

    def by_generate(prompt):
        return model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[0, -count:].tolist()

    def by_loop(prompt):
        ids, cache, tokens = torch.tensor([prompt]), None, []
        for _ in range(count):
            result = model(ids, cache=cache, use_cache=True, logits_to_keep=1)
            ids, cache = result.logits[:, -1].argmax(-1, keepdim=True), result.cache
            tokens.append(int(ids))
        return tokens

    def by_program(prompt):
        return list(generate(program, prompt, count, args.threads[0]))

    start = time.perf_counter()
    list(generate(program, list(range(9)), 2, args.threads[0]))
    compiling, rows = time.perf_counter() - start, []
    for prompt in map(tokenizer.encode, PROMPTS):
        assert by_program(prompt) == by_generate(prompt) == by_loop(prompt)
        rows.append(
            list(race({call: partial(call, prompt) for call in (by_program, by_generate, by_loop)}, 1).values())
        )
    ours, peer = np.array(rows)[:, 0], np.array(rows)[:, 1:].min(axis=1)
    return {
        "speed": peer.sum() / ours.sum(),
        "worst prompt": (peer / ours).min(),
        "tokens a second": count / ours.mean(),
        "first two calls, s": compiling,
    }


def megabytes():
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in line)
        / 1024
    )


def hold(load, folder, args):
    call, found = load(folder, args.threads[0]), {}
    for number, request in enumerate(requests(args.seed, 1000, range(1, 9), range(4, 132)), 1):
        call(request)
        if number in (250, 500, 1000):
            found[f"MB after {number}"] = megabytes()
    return found


def stored_encoder(folder, threads):
    program = vs.Program.load(folder / "encoder.program")
    return lambda request: program(**request, threads=threads)


def eager_encoder(_, threads):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = pretrained("AutoModel", ENCODER)
    return lambda request: model(**{name: torch.from_numpy(array) for name, array in request.items()})


def batch_sizes(_, args):
    """A network of 24 MB under `jit`."""
    weights = list(np.random.default_rng(0).standard_normal((6, 1000, 1000), np.float32) / 32)

    @partial(vs.jit, threads=args.threads[0])
    def network(x):
        for layer in weights:
            x = np.tanh(x @ layer)
        return x

    network(np.ones((21, 1000), np.float32))
    before = megabytes()
    for batch in range(1, 21):
        network(np.ones((batch, 1000), np.float32))
    return {"MB that 20 more batch sizes add": megabytes() - before}


REPORTS = {
    "encode": encode,
    "decode": decode,
    "memory": partial(hold, stored_encoder),
    "eager-memory": partial(hold, eager_encoder),
    "jit-memory": batch_sizes,
}


def in_a_new_process(step, folder, threads, args):
    options = {"step": step, "folder": folder, "threads": threads, "seed": args.seed}
    options |= {"requests": args.requests, "tokens": args.tokens}
    command = [sys.executable, __file__, *(f"--{name}={value}" for name, value in options.items())]
    with tempfile.TemporaryDirectory() as cache:
        models = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
        environment = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": str(Path(models).expanduser())}
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--requests", type=int, default=200, help="of 1 to 16 sentences of up to 256 tokens")
    parser.add_argument("--tokens", type=int, default=64, help="to generate after each prompt")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: random")
    parser.add_argument("--folder", type=Path, help="keep the converted models here")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        if args.step in ("prepare", "decode"):
            __import__("torch").set_grad_enabled(False)
        print(json.dumps(REPORTS.get(args.step, prepare)(args.folder, args)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        if not (folder / "decoder.program").exists():
            folder.mkdir(exist_ok=True)
            in_a_new_process("prepare", folder, 1, args)
        for name in args.reports:
            for threads in args.threads:
                figures = ", ".join(f"{k} {v:.2f}" for k, v in in_a_new_process(name, folder, threads, args).items())
                print(f"{name}, {threads} thread(s): {figures}", flush=True)
    print(f"seed {args.seed}")


if __name__ == "__main__":
    main()
