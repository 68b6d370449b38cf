"""Where a call's tensors lie in memory: their strides, and the storages that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._tensors import Raw, dtype_name, from_raw, is_torch, library, packed_bytes, to_raw
from ._worker.memory import Guarded

# For an input that lies in another's storage: its number (`input`), that of the `host`, and how many elements past the
# host's first its own first is (`at`).
Share = dict[str, int]


def reaches(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How many elements a tensor spans below its first, and from there on."""
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True) if length]
    return -sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps) + 1


def strided(tensor: Any, strides: Sequence[int], offset: int = 0, into: Any = None) -> Any:
    """A copy of `tensor` with these strides, whose lowest address is `offset` elements past a multiple of 64 bytes.

    With `into`, a flat tensor of the same dtype, the copy is a view of that, and starts `offset` elements into it.
    """
    arrays = library("torch", str(tensor.device)) if is_torch(tensor) else library("numpy")
    (below, above), size = reaches(tensor.shape, strides), tensor.itemsize
    places = offset + below + np.tensordot(np.array(strides, int), np.indices(tensor.shape), 1).ravel()
    if into is None:
        memory = Guarded((offset + below + above) * size, "before")
        memory.bytes.reshape(-1, size)[places] = np.frombuffer(packed_bytes(tensor), "uint8").reshape(-1, size)
        into = arrays.upload(memory)
    else:
        into[places] = tensor.reshape(-1)
        into = into.view(arrays.dtype("u8"))
    slot = {"dtype": dtype_name(tensor.dtype), "shape": tensor.shape, "strides": strides}
    return arrays.view(into, slot | {"first": (offset + below) * size})


def storages(inputs: list[Raw], shares: list[Share]) -> list[tuple[int, dict[int, int]]]:
    """For each shared storage, its length and the offset of each input in it."""
    found = []
    for host in sorted({share["host"] for share in shares}):
        firsts = {host: 0} | {share["input"]: share["at"] for share in shares if share["host"] == host}
        spans = {n: reaches(*inputs[n][1:3]) for n in firsts}
        lowest = min(first - spans[n][0] for n, first in firsts.items())
        # The host keeps its alignment.
        lowest -= (inputs[host][3] + spans[host][0] + lowest) % (64 // library("numpy").dtype(inputs[host][0]).itemsize)
        length = max(first + spans[n][1] for n, first in firsts.items()) - lowest
        found.append((length, {n: first - spans[n][0] - lowest for n, first in firsts.items()}))
    return found


def placed(inputs: list[Raw], shares: list[Share], arrays: str) -> tuple[Any, ...]:
    """The inputs of a call as its kernel had them, but on the CPU."""
    tensors = [from_raw(raw, arrays) for raw in inputs]
    apart = [
        tensor if list(to_raw(tensor)[2]) == list(raw[2]) and not raw[3] else strided(tensor, raw[2], raw[3])
        for tensor, raw in zip(tensors, inputs)
    ]
    for length, offsets in storages(inputs, shares):
        host = min(offsets)
        memory = from_raw((inputs[host][0], [length], [1], 0, bytes(length * tensors[host].itemsize)), arrays)
        for n, offset in offsets.items():
            apart[n] = strided(tensors[n], inputs[n][2], offset, memory)
    return tuple(apart)


def storage_and_address(tensor: Any) -> tuple[int, int]:
    if is_torch(tensor):
        return tensor.untyped_storage().data_ptr(), tensor.data_ptr()
    return id(tensor if tensor.base is None else tensor.base), tensor.ctypes.data


def shares_of(tensors: list[Any], raws: list[Raw]) -> list[Share]:
    """Which of a user's tensors lie close together in one storage."""
    hosts: dict[tuple[int, str], int] = {}
    shares = []
    for n, (tensor, raw) in enumerate(zip(tensors, raws)):
        storage, address = storage_and_address(tensor)
        host = hosts.setdefault((storage, raw[0]), n) if raw[4] else n
        at, rest = divmod(address - storage_and_address(tensors[host])[1], tensor.itemsize)
        if host != n and not rest and abs(at) <= 2 * sum(reaches(*raw[1:3]) + reaches(*raws[host][1:3])):
            shares.append({"input": n, "host": host, "at": at})
    return shares
