"""`torch.compile` with this back end against eager PyTorch, on the kinds of model where it has the least to gain."""

import argparse
import logging
import warnings
from functools import partial
from statistics import geometric_mean

import torch
import transformers as hf
from timing import race
from torch import nn


def mlp(rows, dtype=torch.float32):
    layers = nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)
    return nn.Sequential(*layers).to(dtype), torch.randn(rows, 1024, dtype=dtype)


def encoder(batch, length):
    layer = nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
    return nn.TransformerEncoder(layer, 4), torch.randn(batch, length, 256)


def bert(length, dtype=torch.float32):
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return hf.BertModel(config).to(dtype), torch.randint(30000, (1, length))


def token():
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False)), torch.tensor([[42]])


CASES = {
    **{f"MLP, {rows} rows": partial(mlp, rows) for rows in (1, 4, 12, 24, 48, 256)},
    **{f"MLP in bfloat16, {rows} rows": partial(mlp, rows, torch.bfloat16) for rows in (1, 64)},
    "TransformerEncoder, 1x16": partial(encoder, 1, 16),
    "TransformerEncoder, 8x128": partial(encoder, 8, 128),
    **{f"BERT, {length} tokens": partial(bert, length) for length in (12, 40, 128)},
    "BERT in bfloat16": partial(bert, 64, torch.bfloat16),
    "GPT-2, one token": token,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    rows = []
    for name in (name for name in CASES if args.only in name):
        model, x = CASES[name]()
        torch.compiler.reset()
        calls = {"eager": partial(model.eval(), x), "ours": partial(torch.compile(model, backend="viewstack"), x)}
        rows.append([])
        for threads in args.threads:
            torch.set_num_threads(threads)
            times = race(calls, args.rounds)
            rows[-1].append(times["eager"] / times["ours"])
        print(
            f"| {name} | {times['ours'] * 1e3:.1f} ms | {', '.join(f'{ratio:.2f}x' for ratio in rows[-1])} |",
            flush=True,
        )
    for label, summary in (("mean", geometric_mean), ("worst", min)):
        print(f"| **{label}** | | {', '.join(f'{summary(column):.2f}x' for column in zip(*rows, strict=True))} |")


if __name__ == "__main__":
    main()
