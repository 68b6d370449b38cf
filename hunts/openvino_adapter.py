"""OpenVINO's CPU plugin under opdiff: `opdiff fuzz --backend py:hunts/openvino_adapter.py --dtype f32`.

Each call is compiled as a model of one node with fixed shapes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset15 as op
from numpy.typing import NDArray

VERSION = f"OpenVINO {ov.get_version()}"
DTYPES = ["f32"]
ALLOW = ["nan-payload", "flush-subnormals", "ties"]

Kernel = Callable[..., Any]
CORE = ov.Core()
# Without the first, a processor with bf16 instructions computes f32 models in bf16.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


def kernel(build: Kernel, *attributes: str) -> Kernel:
    """`build` makes a node, or a list of outputs, from the inputs, and then these attributes."""

    def run(*inputs: NDArray[Any], **attrs: Any) -> Any:
        if inputs[0].dtype != np.float32 or any(x.size == 0 for x in inputs):
            raise NotImplementedError("this adapter takes f32 tensors that have elements")
        parameters = [op.parameter(x.shape, x.dtype) for x in inputs]
        node = build(*parameters, *(attrs[name] for name in attributes))
        model = CORE.compile_model(
            ov.Model(node if isinstance(node, list) else node.outputs(), parameters), "CPU", SETTINGS
        )
        return model([np.array(x, order="C") for x in inputs]).to_tuple()

    return run


def size(x: Any) -> list[int]:
    return list(x.shape)[2:]


def each_axis(x: Any, values: list[int], default: Any = ()) -> list[int]:
    return values * len(size(x)) if len(values) == 1 else values or list(default)


def convolve(x: Any, weight: Any, *rest: Any) -> Any:
    *bias, stride, padding, dilation, groups = rest
    window = [each_axis(x, values) for values in (stride, padding, padding, dilation)]
    if groups == 1:
        y = op.convolution(x, weight, *window)
    else:
        y = op.group_convolution(x, op.reshape(weight, [groups, -1, *list(weight.shape)[1:]], False), *window)
    return op.add(y, op.reshape(bias[0], [1, -1] + [1] * len(size(x)), False)) if bias else y


def window(x: Any, kernel: list[int], stride: list[int], before: list[int], after: list[int], ceil: bool) -> Any:
    kernel = each_axis(x, kernel, size(x))
    lists = {
        "strides": each_axis(x, stride, kernel),
        "pads_begin": each_axis(x, before),
        "pads_end": each_axis(x, after),
    }
    if any(k > sum(room) for k, *room in zip(kernel, size(x), lists["pads_begin"], lists["pads_end"])):
        raise NotImplementedError("OpenVINO takes no kernel that is larger than the padded input")
    return {**lists, "kernel_shape": kernel, "rounding_type": "ceil_torch" if ceil else "floor"}


def pool(x: Any, kind: str, exclude_padding: bool, *placing: Any) -> Any:
    if kind == "l2":
        raise NotImplementedError("OpenVINO has no l2 pooling")
    if kind == "avg":
        return op.avg_pool(x, exclude_pad=exclude_padding, **window(x, *placing))
    return [op.max_pool(x, dilations=each_axis(x, [1]), **window(x, *placing)).output(0)]


def adaptive_max(x: Any, outputs: list[int], index_dtype: str) -> Any:
    # It does not compile with i64 indices.
    values, indices = op.adaptive_max_pool(x, np.array(each_axis(x, outputs, size(x)), np.int32), "i32").outputs()
    return [values, op.convert(indices, index_dtype).output(0)]


def reduction(build: Kernel) -> Kernel:
    def reduce(x: Any, axes: list[int] | None, keep_dims: bool) -> Any:
        return build(x, np.array(axes or range(len(x.shape)), np.int64), keep_dims)

    return kernel(reduce, "axes", "keep_dims")


def padding_by(mode: str, *attributes: str) -> Kernel:
    def pad(x: Any, padding: list[int], *value: float) -> Any:
        before, after = ([0] * (len(x.shape) - len(padding) // 2) + padding[side::2][::-1] for side in (0, 1))
        if any(length + min(first, 0) + min(last, 0) < 0 for length, first, last in zip(x.shape, before, after)):
            raise NotImplementedError("OpenVINO corrupts its heap when it crops more than an axis has")
        return op.pad(x, np.array(before), np.array(after), mode, *map(np.float32, value))

    return kernel(pad, "padding", *attributes)


def normalize(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return op.add(op.multiply(op.mvn(x, np.array([-1]), True, eps, "inside_sqrt"), weight), bias)


def attend(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    *mask, scale, causal = rest
    if q.shape[1] != k.shape[1]:
        raise NotImplementedError("OpenVINO has no grouped heads")
    given = mask[0] if mask else None if scale is None else np.float32(0)
    return op.scaled_dot_product_attention(q, k, v, given, scale and np.float32(scale), causal)


relu, sigmoid, tanh, silu, exp, log, sqrt = map(
    kernel, (op.relu, op.sigmoid, op.tanh, op.swish, op.exp, op.log, op.sqrt)
)
gelu = kernel(lambda x, approximate: op.gelu(x, "tanh" if approximate == "tanh" else "erf"), "approximate")
add, subtract, multiply, divide = map(kernel, (op.add, op.subtract, op.multiply, op.divide))
maximum, minimum, less, equal = map(kernel, (op.maximum, op.minimum, op.less, op.equal))
matmul = kernel(lambda a, b: op.matmul(a, b, False, False))
softmax, log_softmax, cumsum = (kernel(build, "axis") for build in (op.softmax, op.log_softmax, op.cum_sum))
layer_norm = kernel(normalize, "eps")
group_norm = kernel(op.group_normalization, "groups", "eps")
reduce_sum, reduce_mean, reduce_max = map(reduction, (op.reduce_sum, op.reduce_mean, op.reduce_max))
top_k = kernel(
    lambda x, k, axis, largest: op.topk(x, k, axis, "max" if largest else "min", "value", "i64"), "k", "axis", "largest"
)
constant_pad, reflection_pad = padding_by("constant", "value"), padding_by("reflect")
attention = kernel(attend, "scale", "causal")
conv1d = conv2d = conv3d = kernel(convolve, "stride", "padding", "dilation", "groups")
pool1d = pool2d = kernel(pool, "kind", "exclude_padding", "kernel", "stride", "pad_before", "pad_after", "ceil_mode")
adaptive_avg_pool1d = adaptive_avg_pool2d = adaptive_avg_pool3d = kernel(
    lambda x, outputs: op.adaptive_avg_pool(x, np.array(each_axis(x, outputs, size(x)), np.int32)), "output_size"
)
adaptive_max_pool1d = adaptive_max_pool2d = kernel(adaptive_max, "output_size", "index_dtype")
