"""Hands a kernel its buffers as NumPy arrays."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from .memory import Buffer

Json = dict[str, Any]

# NumPy, ml_dtypes and PyTorch agree on these names. None of them has hif8, which travels as bytes.
NAMES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
    "bf16": "bfloat16",
    "bool": "bool",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e8m0": "float8_e8m0fnu",
    "hif8": "uint8",
}


class WrongOutput(Exception):
    """The kernel returned something other than arrays of the right shape and dtype."""


class StrayAccess(Exception):
    """The kernel touched memory outside a tensor."""


@cache
def other_data(size: int) -> bytes:
    return b"\1" * size


class Arrays:
    is_on_host = True
    is_forward_only = False
    # What `running` can see of the outputs that a kernel allocates.
    own_output_checks: tuple[str, ...] = ()

    def dtype(self, name: str) -> Any:
        if not NAMES[name].startswith(("bfloat", "float8")):
            return np.dtype(NAMES[name])
        try:
            return np.dtype(getattr(importlib.import_module("ml_dtypes"), NAMES[name]))
        except (ImportError, AttributeError):
            raise NotImplementedError(f"{name} needs ml_dtypes: pip install -U ml_dtypes") from None

    def upload(self, buffer: Buffer) -> Any:
        return buffer.bytes

    def download(self, uploaded: Any, buffer: Buffer) -> None:
        pass

    def copy(self, uploaded: Any) -> Any:
        return uploaded.copy()

    def view(self, uploaded: Any, slot: Json) -> Any:
        dtype = self.dtype(slot["dtype"])
        strides = [stride * dtype.itemsize for stride in slot["strides"]]
        return np.ndarray(slot["shape"], dtype, uploaded, slot["first"], strides)

    def as_array(self, result: Any) -> Any:
        return np.asarray(result)

    def store(self, result: Any, output: Any, inputs: list[Any]) -> None:
        output[...] = result

    @contextmanager
    def running(self, watches: bool, side: str) -> Iterator[None]:
        """The setting of a call. If it `watches`, what the kernel allocates gets poison, and a guard on this side."""
        yield

    def evict(self, size: int) -> None:
        """Reads so many other bytes, to empty the caches."""
        other_data(size).find(0)

    def wait(self) -> None:
        pass

    def is_alive(self) -> bool:
        """Whether the device can still be used."""
        return True

    def device_name(self) -> str | None:
        return None
