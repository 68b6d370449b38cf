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
ALLOW = {
    "adaptive_max_pool3d": ["nan-payload"],
    "max_pool3d_with_argmax": ["nan-payload"],
    "pool3d": ["narrow-accumulator", "nan-payload"],
    "replication_pad": ["nan-payload"],
    "reduce_prod": ["narrow-accumulator", "nan-payload"],  # torch.prod multiplies 16-bit floats in 16 bits.
    "matmul": ["flush-subnormals"],  # The bf16 dot products of x86 read subnormals as zero.
}
COPIES_OUTPUTS = True  # For most calls PyTorch allocates its own, so its stray writes cannot be seen.

torch.set_num_threads(int(os.environ.get("OPDIFF_THREADS", "1")))
warnings.simplefilter("ignore")


def offered(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls PyTorch, which raises RuntimeError both for a refusal and for a dtype it has no kernel for."""
    try:
        return call(*arguments, **keywords)
    except (RuntimeError, IndexError) as error:
        if "not implemented for" in str(error) or isinstance(error, NotImplementedError):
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
    output.copy_(result)


def channels_first(x: Tensor, format: str) -> Tensor:
    if format == "NDHWC":
        return offered(x.movedim, -1, -4)
    return x


def require_channels(x: Tensor) -> None:
    if x.ndim == 4 and x.shape[0] == 0:
        raise NotImplementedError("PyTorch takes an empty batch, but not empty channels")


def three(values: list[int], default: Any) -> list[int]:
    return values * 3 if len(values) == 1 else values or list(default)


def adaptive_max_pool3d(x: Tensor, output_size: list[int], format: str, out: tuple[Tensor, ...], **_: Any) -> None:
    x, *outputs = (channels_first(each, format) for each in (x, *out))
    into(outputs, torch._C._nn.adaptive_max_pool3d, x, three(output_size, x.shape[-3:]))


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


def pool3d(x: Tensor, kind: str, ceil_mode: bool, format: str, out: Tensor, **attrs: Any) -> None:
    x, out = channels_first(x, format), channels_first(out, format)
    require_channels(x)
    kernel = three(attrs["kernel"], x.shape[-3:])
    stride, padding = three(attrs["stride"], kernel), three(attrs["pad_before"], [])
    if kind == "l2":
        raise NotImplementedError("lp_pool3d takes the root of the sum, and has no padding")
    if padding != three(attrs["pad_after"], []) or any(pad > k // 2 for pad, k in zip(padding, kernel)):
        raise NotImplementedError("PyTorch pads both sides alike, by at most half the kernel")
    if attrs["output_quant"] not in (None, attrs["input_quant"] or {"scale": 1, "zero_point": 0}):
        raise NotImplementedError("PyTorch's pooling does not requantize")
    if kind == "max":
        return put(out, offered(F.max_pool3d, x, kernel, stride, padding, 1, ceil_mode))
    if not x.is_floating_point():
        quant = attrs["input_quant"] or {"scale": 1.0, "zero_point": 0}
        if x.ndim == 4:
            x, out = x[None], out[None]
        x = torch._make_per_tensor_quantized_tensor(x, quant["scale"], quant["zero_point"])
    elif any(length < k for length, k in zip(x.shape[-3:], kernel)):
        raise NotImplementedError("avg_pool3d takes no input smaller than its kernel, padded or not")
    window = (kernel, stride, padding, ceil_mode, not attrs["exclude_padding"])
    if x.is_quantized:
        return put(out, offered(F.avg_pool3d, x, *window).int_repr())
    into([out], torch._C._nn.avg_pool3d, x, *window)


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
