"""PyTorch as a backend. Inputs go in with their own strides, channels-last included."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TENSORS = f"torch:{sys.argv[1]}"
VERSION = f"PyTorch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
POOLS = ("max_pool{}d_with_argmax", "adaptive_max_pool{}d", "avg_pool{}d", "adaptive_avg_pool{}d")
POOL_GRADIENTS = [f"{name.format(axes)}_backward" for name in POOLS for axes in (1, 2, 3)]
ADDING_GRADIENTS = (*POOL_GRADIENTS, "reflection_pad_backward", "replication_pad_backward")
CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
ALLOW = {
    "adaptive_max_pool3d": ["nan-payload"],
    "max_pool3d_with_argmax": ["nan-payload"],
    "pool3d": ["narrow-accumulator", "nan-payload"],
    "replication_pad": ["nan-payload"],
    "reduce_prod": ["narrow-accumulator", "nan-payload"],  # torch.prod multiplies 16-bit floats in 16 bits.
    # The bf16 dot products of x86 read subnormals as zero.
    **{op: ["flush-subnormals"] for op in ("matmul", "attention", *CONVOLUTIONS)},
    "top_k": ["ties"],
    # These gradients are added up in their own dtype.
    **{op: ["narrow-accumulator"] for op in ADDING_GRADIENTS},
}
ALLOW_ON_CUDA = {
    # cuDNN's default.
    "tf32": CONVOLUTIONS,
    "truncating": ("matmul", "attention", *CONVOLUTIONS),
    # These keep partial sums in 16 bits. For a convolution, that is the sum to which the bias is added.
    "narrow-accumulator": ("matmul", "cumsum", "scatter_add", *CONVOLUTIONS),
    # These use atomic additions, which flush in f32.
    "flush-subnormals": ("scatter_add", *ADDING_GRADIENTS),
}
if sys.argv[1].startswith("cuda"):
    for allowance, ops in ALLOW_ON_CUDA.items():
        ALLOW |= {op: [*ALLOW.get(op, []), allowance] for op in ops}
DTYPE_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16", "i8": "int8", "u8": "uint8"}
DTYPE_NAMES |= {"i32": "int32", "i64": "int64", "f8e5m2": "float8_e5m2", "f8e4m3fn": "float8_e4m3fn"}
COPIES_OUTPUTS = True  # For most calls PyTorch allocates its own, so its stray writes cannot be seen.
OPDIFF_CONVERTED = set[str]()

torch.set_num_threads(int(os.environ.get("OPDIFF_THREADS", "1")))
warnings.simplefilter("ignore")


def offered(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls PyTorch, which raises RuntimeError both for a refusal and for a call it has no kernel for."""
    try:
        return call(*arguments, **keywords)
    except (RuntimeError, IndexError) as error:
        limits = ("not implemented for", "cannot be converted to type int without overflow", "integer out of range")
        if any(limit in str(error) for limit in limits) or isinstance(error, NotImplementedError):
            raise NotImplementedError(str(error)) from None
        raise ValueError(str(error)) from None


def into(outputs: list[Tensor], call: Callable[..., Any], x: Tensor, *arguments: Any) -> None:
    """Lets PyTorch write in place where all tensors share one of its memory formats, and copies otherwise."""
    layouts = [torch.contiguous_format] + [torch.channels_last_3d] * (x.ndim == 5)
    is_usual = any(all(each.is_contiguous(memory_format=layout) for each in (x, *outputs)) for layout in layouts)
    if is_usual and x.numel() and all(indices.dtype == torch.int64 for indices in outputs[1:]):
        given = [output.detach() for output in outputs]
        offered(call, x, *arguments, out=given[0] if len(given) == 1 else tuple(given))
        # PyTorch may give an `out` tensor other strides, and its values then lie by those.
        for output, result in zip(outputs, given):
            if (output.shape, output.stride()) != (result.shape, result.stride()):
                put(output, result.clone())
        return
    results = offered(call, x, *arguments)
    for output, result in zip(outputs, results if isinstance(results, tuple) else [results]):
        put(output, result)


def put(output: Tensor, result: Tensor) -> None:
    if output.shape != result.shape:
        raise TypeError(f"gave shape {list(result.shape)}, not {list(output.shape)}")
    if output.dtype != result.dtype:
        OPDIFF_CONVERTED.add("a cast")
    if any(length > 1 and own != other for length, own, other in zip(output.shape, output.stride(), result.stride())):
        OPDIFF_CONVERTED.add("a reorder")
    output.copy_(result)


def channels_first(x: Tensor, format: str) -> Tensor:
    if format == "NDHWC":
        return offered(x.movedim, -1, -4)
    return x


def require_channels(x: Tensor) -> None:
    if x.ndim == 4 and x.shape[0] == 0:
        raise NotImplementedError("PyTorch takes an empty batch, but not empty channels")


def each_axis(axes: int, values: list[int], default: Any = ()) -> list[int]:
    return values * axes if len(values) == 1 else values or list(default)


def adaptive_max_pool3d(x: Tensor, output_size: list[int], format: str, out: tuple[Tensor, ...], **_: Any) -> None:
    x, *outputs = (channels_first(each, format) for each in (x, *out))
    into(outputs, torch._C._nn.adaptive_max_pool3d, x, each_axis(3, output_size, x.shape[-3:]))


def max_pool3d_with_argmax(
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    format: str,
    out: tuple[Tensor, ...],
    **_: Any,
) -> None:
    x, *outputs = (channels_first(each, format) for each in (x, *out))
    require_channels(x)
    into(outputs, torch._C._nn.max_pool3d_with_indices, x, kernel, stride, padding, dilation, ceil_mode)


def pool3d(x: Tensor, format: str, out: Tensor, **attrs: Any) -> None:
    x, out = channels_first(x, format), channels_first(out, format)
    require_channels(x)
    if attrs["kind"] == "l2":
        raise NotImplementedError("lp_pool3d takes the root of the sum, and has no padding")
    if attrs["kind"] == "avg" and x.is_floating_point():
        return into([out], torch._C._nn.avg_pool3d, x, *pool_window(x, 3, attrs), not attrs["exclude_padding"])
    put(out, pool(x, 3, **attrs) if x.ndim == 5 or attrs["kind"] == "max" else pool(x[None], 3, **attrs)[0])


def pool_window(x: Tensor, axes: int, attrs: dict[str, Any]) -> tuple[Any, ...]:
    kernel = each_axis(axes, attrs["kernel"], x.shape[-axes:])
    padding = each_axis(axes, attrs["pad_before"])
    if padding != each_axis(axes, attrs["pad_after"]) or any(pad > k // 2 for pad, k in zip(padding, kernel)):
        raise NotImplementedError("PyTorch pads both sides alike, by at most half the kernel")
    is_small = any(length < k for length, k in zip(x.shape[-axes:], kernel))
    if is_small and axes == 3 and attrs["kind"] == "avg" and x.is_floating_point():
        raise NotImplementedError("avg_pool3d takes no input smaller than its kernel, padded or not")
    return kernel, each_axis(axes, attrs["stride"], kernel), padding, attrs["ceil_mode"]


def pool(x: Tensor, axes: int | None = None, **attrs: Any) -> Any:
    axes = axes or x.ndim - 2
    *window, ceil_mode = pool_window(x, axes, attrs)
    quant = attrs.get("input_quant") or {"scale": 1, "zero_point": 0}
    if attrs.get("output_quant") not in (None, quant):
        raise NotImplementedError("PyTorch's pooling does not requantize")
    if attrs["kind"] == "max":
        return offered(getattr(F, f"max_pool{axes}d"), x, *window, 1, ceil_mode)

    def mean(x: Tensor) -> Any:
        return offered(getattr(F, f"avg_pool{axes}d"), x, *window, ceil_mode, not attrs["exclude_padding"])

    if not x.is_floating_point():
        return mean(torch._make_per_tensor_quantized_tensor(x, quant["scale"], quant["zero_point"])).int_repr()
    if attrs["kind"] == "avg":
        return mean(x)
    if x.element_size() < 4:
        OPDIFF_CONVERTED.add("a cast")
    # As lp_pool2d does, but with the root of the mean.
    return mean(x.to(torch.promote_types(x.dtype, torch.float32)).square()).sqrt().to(x.dtype)


def replication_pad(x: Tensor, padding: list[int], out: Tensor, **_: Any) -> None:
    axes = len(padding) // 2
    if axes not in (1, 2, 3) or x.ndim - axes not in (1, 2):
        raise NotImplementedError("PyTorch pads 1 to 3 axes, after 1 or 2 others")
    if 0 in out.shape[-axes - 1 :]:
        raise NotImplementedError("PyTorch takes no empty axis here but the batch")
    into([out], getattr(torch._C._nn, f"replication_pad{axes}d"), x, padding)


def reduce_prod(x: Tensor, axes: list[int] | None, out: Tensor, **_: Any) -> None:
    if axes == []:
        raise NotImplementedError("torch.prod needs an axis")
    # torch.prod takes one axis, so several are moved to the end and joined.
    axes = list(range(max(x.ndim, 1))) if axes is None else axes
    if len(axes) > 1:
        x, axes = offered(x.movedim, axes, list(range(-len(axes), 0))).flatten(-len(axes)), [-1]
    out.copy_(offered(torch.prod, x, axes[0], dtype=x.dtype).view(out.shape))


def less_equal(a: Tensor, b: Tensor, out: Tensor, **_: Any) -> None:
    offered(torch.le, a, b, out=out)


def softmax(x: Tensor, axis: int, **_: Any) -> Any:
    return offered(torch.softmax, x, axis)


def log_softmax(x: Tensor, axis: int, **_: Any) -> Any:
    return offered(torch.log_softmax, x, axis)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, **_: Any) -> Any:
    return offered(F.layer_norm, x, x.shape[-1:], weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor, eps: float, **_: Any) -> Any:
    return offered(F.rms_norm, x, x.shape[-1:], weight, eps)


def matmul(a: Tensor, b: Tensor, **_: Any) -> Any:
    return offered(torch.matmul, a, b)


def cumsum(x: Tensor, axis: int, **_: Any) -> Any:
    return offered(torch.cumsum, x, axis)


def gather(x: Tensor, index: Tensor, axis: int, **_: Any) -> Any:
    return offered(torch.gather, x, axis, index)


def dtype(name: str | None) -> Any:
    return name and getattr(torch, DTYPE_NAMES[name])


def plain(function: Callable[..., Any], *attributes: str) -> Callable[..., Any]:
    """The kernel of an operator that is one of PyTorch's functions, with these attributes under their own names."""
    return lambda *inputs, **attrs: offered(function, *inputs, **{name: attrs[name] for name in attributes})


def gradient(forward: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
    def backward(grad: Tensor, x: Tensor, **attrs: Any) -> Any:
        x = x.detach().requires_grad_()
        return offered(torch.autograd.grad, forward(x, **attrs, **fixed), x, grad)[0]

    return backward


relu, sigmoid, tanh, silu = map(plain, (torch.relu, torch.sigmoid, torch.tanh, F.silu))
gelu = plain(F.gelu, "approximate")
swiglu = plain(lambda gate, up: F.silu(gate) * up)
geglu = plain(lambda gate, up, approximate: F.gelu(gate, approximate=approximate) * up, "approximate")
exp, log, sqrt, rsqrt = map(plain, (torch.exp, torch.log, torch.sqrt, torch.rsqrt))
add, subtract, multiply, divide = map(plain, (torch.add, torch.sub, torch.mul, torch.div))
maximum, minimum = map(plain, (torch.maximum, torch.minimum))
less, greater, greater_equal, equal, not_equal = map(plain, (torch.lt, torch.gt, torch.ge, torch.eq, torch.ne))
conv1d, conv2d, conv3d = (plain(f, "stride", "padding", "dilation", "groups") for f in (F.conv1d, F.conv2d, F.conv3d))
cross_entropy = plain(F.cross_entropy, "reduction", "label_smoothing")


def scatter_add(x: Tensor, index: Tensor, src: Tensor, axis: int, **_: Any) -> Any:
    return offered(torch.scatter_add, x, axis, index, src)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float, **_: Any) -> Any:
    return offered(torch.group_norm, x, groups, weight, bias, eps)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, **attrs: Any) -> Any:
    keywords = {"is_causal": attrs["causal"], "scale": attrs["scale"], "enable_gqa": q.shape[1] != k.shape[1]}
    return offered(F.scaled_dot_product_attention, q, k, v, mask, **keywords)


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, **_: Any) -> Any:
    cos, sin = (table.expand(len(x), -1, -1) for table in (cos, sin))
    return offered(torch.onnx.ops.rotary_embedding, x, cos, sin, interleaved=interleaved)


def top_k(x: Tensor, k: int, axis: int, largest: bool, **_: Any) -> Any:
    return offered(torch.topk, x, k, axis, largest)


def cast(x: Tensor, out_dtype: str, **_: Any) -> Any:
    return offered(x.to, dtype(out_dtype))


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, out_dtype: str, **_: Any) -> Any:
    codes = torch.qint8 if out_dtype == "i8" else torch.quint8
    if len(scale) == 1:
        return offered(torch.quantize_per_tensor, x.float(), scale.item(), zero_point.item(), codes).int_repr()
    # PyTorch takes a channels-last x only along its first two axes.
    x = x.contiguous() if axis % x.ndim > 1 else x
    return offered(torch.quantize_per_channel, x.float(), scale, zero_point.long(), axis % x.ndim, codes).int_repr()


def dequantize(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, out_dtype: str, **_: Any) -> Any:
    if len(scale) == 1:
        codes = torch._make_per_tensor_quantized_tensor(x, scale.item(), zero_point.item())
    else:
        codes = torch._make_per_channel_quantized_tensor(x, scale.double(), zero_point.long(), axis % x.ndim)
    return offered(codes.dequantize).to(dtype(out_dtype))


def reduce_sum(x: Tensor, axes: list[int] | None, keep_dims: bool, out_dtype: str | None, **_: Any) -> Any:
    return offered(torch.sum, x, axes, keep_dims, dtype=dtype(out_dtype))


def reduce_mean(x: Tensor, axes: list[int] | None, keep_dims: bool, out_dtype: str | None, **_: Any) -> Any:
    return offered(torch.mean, x, axes, keep_dims, dtype=dtype(out_dtype))


def reduce_max(x: Tensor, axes: list[int] | None, keep_dims: bool, **_: Any) -> Any:
    return offered(torch.amax, x, axes or [], keep_dims)


def reduce_min(x: Tensor, axes: list[int] | None, keep_dims: bool, **_: Any) -> Any:
    return offered(torch.amin, x, axes or [], keep_dims)


def argmax(x: Tensor, axis: int, keep_dims: bool, **_: Any) -> Any:
    return offered(torch.argmax, x, axis, keep_dims)


def constant_pad(x: Tensor, padding: list[int], value: float = 0, **_: Any) -> Any:
    pairs = zip(reversed(x.shape), padding[::2], padding[1::2])
    if any(length + min(before, 0) + min(after, 0) < 0 for length, before, after in pairs):
        raise NotImplementedError("PyTorch crops first, and by no more than the axis")
    return offered(F.pad, x, padding, value=value)


def edge_pad(x: Tensor, padding: list[int], mode: str, **_: Any) -> Any:
    """PyTorch pads 1 to 3 axes that follow 1 or 2 others, so any other number of those is joined into one."""
    axes = len(padding) // 2
    if axes > 3 or 0 in x.shape or any(sum(each) == 0 for each in zip(reversed(x.shape), padding[::2], padding[1::2])):
        raise NotImplementedError("PyTorch pads at most 3 axes, and no empty tensor")
    y = offered(F.pad, x if x.ndim - axes in (1, 2) else x.reshape(-1, *x.shape[-axes:]), padding, mode)
    return y.reshape(x.shape[:-axes] + y.shape[-axes:])


def reflection_pad(x: Tensor, padding: list[int], **_: Any) -> Any:
    return edge_pad(x, padding, "reflect")


constant_pad_backward = gradient(constant_pad)
reflection_pad_backward = gradient(reflection_pad)
replication_pad_backward = gradient(edge_pad, mode="replicate")


def functional(name: str, x: Tensor, *arguments: Any) -> Any:
    """Calls the function of this name for as many axes as x has after its channels."""
    return offered(getattr(F, name.format(x.ndim - 2)), x, *arguments)


def max_window(x: Tensor, attrs: dict[str, Any]) -> list[list[int]]:
    kernel = each_axis(x.ndim - 2, attrs["kernel"])
    return [each_axis(x.ndim - 2, attrs[name], kernel) for name in ("kernel", "stride", "padding", "dilation")]


def max_pool(x: Tensor, ceil_mode: bool, index_dtype: str, **attrs: Any) -> Any:
    values, indices = functional("max_pool{}d_with_indices", x, *max_window(x, attrs), ceil_mode)
    return values, indices.to(dtype(index_dtype))


def max_pool_backward(grad: Tensor, x: Tensor, indices: Tensor, ceil_mode: bool, **attrs: Any) -> Any:
    window = max_window(x, attrs)
    if x.ndim == 3:
        # As in PyTorch's own max_pool1d, a row is a plane of height 1.
        planes = [each.unsqueeze(2) for each in (grad, x, indices.long())]
        window = [[height, *own] for height, own in zip((1, 1, 0, 1), window)]
        return offered(torch.ops.aten.max_pool2d_with_indices_backward, *planes[:2], *window, ceil_mode, planes[2])[
            :, :, 0
        ]
    backward = getattr(torch.ops.aten, f"max_pool{x.ndim - 2}d_with_indices_backward")
    return offered(backward, grad, x, *window, ceil_mode, indices.long())


def adaptive_max_pool(x: Tensor, output_size: list[int], index_dtype: str, **_: Any) -> Any:
    values, indices = functional(
        "adaptive_max_pool{}d_with_indices", x, each_axis(x.ndim - 2, output_size, x.shape[2:])
    )
    return values, indices.to(dtype(index_dtype))


def adaptive_max_pool_backward(grad: Tensor, x: Tensor, indices: Tensor, **_: Any) -> Any:
    if x.ndim == 3:
        return adaptive_max_pool_backward(*(each.unsqueeze(2) for each in (grad, x, indices))).squeeze(2)
    # In 3D, strided indices make PyTorch corrupt its heap, and the calls that follow would take the blame.
    indices = indices.long().contiguous() if x.ndim == 5 else indices.long()
    return offered(getattr(torch.ops.aten, f"adaptive_max_pool{x.ndim - 2}d_backward"), grad, x, indices)


def adaptive_avg_pool(x: Tensor, output_size: list[int], **_: Any) -> Any:
    return functional("adaptive_avg_pool{}d", x, each_axis(x.ndim - 2, output_size, x.shape[2:]))


pool1d = pool2d = pool
max_pool1d_with_argmax = max_pool2d_with_argmax = max_pool
adaptive_max_pool1d = adaptive_max_pool2d = adaptive_max_pool
adaptive_avg_pool1d = adaptive_avg_pool2d = adaptive_avg_pool3d = adaptive_avg_pool
backwards = (max_pool_backward, adaptive_max_pool_backward, gradient(pool, kind="avg"), gradient(adaptive_avg_pool))
globals().update(zip(POOL_GRADIENTS, (backward for backward in backwards for _ in range(3))))
