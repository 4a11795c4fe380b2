"""Builds a Sobel filter as a C library in the given folder, and draws an image there to try it on."""

import sys
from pathlib import Path

import numpy as np

import viewstack as vs


def sobel(image):
    padded = np.pad(image.astype(np.float32), 1, mode="edge")
    down, across = padded[2:] - padded[:-2], padded[:, 2:] - padded[:, :-2]
    dy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    dx = across[:-2] + 2 * across[1:-1] + across[2:]
    return {"edges": np.minimum(np.sqrt(dx * dx + dy * dy), 255).astype(np.uint8)}


def rings(height, width):
    radius = np.hypot(*np.ogrid[-height // 2 : height // 2, -width // 2 : width // 2])
    return (radius // 24 % 2 * 120 + 60).astype(np.uint8)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    vs.export(sobel, vs.Input((vs.dim("H"), vs.dim("W")), "uint8")).build(folder, "sobel")
    (folder / "sobel-rings.pgm").write_bytes(b"P5 640 480 255\n" + rings(480, 640).tobytes())
