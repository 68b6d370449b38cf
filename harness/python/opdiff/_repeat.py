"""Writes the lines of Python that make a failing call again."""

import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ._convention import filled
from ._places import Share, storages
from ._tensors import Raw, from_raw, library
from ._trace.reals import packed_strides
from ._worker.arrays import NAMES

# The most values that are written out for one tensor.
MOST_VALUES = 24


class Code(str):
    """Text that stands in a line without quotes."""

    def __repr__(self) -> str:
        return str(self)


def number(value: Any, dtype: Any) -> Code:
    """The shortest literal that gives the same element."""
    if not isinstance(value, float):
        return Code(repr(value))
    if not np.isfinite(value):
        return Code(f'float("{value}")')
    with np.errstate(over="ignore"):
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return Code(repr(next(each for each in shorter if float(dtype.type(each)) == value)))


def has_no_literal(value: Any) -> bool:
    return isinstance(value, float) and not np.isfinite(value)


def input_lines(
    names: list[Code], inputs: list[Raw], shares: list[Share], arrays: str, folder: Callable[[], Path], is_aligned: bool
) -> list[str]:
    # NumPy aligns a new array to only 16 bytes.
    aligns = is_aligned and arrays == "numpy"
    lines = [line for name, raw in zip(names, inputs) for line in value_lines(name, raw, arrays, folder)]
    shared = storages(inputs, shares)
    for n, (name, (_, shape, strides, offset, _)) in enumerate(zip(names, inputs)):
        is_placed = aligns or offset or tuple(strides) != packed_strides(tuple(shape))
        if is_placed and all(n not in own for _, own in shared):
            lines.append(
                f"{name} = opdiff.strided({name}, {tuple(strides)}" + (f", offset={offset})" if offset else ")")
            )
    for length, offsets in shared:
        zeros = f"{'torch' if arrays == 'torch' else 'np'}.zeros({length}, dtype={names[min(offsets)]}.dtype)"
        lines.append(f"storage = opdiff.strided({zeros}, (1,))" if aligns else f"storage = {zeros}")
        for n, offset in offsets.items():
            lines.append(f"{names[n]} = opdiff.strided({names[n]}, {tuple(inputs[n][2])}, {offset}, into=storage)")
    return lines


def value_lines(name: str, raw: Raw, arrays: str, folder: Callable[[], Path]) -> list[str]:
    dtype, shape, *_, data = raw
    module, own = "torch" if arrays == "torch" else "np", library("numpy").dtype(dtype)
    typed = f"dtype={'ml_dtypes' if own.kind == 'V' and arrays == 'numpy' else module}.{NAMES[dtype]}"
    flat = from_raw(raw, "numpy").ravel()
    bits = flat.view(f"V{own.itemsize}")
    usual = Counter(bits[:: len(flat) // 999 + 1].tolist()).most_common(1)
    others = np.flatnonzero(bits != np.void(usual[0][0]) if usual else [])

    def values(part: Any) -> list[Code]:
        return [number(each, own) for each in (part.astype("f8") if own.kind == "V" else part).tolist()]

    make = "torch.tensor" if arrays == "torch" else "np.array"
    if len(flat) <= MOST_VALUES:
        lines = [f"{name} = {make}({values(flat)}, {typed})" + ("" if len(shape) == 1 else f".reshape({tuple(shape)})")]
    elif len(others) <= MOST_VALUES:
        lines = [f"{name} = {module}.full({tuple(shape)}, {values(np.frombuffer(usual[0][0], own))[0]}, {typed})"]
        if len(others):
            lines.append(f"{name}.reshape(-1)[{list(map(int, others))}] = {make}({values(flat[others])}, {typed})")
    else:
        path = folder() / f"{name}-{zlib.crc32(data):08x}.bin"
        path.write_bytes(data)
        read = (
            f"torch.from_file({str(path)!r}, size={len(flat)}, "
            if arrays == "torch"
            else f"np.fromfile({str(path)!r}, "
        )
        lines = [f"{name} = {read}{typed}).reshape({tuple(shape)})"]
    return lines


def call_line(functions: list[str], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    arguments, keywords = filled((arguments, keywords), lambda each: number(each, np.dtype("f8")), has_no_literal)
    words = [*functions, *map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"opdiff.compare({', '.join(words)})"
