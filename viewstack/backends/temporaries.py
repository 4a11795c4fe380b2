"""Arrays that may be too large for memory, in files that have no name."""

import os
import tempfile
from contextlib import suppress
from typing import IO

import numpy as np

from viewstack.backends.arrays import new_array
from viewstack.backends.overlap import file_of
from viewstack.graph.dtypes import Array

_MOST_BYTES_IN_MEMORY = 2**22


def spilled_like(array: Array) -> Array:
    """An empty array: beside the file that `array` maps, in the temporary folder, or failing those in memory."""
    if array.nbytes > _MOST_BYTES_IN_MEMORY:
        for folder in (os.path.dirname(name), None) if (name := file_of(array)) else (None,):
            with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
                write_zeros(file, array.nbytes)
                return np.asarray(np.memmap(file, array.dtype, "r+", shape=array.shape))
    return new_array(array.shape, array.dtype)


def write_zeros(file: IO[bytes], size: int) -> None:
    """For a file that will be mapped. Were it sparse, a full disk would kill the process with SIGBUS."""
    for done in range(0, size, 2**20):
        file.write(bytes(min(2**20, size - done)))
    file.flush()
