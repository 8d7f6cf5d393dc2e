"""CPU tensors whose memory NumPy can fill in place."""

import ctypes
import math
import mmap
from contextlib import suppress

import numpy as np

from fastgen._paddle_build import import_paddle
from fastgen.layers.host_dtypes import host_dtype
from fastgen.ops._array_libraries import Array

paddle = import_paddle()


def empty_with_view(shape: tuple[int, ...], dtype: str) -> tuple[Array, Array]:
    """A tensor, and an array over the same memory that must not outlive it."""
    tensor = paddle.empty(shape, dtype, device=paddle.CPUPlace())
    element = host_dtype(dtype)
    memory = (ctypes.c_char * (math.prod(shape) * element.itemsize)).from_address(tensor.data_ptr())
    return tensor, np.frombuffer(memory, element).reshape(shape)


def untouched_zeros(shape: tuple[int, ...]) -> Array:
    """A float32 array whose pages become resident only when they are written."""
    size = 4 * math.prod(shape)
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot reserve {size:,} bytes for the KV cache") from None
    # With huge pages, the first token would touch 2 MB of each layer's keys and values.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(shape)
