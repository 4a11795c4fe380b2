"""Classify a photograph with a pretrained ResNet-18, which runs as one program in a separate process.

The network is a plain function, exported once for every batch and image size. With PyTorch at hand, `vs.from_torch`
makes the same program from the model itself.
This needs the `examples` extra, and downloads 47 MB of weights on its first run.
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
NORM_PARTS = "weight", "bias", "running_mean", "running_var"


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


def export_network(weights):
    """The program that gives the logits of `(N, 3, H, W)` images."""

    def layer(x, conv, norm, stride=1):
        gain, shift, mean, variance = (weights[f"{norm}.{part}"] for part in NORM_PARTS)
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        w, bias = weights[f"{conv}.weight"] * scale[:, None, None, None], shift - mean * scale
        return vs.conv(x, w, bias, stride=stride, padding=w.shape[-1] // 2, channels_last=True, algorithm="auto")

    def network(images):
        x = layer(images.transpose(0, 2, 3, 1), "conv1", "bn1", 2).clip(0)
        x = vs.max_pool(x, 3, stride=2, padding=1, channels_last=True)
        for name in (f"layer{stage}.{block}." for stage in (1, 2, 3, 4) for block in (0, 1)):
            halves = f"{name}downsample.0.weight" in weights
            y = layer(layer(x, f"{name}conv1", f"{name}bn1", 1 + halves).clip(0), f"{name}conv2", f"{name}bn2")
            x = (y + (layer(x, f"{name}downsample.0", f"{name}downsample.1", 2) if halves else x)).clip(0)
        return x.mean(axis=(1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]

    return vs.export(network, vs.Input((vs.dim("N"), 3, vs.dim("H"), vs.dim("W"))))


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
        network = export_network(weights)
        network(images, executor=worker)  # Sends the weights and compiles the kernels.
        start = time.perf_counter()
        logits = network(images, executor=worker)[0]
        print(f"{1e3 * (time.perf_counter() - start):.0f} ms, with the convolutions in process {worker.pid}")
    odds = np.exp(logits - logits.max())
    for label in np.argsort(-odds)[:5]:
        print(f"{odds[label] / odds.sum():6.1%}  {names[str(label)]}")


if __name__ == "__main__":
    main()
