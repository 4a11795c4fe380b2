"""Generate text from a stored program. The first run converts the model. Later runs do not import PyTorch."""

import argparse
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import viewstack as vs


def convert(model):
    """One program for a prompt and for a single token. It gives the logits that follow the last token.

    Its `cache` is (layers, 2, batch, heads, positions, width). The last positions are those of the new tokens, and it
    writes them in place.
    """
    import torch
    from transformers import StaticCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, cache):
            held = StaticCache(model.config, max_cache_len=cache.shape[4])
            for number, layer in enumerate(held.layers):
                layer.lazy_initialization(cache[number, 0], cache[number, 1])
                layer.keys, layer.values = cache[number, 0], cache[number, 1]
                layer.cumulative_length = torch.full((), cache.shape[4] - input_ids.shape[1])
            return {"logits": self.model(input_ids, cache=held, use_cache=True, logits_to_keep=1).logits[:, -1]}

    with torch.no_grad():
        ids = torch.zeros(1, 2, dtype=torch.int64)
        layers = model(ids, use_cache=True).cache.layers
        batch, heads, _, width = layers[0].keys.shape
        example = ids, torch.zeros(len(layers), 2, batch, heads, 5, width)
        new, seen = (torch.export.Dim(name, max=model.config.max_position_embeddings) for name in ("new", "seen"))
        return vs.from_torch(torch.export.export(Step(), example, dynamic_shapes=[{1: new}, {4: seen}]))


def generate(program, prompt, count, threads=None):
    """The likeliest tokens after those of the prompt. Each call has a cache of its own, so threads may share one."""
    shape = list(program.inputs[1].shape)
    shape[4] = len(prompt) + count
    cache, tokens, seen = np.empty(shape, np.float32), prompt, 0
    for _ in range(count):
        seen += len(tokens)
        logits = program(input_ids=np.array([tokens], np.int64), cache=cache[..., :seen, :], threads=threads)
        tokens = [int(logits.argmax())]
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal model of Hugging Face's")
    parser.add_argument("--program", type=Path, help="where it is stored (default: its name, in this folder)")
    parser.add_argument("--tokens", type=int, default=30)
    args = parser.parse_args()
    path = args.program or Path(f"{Path(args.model).name}.program")
    try:
        if not path.exists():
            from transformers import AutoModelForCausalLM

            convert(AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")).save(path)
        tokenizer = Tokenizer.from_pretrained(args.model)
        prompt = tokenizer.encode(args.prompt).ids
        print(tokenizer.decode([*prompt, *generate(vs.Program.load(path), prompt, max(args.tokens, 0))]))
    except (OSError, vs.ViewError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
