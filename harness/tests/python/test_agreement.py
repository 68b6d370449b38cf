"""The tracer and the catalogue give like intervals: the `torch` backend's function for each operator is traced."""

import sys
from pathlib import Path

import numpy as np
import opdiff
import pytest
import torch
from opdiff._calls import prepared
from opdiff._options import CallOptions
from opdiff._worker.calls import parameters
from opdiff._worker.files import load

# Of the median width of an operator's intervals.
FACTOR = 1.5


def adapter():
    arguments, sys.argv = sys.argv, ["", "cpu"]
    try:
        return load("torch_adapter", str(Path(__file__).parents[2] / "python/torch_adapter.py"))
    finally:
        sys.argv = arguments


def drawn_calls(op):
    def collect(*inputs, **attrs):
        calls.append(([each.clone() for each in inputs], attrs))
        raise NotImplementedError

    calls = []
    with pytest.raises(opdiff.Mismatch):
        op.check(collect, cases=25, dtypes="f32", values="finite", layout="packed", arrays="torch", max_elements=300)
    return calls


def intervals(reference, inputs, attrs):
    run = prepared(reference, tuple(inputs), dict(attrs), CallOptions)
    return np.concatenate([np.reshape(each, (-1, 3)) for each in run.definition.intervals(run.call)]).T


def attention(q, k, v, mask=0, *, scale=None, causal):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + mask
    scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf) if causal else scores
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) @ v


def rotary_embedding(x, cos, sin, interleaved):
    cos, sin = (each.expand(len(x), -1, -1)[:, None] for each in (cos, sin))
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def along(axis, x, *parameters):
    return (each.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if x.ndim else each[0] for each in parameters)


def quantize(x, scale, zero_point, axis, out_dtype):
    (scale, zero_point), codes = along(axis, x, scale, zero_point), torch.iinfo(ADAPTER.dtype(out_dtype))
    return ((x / scale).round() + zero_point).clamp(codes.min, codes.max).to(ADAPTER.dtype(out_dtype))


def group_norm(x, weight, bias, groups, eps):
    centred = x.reshape(len(x), groups, -1) - x.reshape(len(x), groups, -1).mean(-1, keepdim=True)
    weight, bias = along(1, x, weight, bias)
    return (centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()).view(x.shape) * weight + bias


ADAPTER = adapter()
# Where PyTorch's function is another formula than the catalogue's, or a compiled step, this is the catalogue's.
FUNCTIONS = {name: getattr(ADAPTER, name) for name in dir(opdiff.ops)}
FUNCTIONS |= {each.__name__: each for each in (attention, rotary_embedding, quantize, group_norm)}
# The typed operators, whose functions take `out`, have no `Real`. The tracer finds gradients by itself.
NAMES = [
    name
    for name, function in FUNCTIONS.items()
    if not name.endswith("_backward") and name != "dequantize" and "out" not in [p.name for p in parameters(function)]
]


@pytest.mark.parametrize("name", NAMES)
def test_the_intervals_agree(name):
    op, ratios = getattr(opdiff.ops, name), []
    for inputs, attrs in drawn_calls(op):
        # PyTorch fails on some convolutions with a huge stride, and then on all that follow.
        if not inputs[0].numel() or max(attrs.get("stride") or [0]) >= 2**15:
            continue
        try:
            FUNCTIONS[name](*inputs, **attrs)
        except NotImplementedError:
            continue
        both = np.array([intervals(each, inputs, attrs) for each in (op, FUNCTIONS[name])])
        low, centre, high = both[..., np.isfinite(both).all((0, 1))].swapaxes(0, 1)
        # The ends are rounded to the output's dtype, and the centre is not.
        slack = np.maximum(low - centre, centre - high).clip(0).max(0) + 1e-12 * np.abs(centre[0])
        assert (low - slack <= centre[::-1]).all() and (centre[::-1] <= high + slack).all()
        own, traced = high - low + 2**-23 * np.abs(centre) + 1e-30
        ratios += list(traced / own)
    assert len(ratios) > 10 and 1 / FACTOR <= np.median(ratios) <= FACTOR
