"""Functions that PyTorch gives to fused kernels, written out in steps that have rules and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

Lengths = int | Sequence[int]


def wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As flash attention computes it: scores in `f32`, and weights that are rounded to the call's dtype."""
    dtype, (query, key, value) = query.dtype, map(wide, (query, key, value))
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores.where(attn_mask, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    weights = functional.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout_p)
    return (wide(weights.to(dtype)) @ value).to(dtype)


def windows(x: Any, rank: int, size: Lengths, stride: Lengths, padding: Lengths, dilation: Lengths, fill: float) -> Any:
    """[..., *places] becomes [..., *places of the windows, taps]."""
    size, stride, padding, dilation = (
        ([each] if isinstance(each, int) else list(each)) * rank for each in (size, stride, padding, dilation)
    )
    x = functional.pad(x, [each for each in padding[:rank][::-1] for _ in range(2)], value=fill)
    for axis in range(rank):
        x = x.unfold(-rank, dilation[axis] * (size[axis] - 1) + 1, stride[axis])[..., :: dilation[axis]]
    return x.flatten(-rank)


def convolution(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Lengths = 1,
    padding: Any = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Any:
    rank = weight.ndim - 2
    if isinstance(padding, str) or input.ndim != weight.ndim:
        return NotImplemented
    taps = windows(wide(input), rank, weight.shape[2:], stride, padding, dilation, 0.0).unflatten(1, (groups, -1))
    sums = torch.einsum("ngc...t,goct->ngo...", taps, wide(weight).flatten(2).unflatten(0, (groups, -1))).flatten(1, 2)
    return (sums if bias is None else sums + bias.view(-1, *[1] * rank)).to(input.dtype)


def max_pool(rank: int) -> Any:
    def pool(
        input: Any,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if ceil_mode or return_indices:
            return NotImplemented
        return (
            windows(wide(input), rank, kernel_size, stride or kernel_size, padding, dilation, -torch.inf)
            .max(-1)[0]
            .to(input.dtype)
        )

    return pool


def average_pool(rank: int) -> Any:
    def pool(
        input: Any,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if ceil_mode:
            return NotImplemented
        taps, inside = (
            windows(each, rank, kernel_size, stride or kernel_size, padding, 1, 0)
            for each in (wide(input), torch.ones_like(input, dtype=torch.int32))
        )
        divisor = divisor_override or (taps.shape[-1] if count_include_pad else inside.sum(-1))
        return (taps.sum(-1) / divisor).to(input.dtype)

    return pool


# One that gives `NotImplemented` leaves the call to PyTorch's own function.
COMPOSITES = {
    functional.scaled_dot_product_attention: attention,
    **{getattr(functional, f"conv{rank}d"): convolution for rank in (1, 2, 3)},
    **{getattr(functional, f"max_pool{rank}d"): max_pool(rank) for rank in (1, 2, 3)},
    **{getattr(functional, f"avg_pool{rank}d"): average_pool(rank) for rank in (1, 2, 3)},
}


def parts(z: Any) -> tuple[Any, Any]:
    if not (torch.is_tensor(z) and z.is_complex()):
        return (z, 0) if torch.is_tensor(z) else (z.real, z.imag)
    real, imaginary = torch.view_as_real(z.conj() if z.is_conj() else z).unbind(-1)
    return real, -imaginary if z.is_conj() else imaginary


def joined(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def complex_product(z: Any, w: Any) -> Any:
    (a, b), (c, d) = parts(z), parts(w)
    return joined(a * c - b * d, a * d + b * c)


# The steps with complex results that rotary embeddings are written with.
COMPLEX: dict[str, Callable[..., Any]] = {
    "mul": complex_product,
    "complex": joined,
    "polar": lambda size, angle: joined(size * angle.cos(), size * angle.sin()),
    "clone": lambda z, **_: joined(*parts(z)),
}
