"""Convolution and pooling, written out as gathering each window's taps. The parameters are PyTorch's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

Lengths = int | Sequence[int]


def wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def each(rank: int, given: Any) -> list[Any]:
    return (list(given) if isinstance(given, Sequence) else [given]) * rank


def sliding(length: int, size: int, stride: int, before: int, after: int, dilation: int, ceil_mode: bool) -> Any:
    """The positions of each window's taps along one axis. Some may lie outside it."""
    room = length + before + after - dilation * (size - 1) - 1
    starts = torch.arange(-before, room - before + (stride if ceil_mode else 1), stride)
    return (starts[starts < length] if ceil_mode else starts)[:, None] + dilation * torch.arange(size)


def adaptive(length: int, count: int | None) -> Any:
    numbers = torch.arange(count or length)[:, None]
    starts, ends = numbers * length // len(numbers), ((numbers + 1) * length - 1) // len(numbers) + 1
    positions = starts + torch.arange(int((ends - starts).max()))
    return positions.where(positions < ends, -1)


def places(positions: list[Any], lengths: Sequence[int]) -> tuple[Any, Any]:
    """For [*windows, taps]: each tap's number among the elements, and whether it is one of them."""
    numbers, inside, rank = torch.tensor(0), torch.tensor(True), len(positions)
    for axis, (own, length) in enumerate(zip(positions, lengths)):
        own = own.view([own.shape[n // rank] if n % rank == axis else 1 for n in range(2 * rank)])
        numbers, inside = numbers * length + own, inside & (own >= 0) & (own < length)
    return (numbers * inside).flatten(rank), inside.flatten(rank)


def taps(x: Any, positions: list[Any], fill: float) -> Any:
    numbers, inside = (own.to(x.device) for own in places(positions, x.shape[-len(positions) :]))
    return wide(x).flatten(-len(positions))[..., numbers].where(inside, fill)


def convolution(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Lengths = 1,
    padding: Any = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Any:
    if input.ndim < weight.ndim:
        return convolution(input[None], weight, bias, stride, padding, dilation, groups)[0]
    rank, positions = weight.ndim - 2, []
    paddings = each(rank, [padding] if isinstance(padding, str) else padding)
    for length, size, step, pad, gap in zip(
        input.shape[2:], weight.shape[2:], each(rank, stride), paddings, each(rank, dilation)
    ):
        both = gap * (size - 1) if pad == "same" else 0 if pad == "valid" else 2 * pad
        positions.append(sliding(length, size, step, both // 2, both - both // 2, gap, ceil_mode=False))
    grouped = taps(input, positions, 0).unflatten(1, (groups, -1)), wide(weight).flatten(2).unflatten(0, (groups, -1))
    sums = torch.einsum("ngc...t,goct->ngo...", *grouped).flatten(1, 2)
    return (sums if bias is None else sums + bias.view(-1, *[1] * rank)).to(input.dtype)


def pooling(x: Any, rank: int, size: Lengths, stride: Any, padding: Lengths, dilation: Lengths, ceil_mode: bool) -> Any:
    axes = zip(x.shape[-rank:], *(each(rank, own) for own in (size, stride or size, padding, padding, dilation)))
    return [sliding(*axis, ceil_mode) for axis in axes]  # type: ignore[call-arg]


def maxima(x: Any, positions: list[Any], return_indices: bool) -> Any:
    values, chosen = taps(x, positions, -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min).max(-1)
    if not return_indices:
        return values.to(x.dtype)
    numbers = places(positions, x.shape[-len(positions) :])[0].to(x.device).expand(*chosen.shape, -1)
    return values.to(x.dtype), numbers.gather(-1, chosen[..., None])[..., 0]


def max_pool(
    rank: int,
    input: Any,
    kernel_size: Lengths,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return maxima(input, pooling(input, rank, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def adaptive_max_pool(rank: int, input: Any, output_size: Any, return_indices: bool = False) -> Any:
    return maxima(input, list(map(adaptive, input.shape[-rank:], each(rank, output_size))), return_indices)


def means(x: Any, positions: list[Any], counts: Any) -> Any:
    return (taps(x, positions, 0).sum(-1) / torch.as_tensor(counts, device=x.device)).to(x.dtype)


def avg_pool(
    rank: int,
    input: Any,
    kernel_size: Lengths,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    positions = pooling(input, rank, kernel_size, stride, padding, 1, ceil_mode)
    counted = each(rank, padding if count_include_pad else 0)
    lengths = [length + 2 * pad for length, pad in zip(input.shape[-rank:], counted)]
    counts = places([own + pad for own, pad in zip(positions, counted)], lengths)[1].sum(-1)
    return means(input, positions, divisor_override or counts)


def adaptive_avg_pool(rank: int, input: Any, output_size: Any) -> Any:
    positions = list(map(adaptive, input.shape[-rank:], each(rank, output_size)))
    return means(input, positions, places(positions, input.shape[-rank:])[1].sum(-1))


def with_indices(pool: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return pool(*arguments, **keywords | {"return_indices": True})


WINDOWED: dict[Any, Callable[..., Any]] = {}
for rank in (1, 2, 3):
    WINDOWED[getattr(functional, f"conv{rank}d")] = convolution
    for pool in (max_pool, adaptive_max_pool, avg_pool, adaptive_avg_pool):
        WINDOWED[getattr(functional, f"{pool.__name__}{rank}d")] = partial(pool, rank)
    for pool in (max_pool, adaptive_max_pool):
        WINDOWED[getattr(functional, f"{pool.__name__}{rank}d_with_indices")] = partial(with_indices, pool, rank)
