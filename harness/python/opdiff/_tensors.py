"""Tensors of NumPy and PyTorch on their way to and from the engine. PyTorch is imported only where it is met."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from . import _native
from ._worker.arrays import Arrays
from ._worker.tensors import Tensors

# A dtype, a shape, strides, the offset from a multiple of 64 bytes, and the packed elements.
Raw = tuple[str, Sequence[int], Sequence[int], int, Any]


@cache
def dtype_name(dtype: Any) -> str:
    return _native.dtype(dtype.__name__ if isinstance(dtype, type) else str(dtype))


@cache
def library(name: str, device: str = "cpu", most_programs: int | None = None) -> Arrays:
    if name not in ("numpy", "torch"):
        raise ValueError(f'arrays must be "numpy" or "torch", not {name!r}')
    return Tensors(device, most_programs) if name == "torch" else Arrays()


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def is_float(dtype: str) -> bool:
    return dtype in ("f64", "f32", "f16", "bf16")


def packed_bytes(tensor: Any) -> bytes:
    if not is_torch(tensor):
        return bytes(tensor.tobytes())
    packed = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(packed.data_ptr(), packed.nbytes)


def to_raw(tensor: Any) -> Raw:
    size = tensor.itemsize
    if is_torch(tensor):
        strides, address = tensor.stride(), tensor.data_ptr()
    else:
        tensor = tensor.astype(tensor.dtype.newbyteorder("="), copy=False)
        strides, address = [stride // size for stride in tensor.strides], tensor.ctypes.data
    return dtype_name(tensor.dtype), tuple(tensor.shape), strides, address % 64 // size, packed_bytes(tensor)


def from_raw(raw: Raw, arrays: str) -> Any:
    """Packed, on the CPU, and with bytes of its own."""
    dtype, shape, data = library(arrays).dtype(raw[0]), raw[1], raw[4]
    if arrays == "numpy":
        return np.frombuffer(data, dtype).reshape(shape).copy()
    tensor = sys.modules["torch"].empty(shape, dtype=dtype, device="cpu")
    memoryview((ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")[:] = data
    return tensor
