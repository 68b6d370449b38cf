"""Steps that only move elements, or add them up where indices say.

PyTorch itself works out where each element goes: the step is run once more, on tensors that hold their elements'
numbers in place of their values.
"""

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

MOVES = frozenset(
    """
    clone cat stack index _unsafe_index index_select gather embedding take masked_select flip roll repeat tril triu
    constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d slice_scatter select_scatter diagonal_scatter as_strided_scatter slice_backward select_backward
    diagonal_backward diag_embed scatter index_copy index_fill index_put _index_put_impl _unsafe_index_put
    masked_scatter im2col pixel_shuffle pixel_unshuffle upsample_nearest1d upsample_nearest2d upsample_nearest3d
    """.split()  # noqa: SIM905
)
# The arguments that say where elements go. Every other tensor, and a number named `value`, is what is moved.
PLACES = frozenset({"index", "indices", "mask"})


def numbered(shape: Any, start: int, device: Any) -> Any:
    """In `f64`, since not every step takes integers."""
    return torch.arange(start, start + torch.Size(shape).numel(), dtype=torch.float64, device=device).view(shape)


def follow(step: Any, named: dict[str, Any], device: Any) -> tuple[list[Any], Any]:
    """What a move takes its elements from, and for each element of its result a number counted through those."""
    sources: list[Any] = [0.0]  # Padding and `tril` make zeros.
    count = 1

    def number(source: Any) -> Any:
        nonlocal count
        sources.append(source)
        start, count = count, count + (source.numel() if torch.is_tensor(source) else 1)
        return numbered(source.shape, start, device) if torch.is_tensor(source) else start

    def replaced(name: str, argument: Any) -> Any:
        if name in PLACES:
            return argument
        if isinstance(argument, (list, tuple)) and any(map(torch.is_tensor, argument)):
            return [number(each) for each in argument]
        return number(argument) if torch.is_tensor(argument) or name == "value" else argument

    return sources, step(*[replaced(name, argument) for name, argument in named.items()])


def adding(name: str, named: dict[str, Any]) -> Callable[[Any], tuple[Any, Any]] | None:
    """For a step that adds terms to its first argument: from that argument's numbers, the places and their terms."""
    dim, index, how = named.get("dim"), named.get("index", ()), named.get("reduce")
    if name == "scatter_add" or (how in ("sum", "add") and named.get("include_self", True) and "src" in named):
        return lambda numbers: (numbers.gather(dim, index), named["src"][tuple(map(slice, index.shape))])
    if name == "index_add" and named.get("alpha", 1) == 1:
        return lambda numbers: (numbers.index_select(dim, index), named["source"])
    if named.get("accumulate") and "indices" in named:
        return lambda numbers: (aten.index(numbers, named["indices"]), named["values"])
    return None
