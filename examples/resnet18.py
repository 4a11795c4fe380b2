"""Classify a photograph with a pretrained ResNet-18 whose convolutions all run in a separate process.

Each `Conv` sends the executor a serialized window view with symbolic batch, height and width, so one network
serves every image size. This needs the `examples` extra, and downloads 47 MB of weights on its first run.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import viewstack as vs

MODEL = "timm/resnet18.a1_in1k"
# The model's own repository does not name the ImageNet classes.
CLASS_NAMES = "microsoft/resnet-50"
BATCH_NORM_EPSILON = 1e-5


def read_config(repository):
    return json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())


def read_weights():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def read_photograph(path):
    if path is None:
        return Image.fromarray(skimage.data.chelsea())
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def preprocess(photograph, height, width):
    """A batch of one: resized, cropped at the centre and normalized as the model was trained."""
    config = read_config(MODEL)["pretrained_cfg"]
    margin = [round(side * (1 / config["crop_pct"] - 1) / 2) for side in (height, width)]
    fitted = ImageOps.fit(photograph, (width + 2 * margin[1], height + 2 * margin[0]), Image.Resampling.BICUBIC)
    pixels = np.asarray(fitted)[margin[0] : margin[0] + height, margin[1] : margin[1] + width] / 255
    return ((pixels - config["mean"]) / config["std"]).transpose(2, 0, 1)[None].astype(np.float32)


class ResNet18:
    def __init__(self, weights, executor):
        self._weights, self._executor = weights, executor
        self._stem = self._layer("conv1", "bn1", stride=2)
        self._blocks = [
            self._block(f"layer{stage}.{block}", stride=2 if stage > 1 and block == 0 else 1)
            for stage in (1, 2, 3, 4)
            for block in (0, 1)
        ]

    def __call__(self, images):
        """The logits for `(N, 3, H, W)` images."""
        x = np.maximum(self._stem(images), 0)
        x = vs.max_pool(x, 3, stride=2, padding=1, executor=self._executor)
        for first, second, shortcut in self._blocks:
            x = np.maximum(second(np.maximum(first(x), 0)) + (shortcut(x) if shortcut else x), 0)
        features = x.mean(axis=(2, 3))
        logits = vs.einsum("nc,fc->nf", features, self._weights["fc.weight"], executor=self._executor)
        return logits + self._weights["fc.bias"]

    def _block(self, name, stride):
        shortcut = self._layer(f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else None
        return (
            self._layer(f"{name}.conv1", f"{name}.bn1", stride),
            self._layer(f"{name}.conv2", f"{name}.bn2"),
            shortcut,
        )

    def _layer(self, conv, norm, stride=1):
        """A convolution with the batch norm after it folded in."""
        gain, shift, mean, variance = (
            self._weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        w = self._weights[f"{conv}.weight"] * scale[:, None, None, None]
        return vs.Conv(w, shift - mean * scale, stride=stride, padding=w.shape[-1] // 2, executor=self._executor)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="an image file (default: scikit-image's cat)")
    parser.add_argument("--size", type=int, default=224, help="the side that it is resized to (default: 224)")
    args = parser.parse_args()
    if args.size < 1:
        parser.error("--size must be at least 1")
    try:
        images = preprocess(read_photograph(args.photograph), args.size, args.size)
        weights, names = read_weights(), read_config(CLASS_NAMES)["id2label"]
    except OSError as error:
        parser.error(str(error))

    with vs.ProcessExecutor() as worker:
        network = ResNet18(weights, worker)
        network(images)  # Sends the weights and compiles the kernels.
        start = time.perf_counter()
        logits = network(images)[0]
        print(f"{1e3 * (time.perf_counter() - start):.0f} ms, with the convolutions in process {worker.pid}")
    odds = np.exp(logits - logits.max())
    for label in np.argsort(-odds)[:5]:
        print(f"{odds[label] / odds.sum():6.1%}  {names[str(label)]}")


if __name__ == "__main__":
    main()
