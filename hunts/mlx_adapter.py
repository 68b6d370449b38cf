"""MLX under opdiff: `opdiff fuzz --backend py:hunts/mlx_adapter.py --dtype f32`. On Linux it runs on the CPU."""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from numpy.typing import NDArray

VERSION = f"MLX {mx.__version__}"
DTYPES = ["f32"]
ALLOW = ["nan-payload"]

Kernel = Callable[..., Any]
# MLX compiles its activations with the system's C++ compiler, once for each layout.
mx.disable_compile()


def strided(x: NDArray[Any]) -> Any:
    """An array with the strides of x. MLX makes views with negative ones by slicing."""
    if x.dtype not in (np.float32, np.int64) or x.size == 0:
        raise NotImplementedError("this adapter takes f32 tensors that have elements")
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in x.strides)
    forward = x[(*flips, ...)]
    strides = [stride // x.itemsize for stride in forward.strides]
    span = 1 + sum((length - 1) * stride for length, stride in zip(x.shape, strides))
    # A known fault, which would crash later calls that are innocent.
    axes = sorted((stride, length) for length, stride in zip(x.shape, strides) if length > 1 and stride)
    if any(stride < inner * length for (inner, length), (stride, _) in pairwise(axes)):
        raise NotImplementedError("MLX corrupts its heap when it reduces a view that overlaps itself")
    memory = np.lib.stride_tricks.as_strided(forward, [span], [x.itemsize])
    return mx.as_strided(mx.array(memory), x.shape, strides)[(*flips, ...)]


def kernel(function: Kernel, *attributes: str) -> Kernel:
    """`function` gets the inputs, and then these attributes."""

    def run(*inputs: NDArray[Any], **attrs: Any) -> Any:
        try:
            y = np.array(function(*map(strided, inputs), *(attrs[name] for name in attributes)))
        except OverflowError as error:  # MLX says that its lengths have 32 bits.
            raise NotImplementedError(str(error)) from None
        return y.astype(np.int64) if y.dtype == np.uint32 else y

    return run


def each_axis(x: Any, values: list[int], default: Any = ()) -> list[int]:
    return values * (x.ndim - 2) if len(values) == 1 else values or list(default)


def convolve(x: Any, weight: Any, *rest: Any) -> Any:
    *bias, stride, padding, dilation, groups = rest
    if groups > 1 and x.ndim == 5:
        raise NotImplementedError("MLX has no groups in 3D")
    if prod(x.shape[:2]) * prod(length + 2 * pad for length, pad in zip(x.shape[2:], each_axis(x, padding))) >= 1 << 27:
        raise NotImplementedError("MLX makes the whole padded input, and crashes if that is too large")
    window = (each_axis(x, values) for values in (stride, padding, dilation))
    y = mx.conv_general(mx.moveaxis(x, 1, -1), mx.moveaxis(weight, 1, -1), *window, groups=groups)
    return mx.moveaxis(sum(bias, y), -1, 1)


def pool(x: Any, kind: str, size: list[int], stride: list[int], before: list[int], *rest: Any) -> Any:
    after, ceil_mode, exclude_padding = rest
    if kind == "l2" or each_axis(x, before) != each_axis(x, after) or ceil_mode or (exclude_padding and any(before)):
        raise NotImplementedError("MLX pads both sides alike and counts the padding, and has no ceil mode")
    size = each_axis(x, size, x.shape[2:])
    layer = getattr(nn, f"{kind.title()}Pool{x.ndim - 2}d")(size, each_axis(x, stride, size), each_axis(x, before))
    return mx.moveaxis(layer(mx.moveaxis(x, 1, -1)), -1, 1)


def attend(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    *mask, scale, causal = rest
    if causal and q.shape[2] != k.shape[2]:
        raise NotImplementedError("MLX's causal mask ends at the last key, and PyTorch's starts at the first")
    given = "causal" if causal else mask[0] if mask else None
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale or q.shape[3] ** -0.5, mask=given)


def pad(x: Any, padding: list[int], value: float) -> Any:
    if min(padding) < 0:
        raise NotImplementedError("MLX does not crop")
    pairs = list(zip(padding[::2], padding[1::2]))[::-1]
    return mx.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, constant_values=value)


def pick(x: Any, index: Any, axis: int) -> Any:
    corner = tuple(slice(None if n == axis % x.ndim else length) for n, length in enumerate(index.shape))
    return mx.take_along_axis(x[corner], index, axis)


relu, sigmoid, tanh, silu = map(kernel, (nn.relu, mx.sigmoid, mx.tanh, nn.silu))
gelu = kernel(lambda x, approximate: nn.gelu_approx(x) if approximate == "tanh" else nn.gelu(x), "approximate")
exp, log, sqrt, rsqrt, matmul = map(kernel, (mx.exp, mx.log, mx.sqrt, mx.rsqrt, mx.matmul))
add, subtract, multiply, divide = map(kernel, (mx.add, mx.subtract, mx.multiply, mx.divide))
maximum, minimum, less, equal = map(kernel, (mx.maximum, mx.minimum, mx.less, mx.equal))
softmax, log_softmax, cumsum, gather = (kernel(f, "axis") for f in (mx.softmax, nn.log_softmax, mx.cumsum, pick))
layer_norm, rms_norm = (kernel(f, "eps") for f in (mx.fast.layer_norm, mx.fast.rms_norm))
reduce_sum, reduce_mean = (kernel(f, "axes", "keep_dims") for f in (mx.sum, mx.mean))
reduce_max, reduce_min = (kernel(f, "axes", "keep_dims") for f in (mx.max, mx.min))
argmax = kernel(mx.argmax, "axis", "keep_dims")
constant_pad = kernel(pad, "padding", "value")
attention = kernel(attend, "scale", "causal")
conv1d = conv2d = conv3d = kernel(convolve, "stride", "padding", "dilation", "groups")
pool1d = pool2d = kernel(pool, "kind", "kernel", "stride", "pad_before", "pad_after", "ceil_mode", "exclude_padding")
