"""Functions that PyTorch gives to fused kernels, written out in steps that have rules and gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .windows import WINDOWED, wide


class Weighted(torch.autograd.Function):  # type: ignore[misc]
    """The values, weighted by the softmax of the scores. Each factor of a product is first rounded to `dtype`."""

    @staticmethod
    def forward(context: Any, scores: Any, value: Any, dtype: Any) -> Any:
        weights = torch.ops.aten._safe_softmax(scores, -1)
        output = (wide(weights.to(dtype)) @ value).to(dtype)
        context.save_for_backward(weights, value, output)
        return output

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        (weights, value, output), dtype = context.saved_tensors, grad.dtype
        # Flash attention never has a whole row of weights, so it takes their mean gradient from the rounded output.
        mean = (wide(grad) * wide(output)).sum(-1, keepdim=True)
        of_scores = weights * (wide((wide(grad) @ value.mT).to(dtype)) - mean)
        return wide(of_scores.to(dtype)), wide(weights.to(dtype)).mT @ wide(grad), None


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
    # Where the dropout stands does not matter, since the tracer refuses any.
    return functional.dropout(Weighted.apply(scores, value, dtype), dropout_p)


COMPOSITES = {functional.scaled_dot_product_attention: attention, **WINDOWED}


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


def converted(z: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    both = parts(z) if z.is_complex() else (z, torch.zeros_like(z))
    return joined(*(each.to(device, (dtype or z.dtype).to_real()) for each in both))


# The steps with complex results that rotary embeddings are written with.
COMPLEX: dict[str, Callable[..., Any]] = {
    "mul": complex_product,
    "complex": joined,
    "polar": lambda size, angle: joined(size * angle.cos(), size * angle.sin()),
    "clone": lambda z, **_: joined(*parts(z)),
    "_to_copy": converted,
}
