"""ONNX Runtime's CPU provider as a backend. It takes packed, channels-first arrays only."""

import ctypes
import json
import math
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import TensorProto, helper

VERSION = f"ONNX Runtime {ort.__version__}"
MAX_POOLS = [name.format(axes) for name in ("max_pool{}d_with_argmax", "adaptive_max_pool{}d") for axes in (1, 2, 3)]
ALLOW = {
    # ONNX does not say which of a window's equal maxima wins, nor in which order it is summed.
    **{op: ["rounding", "nan-payload", "ties"] for op in (*MAX_POOLS, "pool3d", "reduce_prod")},
    **{op: ["nan-payload"] for op in ("replication_pad", "reflection_pad", "constant_pad", "gather")},
}
OPDIFF_CONVERTED = set[str]()

CONTRIB = "com.microsoft"
LATER_OPSETS = {"RMSNormalization": 23, "Attention": 23, "RotaryEmbedding": 23, "Swish": 24}
# The runtime's Python interface takes and gives these only as raw memory.
RAW = ("bfloat16", "float8_e5m2", "float8_e4m3fn")
FLOATS = {
    "f64": TensorProto.DOUBLE,
    "f32": TensorProto.FLOAT,
    "f16": TensorProto.FLOAT16,
    "bf16": TensorProto.BFLOAT16,
    "f8e5m2": TensorProto.FLOAT8E5M2,
    "f8e4m3fn": TensorProto.FLOAT8E4M3FN,
}

Array = NDArray[Any]
ERRORS = ort.capi.onnxruntime_pybind11_state
ort.set_default_logger_severity(4)


def model(kind: str, attributes: str, dtypes: tuple[np.dtype[Any], ...], outputs: int) -> Any:
    """One node, with inputs of any shape."""
    inputs = [
        helper.make_tensor_value_info(f"x{n}", helper.np_dtype_to_tensor_dtype(dtype), None)
        for n, dtype in enumerate(dtypes)
    ]
    results = [helper.make_empty_tensor_value_info(f"y{n}") for n in range(outputs)]
    domain, _, kind = kind.rpartition(".")
    names = [x.name for x in inputs], [y.name for y in results]
    node = helper.make_node(kind, *names, domain=domain, **json.loads(attributes))
    # From opset 22 on, ceil mode drops a last window that would start in the padding.
    opsets = [helper.make_opsetid("", LATER_OPSETS.get(kind, 22)), helper.make_opsetid(CONTRIB, 1)]
    return helper.make_model(helper.make_graph([node], kind, inputs, results), opset_imports=opsets, ir_version=10)


@lru_cache(maxsize=256)
def session(*node: Any) -> Any:
    """None if the runtime has no such kernel."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OPDIFF_THREADS", "1"))
    try:
        return ort.InferenceSession(model(*node).SerializeToString(), options, providers=["CPUExecutionProvider"])
    except (ERRORS.NotImplemented, ERRORS.InvalidGraph):
        return None
    except ERRORS.Fail as error:
        raise ValueError(str(error)) from None


def to_runtime(x: Array) -> Any:
    if x.dtype.name not in RAW:
        return ort.OrtValue.ortvalue_from_numpy(x)
    bits = x.view(f"u{x.itemsize}")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, helper.np_dtype_to_tensor_dtype(x.dtype))


def from_runtime(y: Any) -> Any:
    dtype = helper.tensor_dtype_to_np_dtype(y.element_type())
    if dtype.name not in RAW:
        return y.numpy()
    memory = ctypes.string_at(y.data_ptr(), dtype.itemsize * math.prod(y.shape()))
    return np.frombuffer(memory, dtype).reshape(y.shape())


def run(kind: str, inputs: list[Array], outputs: int = 1, **attributes: Any) -> list[Array]:
    dtypes = tuple(x.dtype for x in inputs)
    is_known = dtypes[0].name in RAW or (dtypes[0].isbuiltin == 1 and dtypes[0].kind != "c")
    runner = session(kind, json.dumps(attributes), dtypes, outputs) if is_known else None
    if runner is None:
        raise NotImplementedError(f"no {kind} for {dtypes[0]}")
    if not all(x.flags.c_contiguous for x in inputs):
        OPDIFF_CONVERTED.add("a reorder")
    feeds = {f"x{n}": np.asarray(x, order="C") for n, x in enumerate(inputs)}
    try:
        if dtypes[0].name not in RAW and kind not in ("Cast", "DequantizeLinear"):
            return list(runner.run(None, feeds))
        results = runner.run_with_ort_values(None, {name: to_runtime(x) for name, x in feeds.items()})
        return [from_runtime(y) for y in results]
    except (ERRORS.Fail, ERRORS.InvalidArgument) as error:
        raise ValueError(str(error)) from None
    except (ERRORS.NotImplemented, ERRORS.RuntimeException) as error:
        if isinstance(error, ERRORS.NotImplemented) or "out of computation range" in str(error):
            raise NotImplementedError(str(error)) from None
        raise


def each_axis(lengths: tuple[int, ...], values: list[int], default: Any = ()) -> list[int]:
    return values * len(lengths) if len(values) == 1 else values or list(default)


def pool(kind: str, x: Array, index_dtype: str | None = None, *more: Array, **attributes: Any) -> tuple[Array, ...]:
    results = run(kind, [x, *more], 2 if index_dtype else 1, **attributes)
    if index_dtype:
        # ONNX counts indices across the whole tensor.
        volumes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * (x.ndim - 2))
        results[1] = (results[1] - volumes * math.prod(x.shape[2:])).astype(f"int{index_dtype[1:]}", copy=False)
    return tuple(results)


def in_any_format(pooling: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
    """A typed 3D operator may also get no batch axis, or its channels last."""

    def kernel(x: Array, format: str, **attrs: Any) -> tuple[Array, ...]:
        if x.ndim == 4 and x.shape[0] == 0:
            raise NotImplementedError("ONNX Runtime takes an empty batch, but not empty channels")
        first = np.moveaxis(x, -1, -4) if format == "NDHWC" else x
        results = pooling(first, **attrs) if x.ndim == 5 else [y[0] for y in pooling(first[None], **attrs)]
        return tuple(np.moveaxis(y, -4, -1) if format == "NDHWC" else y for y in results)

    return kernel


def even_windows(x: Array, output_size: list[int]) -> dict[str, Any]:
    pairs = list(zip(x.shape[2:], each_axis(x.shape[2:], output_size, x.shape[2:])))
    if any(length % outputs for length, outputs in pairs):
        raise NotImplementedError("ONNX has only windows of one size")
    return dict.fromkeys(("kernel_shape", "strides"), [length // outputs for length, outputs in pairs])


def adaptive_max_pool(x: Array, output_size: list[int], index_dtype: str, **_: Any) -> tuple[Array, ...]:
    return pool("MaxPool", x, index_dtype, **even_windows(x, output_size))


def adaptive_avg_pool(x: Array, output_size: list[int], **_: Any) -> tuple[Array, ...]:
    if set(output_size) == {1}:
        return pool("GlobalAveragePool", x)
    return pool("AveragePool", x, **even_windows(x, output_size))


def window(x: Array, before: str, after: str, attrs: dict[str, Any]) -> dict[str, Any]:
    size = x.shape[2:]
    kernel = each_axis(size, attrs["kernel"], size)
    return {
        "kernel_shape": kernel,
        "strides": each_axis(size, attrs["stride"], kernel),
        "pads": each_axis(size, attrs[before]) + each_axis(size, attrs[after]),
        "ceil_mode": int(attrs["ceil_mode"]),
    }


def max_pool(x: Array, index_dtype: str, dilation: list[int], **attrs: Any) -> tuple[Array, ...]:
    dilations = each_axis(x.shape[2:], dilation)
    return pool("MaxPool", x, index_dtype, dilations=dilations, **window(x, "padding", "padding", attrs))


def any_pool(x: Array, kind: str, **attrs: Any) -> tuple[Array, ...]:
    if kind == "l2":
        raise NotImplementedError("LpPool takes the root of the sum")
    given = attrs.get("input_quant") or {"scale": 1, "zero_point": 0}
    wanted = attrs.get("output_quant") or given
    if kind == "max" and given != wanted:
        raise NotImplementedError("MaxPool does not requantize")
    attributes = window(x, "pad_before", "pad_after", attrs)
    if kind == "max":
        return pool("MaxPool", x, **attributes)
    attributes["count_include_pad"] = int(not attrs["exclude_padding"])
    if x.dtype.kind not in "iu":
        return pool("AveragePool", x, **attributes)
    types: dict[str, Any] = {"scale": np.float32, "zero_point": x.dtype}
    quants = [np.array(quant[part], own) for quant in (given, wanted) for part, own in types.items()]
    return pool(f"{CONTRIB}.QLinearAveragePool", x, None, *quants, **attributes)


def conv(x: Array, *weights: Array, groups: int, **attrs: Any) -> Array:
    stride, padding, dilation = (each_axis(x.shape[2:], attrs[name]) for name in ("stride", "padding", "dilation"))
    return run("Conv", [x, *weights], strides=stride, pads=padding * 2, dilations=dilation, group=groups)[0]


pool1d = pool2d = any_pool
max_pool1d_with_argmax = max_pool2d_with_argmax = max_pool
adaptive_max_pool1d = adaptive_max_pool2d = adaptive_max_pool
pool3d, max_pool3d_with_argmax = in_any_format(any_pool), in_any_format(max_pool)
adaptive_max_pool3d = in_any_format(adaptive_max_pool)
adaptive_avg_pool1d = adaptive_avg_pool2d = adaptive_avg_pool3d = adaptive_avg_pool
conv1d = conv2d = conv3d = conv


def padding_by(mode: str) -> Callable[..., Array]:
    def pad(x: Array, padding: list[int], **attrs: Any) -> Array:
        pairs = list(zip(padding[::2], padding[1::2]))[::-1]
        pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
        for length, (before, after) in zip(x.shape, pairs):
            needed = {"constant": 0, "edge": 1, "reflect": 1 + max(before, after, 0)}[mode]
            if length + min(before, 0) + min(after, 0) < needed:
                raise NotImplementedError("Pad crops first, and then needs enough left to pad with")
        value = [np.array(attrs["value"], x.dtype)] if mode == "constant" else []
        return run("Pad", [x, np.array(pairs, np.int64).T.ravel(), *value], mode=mode)[0]

    return pad


replication_pad, reflection_pad, constant_pad = map(padding_by, ("edge", "reflect", "constant"))


def reduction(kind: str) -> Callable[..., Array]:
    def reduce(x: Array, axes: list[int] | None, keep_dims: bool, out_dtype: str | None = None, **_: Any) -> Array:
        if x.ndim == 0 and axes:
            raise NotImplementedError("in ONNX a scalar has no axis 0")
        if kind == "Mean" and x.size == 0:
            raise NotImplementedError("ONNX leaves the mean of nothing undefined")
        OPDIFF_CONVERTED.update(["a cast"] if out_dtype else [])
        inputs = [cast(x, out_dtype) if out_dtype else x, np.array(axes or [], np.int64)]
        return run(f"Reduce{kind}", inputs, keepdims=int(keep_dims), noop_with_empty_axes=int(axes == []))[0]

    return reduce


reduce_prod, reduce_sum, reduce_mean, reduce_max, reduce_min = map(reduction, ("Prod", "Sum", "Mean", "Max", "Min"))


def node(kind: str, *attributes: str) -> Callable[..., Array]:
    """The kernel of an operator that is one node, with these attributes under their own names."""
    return lambda *inputs, **attrs: run(kind, list(inputs), **{name: attrs[name] for name in attributes})[0]


relu, sigmoid, tanh, silu, exp, log, sqrt = map(node, ("Relu", "Sigmoid", "Tanh", "Swish", "Exp", "Log", "Sqrt"))
add, subtract, multiply, divide, maximum, minimum = map(node, ("Add", "Sub", "Mul", "Div", "Max", "Min"))
less, less_equal, greater, greater_equal = map(node, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
equal, matmul, gelu = node("Equal"), node("MatMul"), node("Gelu", "approximate")
softmax, log_softmax, gather = (node(kind, "axis") for kind in ("Softmax", "LogSoftmax", "GatherElements"))


def not_equal(a: Array, b: Array, **_: Any) -> Array:
    return run("Not", [equal(a, b)])[0]


def rsqrt(x: Array, **_: Any) -> Array:
    if x.itemsize == 2:
        raise NotImplementedError("it takes two nodes, and so would round to 16 bits twice")
    return run("Reciprocal", [sqrt(x)])[0]


def swiglu(gate: Array, up: Array, **_: Any) -> Array:
    return multiply(silu(gate), up)


def geglu(gate: Array, up: Array, approximate: str, **_: Any) -> Array:
    return multiply(gelu(gate, approximate=approximate), up)


def layer_norm(x: Array, weight: Array, bias: Array, eps: float, **_: Any) -> Array:
    return run("LayerNormalization", [x, weight, bias], epsilon=in_f32(x, eps))[0]


def rms_norm(x: Array, weight: Array, eps: float, **_: Any) -> Array:
    return run("RMSNormalization", [x, weight], epsilon=in_f32(x, eps))[0]


def in_f32(x: Array, eps: float) -> float:
    if x.dtype == np.float64:
        raise NotImplementedError("ONNX takes a norm's epsilon, and by default its moments, in f32")
    return eps


def group_norm(x: Array, weight: Array, bias: Array, groups: int, eps: float, **_: Any) -> Array:
    return run("GroupNormalization", [x, weight, bias], num_groups=groups, epsilon=in_f32(x, eps))[0]


def cumsum(x: Array, axis: int, **_: Any) -> Array:
    return run("CumSum", [x, np.array(axis)])[0]


def scatter_add(x: Array, index: Array, src: Array, axis: int, **_: Any) -> Array:
    if x.itemsize == 2:
        raise NotImplementedError("ScatterElements does not add 16-bit floats")
    return run("ScatterElements", [x, index, src], axis=axis, reduction="add")[0]


def argmax(x: Array, axis: int, keep_dims: bool, **_: Any) -> Array:
    return run("ArgMax", [x], axis=axis, keepdims=int(keep_dims))[0]


def top_k(x: Array, k: int, axis: int, largest: bool, **_: Any) -> list[Array]:
    return run("TopK", [x, np.array([k])], 2, axis=axis, largest=int(largest))


def attention(q: Array, k: Array, v: Array, *mask: Array, scale: float | None, causal: bool, **_: Any) -> Array:
    if not len(q):
        raise NotImplementedError("Attention takes no empty batch")
    # The runtime broadcasts a mask over batches and heads, but not over queries.
    masks = [np.broadcast_to(own, (*own.shape[:2], q.shape[2], k.shape[2])) for own in mask]
    return run("Attention", [q, k, v, *masks], is_causal=int(causal), scale=scale)[0]


def rotary_embedding(x: Array, cos: Array, sin: Array, interleaved: bool, **_: Any) -> Array:
    tables = [np.broadcast_to(table, (len(x), *table.shape[1:])) for table in (cos, sin)]
    return run("RotaryEmbedding", [x, *tables], interleaved=int(interleaved))[0]


def cross_entropy(logits: Array, target: Array, reduction: str, label_smoothing: float, **_: Any) -> Array:
    if label_smoothing:
        raise NotImplementedError("ONNX has no label smoothing")
    return run("SoftmaxCrossEntropyLoss", [logits, target], reduction=reduction, ignore_index=-100)[0]


def cast(x: Array, out_dtype: str, **_: Any) -> Array:
    return run("Cast", [x], to=FLOATS[out_dtype], saturate=int(out_dtype != "f8e5m2"))[0]


def linear(kind: str, x: Array, scale: Array, zero_point: Array, axis: int) -> Array:
    shape = () if len(scale) == 1 else scale.shape
    return run(kind, [x, scale.reshape(shape), zero_point.reshape(shape)], axis=axis)[0]


def quantize(x: Array, scale: Array, zero_point: Array, axis: int, **_: Any) -> Array:
    return linear("QuantizeLinear", cast(x, "f32"), scale, zero_point, axis)


def dequantize(x: Array, scale: Array, zero_point: Array, axis: int, out_dtype: str, **_: Any) -> Array:
    return cast(linear("DequantizeLinear", x, scale, zero_point, axis), out_dtype)
