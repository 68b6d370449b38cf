"""What is known of each tensor in a traced call.

The reference runs on ordinary tensors. For a storage that holds computed values, the ledger has their `Reals` in the
same order, so every view of it finds its own. Any other storage is *exact*: its bytes are its values.
"""

import ctypes
from dataclasses import dataclass
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._native import Answer, Storage, Tracer
from .._tensors import dtype_name, is_float, packed_bytes
from .moves import numbered
from .reals import Reals, packed_strides


@dataclass(slots=True)
class Entry:
    storage: Storage
    dtype: Any
    is_exact: bool


class Ledger:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.entries: WeakKeyDictionary[Any, Entry] = WeakKeyDictionary()
        self.unknown = Reals(tracer, tracer.unknown(), (), ())
        # Set when the reference branches or indexes on something that rounding could decide.
        self.is_undecided = False

    def is_exact(self, tensor: Any) -> bool:
        entry = self.entries.get(tensor.untyped_storage())
        return entry is None or entry.is_exact

    def forget(self, tensor: Any) -> None:
        """Makes the tensor's whole storage exact, with the bytes that it has now."""
        self.entries.pop(tensor.untyped_storage(), None)

    def _stored(self, tensor: Any) -> Storage:
        memory = tensor.untyped_storage() if tensor.is_cpu else tensor.untyped_storage().cpu()
        return self.tracer.stored(dtype_name(tensor.dtype), ctypes.string_at(memory.data_ptr(), memory.nbytes()))

    def _view(self, storage: Storage, tensor: Any) -> Reals:
        return Reals(self.tracer, storage, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def read(self, source: Any, moved_to: Any = None) -> Reals:
        """The values of a tensor or a number: as operands, or to be moved to a tensor of that dtype."""
        if not torch.is_tensor(source):
            return self.unknown.like(source)
        # The rounding to an 8-bit float waits, since for an output it is applied to the ends of the interval.
        is_due = is_byte_float(source.dtype) and source.dtype != moved_to and not self.is_exact(source)
        return self._values(source).step(dtype_name(source.dtype)) if is_due else self._values(source)

    def _values(self, source: Any) -> Reals:
        memory, dtype = source.untyped_storage(), source.dtype
        if dtype.is_complex:
            raise NotImplementedError("complex numbers can only be made, multiplied and viewed as real ones")
        entry = self.entries.get(memory)
        if entry is None or (entry.is_exact and entry.dtype != dtype):
            entry = self.entries[memory] = Entry(self._stored(source), dtype, is_exact=True)
        if entry.dtype != dtype:
            raise NotImplementedError(f"it reads the bits of computed {entry.dtype} values as {dtype}")
        reals = self._view(entry.storage, source)
        reals.is_whole = source.is_contiguous() and source.nbytes == memory.nbytes()
        return reals

    def write(self, tensor: Any, values: Reals) -> None:
        """Gives the tensor's elements these values, in row-major order or by broadcasting."""
        shape = tuple(tensor.shape)
        if not prod(shape):
            return
        if values.shape != shape:
            values = values.reshape(*shape) if prod(values.shape) == prod(shape) else values.expand(shape)
        if not fills_storage(tensor):
            values = self._among_others(tensor, values)
        elif not tensor.is_contiguous():
            values = values.permute(sorted(range(len(shape)), key=lambda axis: -tensor.stride(axis)))
        self.entries[tensor.untyped_storage()] = Entry(values.packed, tensor.dtype, is_exact=False)

    def _among_others(self, tensor: Any, values: Reals) -> Reals:
        """The whole storage of `tensor`, once that part of it has these values."""
        count = tensor.untyped_storage().nbytes() // tensor.itemsize
        table = numbered([count], 0, "cpu")
        table.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(
            numbered(tensor.shape, count, "cpu")
        )
        return self.gather([self._values(tensor.as_strided([count], [1], 0)), values], table)

    def gather(self, sources: list[Reals], table: Any) -> Reals:
        storage = self.tracer.gather([source.raw for source in sources], packed_bytes(table.long()))
        return self.unknown.fresh(storage, tuple(table.shape))

    def is_certain(self, tensor: Any) -> bool:
        """Whether every lawful kernel would compute just what the tensor holds."""
        if self.is_exact(tensor):
            return True
        return self.tracer.is_certainly(self.read(tensor).raw, self._view(self._stored(tensor), tensor).raw)

    def rely_on(self, tensor: Any) -> None:
        """The call goes on from the values that the tensor happens to hold."""
        self.is_undecided = self.is_undecided or not self.is_certain(tensor)

    def answer(self, output: Any, first_input: Reals, incoming: Reals | None) -> Answer:
        """If the output is a gradient, `incoming` is the first that it was worked out from."""
        dtype = dtype_name(output.dtype)
        if self.is_exact(output) and not is_float(dtype) and not self.is_undecided:
            return self.tracer.exactly(dtype, output.shape, packed_bytes(output))
        values = self.unknown.expand(tuple(output.shape)) if self.is_undecided else self._values(output)
        return self.tracer.answer(values.raw, dtype, first_input.raw, incoming.raw if incoming else None)


def is_byte_float(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


def fills_storage(tensor: Any) -> bool:
    """Whether each element of the storage is just one element of the tensor."""
    if tensor.nbytes != tensor.untyped_storage().nbytes():
        return False
    if tensor.is_contiguous():
        return True
    axes = sorted(
        ((stride, length) for length, stride in zip(tensor.shape, tensor.stride()) if length > 1), reverse=True
    )
    return tuple(stride for stride, _ in axes) == packed_strides(tuple(length for _, length in axes))
