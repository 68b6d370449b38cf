"""ONNX Runtime's CPU provider as a backend. It takes packed, channels-first arrays only."""

import ctypes
import json
import math
import os
from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import TensorProto, helper

VERSION = f"ONNX Runtime {ort.__version__}"
ALLOW = ["rounding", "nan-payload", "ties"]  # ONNX does not say which of equal maxima wins.

CONTRIB = "com.microsoft"

Array = NDArray[Any]
ERRORS = ort.capi.onnxruntime_pybind11_state
ort.set_default_logger_severity(4)


@lru_cache(maxsize=256)
def session(kind: str, attributes: str, dtypes: tuple[np.dtype[Any], ...], outputs: int) -> Any:
    """A model of one node with inputs of any shape; None if the runtime has no such kernel."""
    inputs = [
        helper.make_tensor_value_info(f"x{n}", helper.np_dtype_to_tensor_dtype(dtype), None)
        for n, dtype in enumerate(dtypes)
    ]
    results = [helper.make_empty_tensor_value_info(f"y{n}") for n in range(outputs)]
    domain, _, kind = kind.rpartition(".")
    names = [x.name for x in inputs], [y.name for y in results]
    node = helper.make_node(kind, *names, domain=domain, **json.loads(attributes))
    # From opset 22 on, ceil mode drops a last window that would start in the padding.
    graph = helper.make_graph([node], kind, inputs, results)
    opsets = [helper.make_opsetid("", 23 if kind == "RMSNormalization" else 22), helper.make_opsetid(CONTRIB, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OPDIFF_THREADS", "1"))
    try:
        return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except (ERRORS.NotImplemented, ERRORS.InvalidGraph):
        return None
    except ERRORS.Fail as error:
        raise ValueError(str(error)) from None


def to_runtime(x: Array) -> Any:
    """The runtime's Python interface takes and gives bf16 only as raw memory."""
    if x.dtype.name != "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy(x)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(np.uint16), TensorProto.BFLOAT16)


def from_runtime(y: Any, bfloat16: np.dtype[Any]) -> Any:
    if y.element_type() != TensorProto.BFLOAT16:
        return y.numpy()
    return np.frombuffer(ctypes.string_at(y.data_ptr(), 2 * math.prod(y.shape())), bfloat16).reshape(y.shape())


def run(kind: str, inputs: list[Array], outputs: int = 1, **attributes: Any) -> list[Array]:
    dtypes = tuple(x.dtype for x in inputs)
    is_known = dtypes[0].name == "bfloat16" or (dtypes[0].isbuiltin == 1 and dtypes[0].kind != "c")
    model = session(kind, json.dumps(attributes), dtypes, outputs) if is_known else None
    if model is None:
        raise NotImplementedError(f"no {kind} for {dtypes[0]}")
    feeds = {f"x{n}": np.asarray(x, order="C") for n, x in enumerate(inputs)}
    try:
        if dtypes[0].name != "bfloat16":
            return list(model.run(None, feeds))
        results = model.run_with_ort_values(None, {name: to_runtime(x) for name, x in feeds.items()})
        return [from_runtime(y, dtypes[0]) for y in results]
    except (ERRORS.Fail, ERRORS.InvalidArgument) as error:
        raise ValueError(str(error)) from None


def pool(
    kind: str, x: Array, format: str, index_dtype: str | None = None, *more: Array, **attributes: Any
) -> tuple[Array, ...]:
    if x.ndim == 4 and x.shape[0] == 0:
        raise NotImplementedError("ONNX Runtime takes an empty batch, but not empty channels")
    first = np.moveaxis(x, -1, -4) if format == "NDHWC" else x
    results = run(kind, [first if x.ndim == 5 else first[None], *more], 2 if index_dtype else 1, **attributes)
    if index_dtype:
        # ONNX counts indices across the whole tensor.
        batch, channels = results[1].shape[:2]
        starts = np.arange(batch * channels).reshape(batch, channels, 1, 1, 1) * math.prod(first.shape[-3:])
        results[1] = (results[1] - starts).astype(f"int{index_dtype[1:]}", copy=False)
    results = [y if x.ndim == 5 else y[0] for y in results]
    return tuple(np.moveaxis(y, -4, -1) if format == "NDHWC" else y for y in results)


def three(values: list[int], default: Any = ()) -> list[int]:
    return values * 3 if len(values) == 1 else values or list(default)


def size(x: Array, format: str) -> tuple[int, ...]:
    return x.shape[-4:-1] if format == "NDHWC" else x.shape[-3:]


def adaptive_max_pool3d(x: Array, output_size: list[int], index_dtype: str, format: str) -> tuple[Array, ...]:
    pairs = list(zip(size(x, format), three(output_size, size(x, format))))
    if any(length % outputs for length, outputs in pairs):
        raise NotImplementedError("ONNX has only windows of one size")
    kernel = [length // outputs for length, outputs in pairs]
    return pool("MaxPool", x, format, index_dtype, kernel_shape=kernel, strides=kernel)


def max_pool3d_with_argmax(x: Array, index_dtype: str, format: str, **attrs: Any) -> tuple[Array, ...]:
    kernel = three(attrs["kernel"])
    window = {"kernel_shape": kernel, "strides": three(attrs["stride"], kernel), "pads": three(attrs["padding"]) * 2}
    dilations, ceil_mode = three(attrs["dilation"]), int(attrs["ceil_mode"])
    return pool("MaxPool", x, format, index_dtype, dilations=dilations, ceil_mode=ceil_mode, **window)


def pool3d(x: Array, kind: str, format: str, **attrs: Any) -> tuple[Array, ...]:
    if kind == "l2":
        raise NotImplementedError("LpPool takes the root of the sum")
    given = attrs["input_quant"] or {"scale": 1, "zero_point": 0}
    wanted = attrs["output_quant"] or given
    if kind == "max" and given != wanted:
        raise NotImplementedError("MaxPool does not requantize")
    kernel = three(attrs["kernel"], size(x, format))
    window: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": three(attrs["stride"], kernel),
        "pads": three(attrs["pad_before"]) + three(attrs["pad_after"]),
        "ceil_mode": int(attrs["ceil_mode"]),
    }
    if kind == "max":
        return pool("MaxPool", x, format, **window)
    window["count_include_pad"] = int(not attrs["exclude_padding"])
    if x.dtype.kind not in "iu":
        return pool("AveragePool", x, format, **window)
    types: dict[str, Any] = {"scale": np.float32, "zero_point": x.dtype}
    quants = [np.array(quant[part], own) for quant in (given, wanted) for part, own in types.items()]
    return pool(f"{CONTRIB}.QLinearAveragePool", x, format, None, *quants, **window)


def replication_pad(x: Array, padding: list[int], **_: Any) -> Array:
    pairs = list(zip(padding[::2], padding[1::2]))[::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    if any(length + min(before, 0) + min(after, 0) < 1 for length, (before, after) in zip(x.shape, pairs)):
        raise NotImplementedError("Pad crops first, and then needs an edge to repeat")
    return run("Pad", [x, np.array(pairs, np.int64).T.ravel()], mode="edge")[0]


def reduce_prod(x: Array, axes: list[int] | None, keep_dims: bool, **_: Any) -> Array:
    if x.ndim == 0 and axes:
        raise NotImplementedError("in ONNX a scalar has no axis 0")
    listed = np.array(axes or [], np.int64)
    return run("ReduceProd", [x, listed], keepdims=int(keep_dims), noop_with_empty_axes=int(axes == []))[0]


def less_equal(a: Array, b: Array, **_: Any) -> Array:
    return run("LessOrEqual", [a, b])[0]


def softmax(x: Array, axis: int, **_: Any) -> Array:
    return run("Softmax", [x], axis=axis)[0]


def log_softmax(x: Array, axis: int, **_: Any) -> Array:
    return run("LogSoftmax", [x], axis=axis)[0]


def layer_norm(x: Array, weight: Array, bias: Array, eps: float, **_: Any) -> Array:
    return run("LayerNormalization", [x, weight, bias], epsilon=in_f32(x, eps))[0]


def rms_norm(x: Array, weight: Array, eps: float, **_: Any) -> Array:
    return run("RMSNormalization", [x, weight], epsilon=in_f32(x, eps))[0]


def in_f32(x: Array, eps: float) -> float:
    if x.dtype == np.float64:
        raise NotImplementedError("ONNX takes a norm's epsilon, and by default its moments, in f32")
    return eps


def matmul(a: Array, b: Array, **_: Any) -> Array:
    return run("MatMul", [a, b])[0]


def cumsum(x: Array, axis: int, **_: Any) -> Array:
    return run("CumSum", [x, np.array(axis)])[0]


def gather(x: Array, index: Array, axis: int, **_: Any) -> Array:
    return run("GatherElements", [x, index], axis=axis)[0]
