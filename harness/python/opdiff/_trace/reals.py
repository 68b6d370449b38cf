"""Tensors of the engine's `Real`: numbers that carry the error which a lawful kernel may have made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from .._native import Storage, Tracer

Shape = tuple[int, ...]

broadcast_shapes = lru_cache(np.broadcast_shapes)


@lru_cache
def packed_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(slots=True, eq=False)
class Reals:
    """A strided view of a storage. Operands broadcast, and a Python number is a constant."""

    tracer: Tracer
    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0
    # Whether it is the whole storage, in order.
    is_whole: bool = False

    def fresh(self, storage: Storage, shape: Shape) -> Reals:
        return Reals(self.tracer, storage, shape, packed_strides(shape), is_whole=True)

    def like(self, other: Operand) -> Reals:
        return other if isinstance(other, Reals) else self.fresh(self.tracer.constant(other), ())

    @property
    def raw(self) -> tuple[Storage, Shape, Shape, int]:
        return self.storage, self.shape, self.strides, self.offset

    def viewed(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Reals:
        return Reals(self.tracer, self.storage, tuple(shape), tuple(strides), self.offset + offset)

    def expand(self, shape: Shape) -> Reals:
        if shape == self.shape:
            return self
        own = [0 if length == 1 else stride for length, stride in zip(self.shape, self.strides)]
        return self.viewed(shape, [0] * (len(shape) - len(own)) + own)

    def permute(self, axes: Sequence[int]) -> Reals:
        return self.viewed([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    @property
    def packed(self) -> Storage:
        """The same elements, as a whole storage of their own."""
        return (self if self.is_whole else self.step("copy")).storage

    def reshape(self, *shape: int) -> Reals:
        return self.fresh(self.packed, shape)

    def narrow(self, axis: int, start: int, length: int) -> Reals:
        shape = list(self.shape)
        shape[axis] = length
        return self.viewed(shape, self.strides, start * self.strides[axis])

    def step(self, name: str, *others: Operand) -> Reals:
        """An elementwise step of the engine, or the cast to the dtype of this name."""
        operands = [self, *map(self.like, others)]
        shape = broadcast_shapes(*[operand.shape for operand in operands])
        return self.fresh(self.tracer.map(name, [operand.expand(shape).raw for operand in operands]), shape)

    def axes(self, given: int | Sequence[int] | None) -> list[int]:
        """Axes as PyTorch takes them: none given means all."""
        listed = [given] if isinstance(given, int) else given or range(len(self.shape))
        return sorted(axis % len(self.shape) for axis in listed if self.shape)

    def length(self, axes: int | Sequence[int] | None) -> int:
        return prod(self.shape[axis] for axis in self.axes(axes))

    def _fold(self, name: str, axes: list[int]) -> tuple[Storage, list[int]]:
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        return self.tracer.fold(name, self.permute(kept + axes).raw, prod(self.shape[axis] for axis in kept)), kept

    def reduce(self, name: str, axes: int | Sequence[int] | None) -> Reals:
        """One result for each lane. The reduced axes stay, one long."""
        storage, kept = self._fold(name, self.axes(axes))
        return self.fresh(storage, tuple(length if axis in kept else 1 for axis, length in enumerate(self.shape)))

    def scan(self, name: str, axis: int, results: int = 1) -> list[Reals]:
        """This many results for each element, from its whole lane."""
        storage, kept = self._fold(name, self.axes(axis))
        order = kept + self.axes(axis)
        strides = packed_strides((*self.permute(order).shape, results))
        own = tuple(strides[order.index(axis)] for axis in range(len(order)))
        return [Reals(self.tracer, storage, self.shape, own, offset) for offset in range(results)]

    def __matmul__(self, other: Reals) -> Reals:
        """Of two matrices, or two equal stacks of them."""
        (*batch, m, k), n, rank = self.shape, other.shape[-1], len(self.shape)
        columns = other.permute([*range(rank - 2), rank - 1, rank - 2])
        return self.fresh(self.tracer.dots(self.raw, columns.raw, (prod(batch), m, n, k)), (*batch, m, n))

    def __neg__(self) -> Reals:
        return self.step("neg")

    def __add__(self, other: Operand) -> Reals:
        return self.step("add", other)

    def __sub__(self, other: Operand) -> Reals:
        return self.step("sub", other)

    def __mul__(self, other: Operand) -> Reals:
        return self if other == 1 else self.step("mul", other)

    def __truediv__(self, other: Operand) -> Reals:
        return self if other == 1 else self.step("div", other)

    def __rsub__(self, other: float) -> Reals:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Reals:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    # Truth values are 0 and 1.
    def __lt__(self, other: Operand) -> Reals:
        return self.step("less", other)

    def __gt__(self, other: Operand) -> Reals:
        return self.like(other) < self

    def __invert__(self) -> Reals:
        return self.step("same", 0)

    def __and__(self, other: Reals) -> Reals:
        return self.step("min", other) > 0.5

    def __or__(self, other: Reals) -> Reals:
        return ~(~self & ~other)

    def select(self, then: Operand, otherwise: Operand) -> Reals:
        return self.step("select", then, otherwise)


Operand = Reals | float
