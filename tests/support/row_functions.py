"""NumPy functions that reduce a row and then use it again, for the GPU's tests and its benchmark."""

import numpy as np


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 8) @ v
