"""Prints the node tests of the installed onnx package as cases with recorded answers, one to a line.

A test that no call of ours can express is named on standard error, with the reason.
"""
# ruff: noqa: ANN001, ANN003, ANN201, ANN202

import importlib
import json
import math
import sys
import warnings

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_tests

DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16", "bool": "bool"}
DTYPES |= {"float8_e5m2": "f8e5m2", "float8_e4m3fn": "f8e4m3fn", "uint8": "u8"}
DTYPES |= {f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}


class Inexpressible(Exception):
    pass


def need(holds, otherwise):
    if not holds:
        raise Inexpressible(otherwise)


def floats(x):
    need(DTYPES.get(x.dtype.name) in ("f64", "f32", "f16", "bf16"), f"takes no {x.dtype}")
    return x


# Each translation gets the test's attributes, inputs and outputs. It gives an operator, its attributes, its inputs and
# its outputs, and must remove every attribute that it has dealt with.


def same(op, count=1, **renamed):
    def translate(a, x, y):
        need(len(x) == count, f"takes {count} inputs")
        return op, {new: a.pop(old) for old, new in renamed.items() if old in a}, [floats(x[0]), *x[1:]], y

    return translate


def comparison(op):
    def translate(a, x, y):
        need(DTYPES.get(x[0].dtype.name, "i64") != "i64", f"takes no {x[0].dtype}")
        return op, {}, x, y

    return translate


def without_alpha(translation):
    def translate(a, x, y):
        need(a.pop("alpha", 1) == 1, "has no alpha")
        return translation(a, x, y)

    return translate


def matmul(a, x, y):
    left, right = np.atleast_2d(x[0]), x[1] if x[1].ndim > 1 else x[1][:, None]
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return "matmul", {}, [left, right], [np.reshape(y[0], shape)]


def norm(op):
    def translate(a, x, y):
        width = math.prod(x[0].shape[a.pop("axis", -1) :])
        inputs = [x[0].reshape(-1, width), *(each.reshape(width) for each in x[1:])]
        return op, {"eps": a.pop("epsilon", 1e-5)}, inputs, [y[0].reshape(-1, width)]

    return translate


def group_norm(a, x, y):
    return "group_norm", {"groups": a.pop("num_groups"), "eps": a.pop("epsilon", 1e-5)}, x, y


def reduction(op):
    def translate(a, x, y):
        axes = x[1].tolist() if len(x) > 1 else a.pop("axes", [])
        need(axes or not a.get("noop_with_empty_axes"), "needs an axis")
        a.pop("noop_with_empty_axes", None)
        need(x[0].size or op not in ("reduce_max", "reduce_min"), "takes no empty axis")
        return op, {"axes": axes or None, "keep_dims": bool(a.pop("keepdims", 1))}, [floats(x[0])], y

    return translate


def argmax(a, x, y):
    need(not a.pop("select_last_index", 0), "takes the first of equal maxima")
    return "argmax", {"axis": a.pop("axis", 0), "keep_dims": bool(a.pop("keepdims", 1))}, x, y


def top_k(a, x, y):
    a.pop("sorted", None)
    # The integers of these tests are small, and they alone have ties.
    attrs = {"k": x[1].item(), "axis": a.pop("axis", -1), "largest": bool(a.pop("largest", 1))}
    return "top_k", attrs, [x[0].astype(np.float64)], [y[0].astype(np.float64), y[1]]


def cumsum(a, x, y):
    need(not a.pop("exclusive", 0) and not a.pop("reverse", 0), "is neither exclusive nor reversed")
    return "cumsum", {"axis": x[1].item()}, [floats(x[0])], y


def indexed(op):
    def translate(a, x, y):
        need(op == "gather" or a.pop("reduction", None) == "add", "only adds")
        axis = a.pop("axis", 0)
        return op, {"axis": axis}, [x[0], x[1].astype(np.int64) % x[0].shape[axis], *x[2:]], y

    return translate


def pad(a, x, y):
    mode, (data, pads, value, axes) = a.pop("mode", "constant"), (*x, None, None)[:4]
    need(mode != "wrap", "does not wrap")
    pairs = np.zeros((data.ndim, 2), int)
    pairs[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    attrs = {"padding": pairs[::-1].ravel().tolist(), **({} if value is None else {"value": value.item()})}
    op = {"constant": "constant_pad", "reflect": "reflection_pad", "edge": "replication_pad"}[mode]
    return op, attrs, [data.astype(np.float32)], [y[0].astype(np.float32)]


def window(a, x, y, kernel):
    """The strides, the dilations, and the pads before and after."""
    axes, mode = len(kernel), a.pop("auto_pad", "NOTSET")
    strides, dilations, pads = (
        a.pop("strides", [1] * axes),
        a.pop("dilations", [1] * axes),
        a.pop("pads", [0] * 2 * axes),
    )
    if mode.startswith("SAME"):
        each = zip(x.shape[2:], y.shape[2:], kernel, strides, dilations)
        totals = [max(0, (out - 1) * s + (k - 1) * d + 1 - length) for length, out, k, s, d in each]
        before = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        pads = before + [total - first for total, first in zip(totals, before)]
    return strides, dilations, pads[:axes], pads[axes:]


def pool(kind):
    def translate(a, x, y):
        kernel = a.pop("kernel_shape", list(x[0].shape[2:]))
        stride, dilation, before, after = window(a, floats(x[0]), y[0], kernel)
        attrs = {"kernel": kernel, "stride": stride, "ceil_mode": bool(a.pop("ceil_mode", 0))}
        if kind == "max" and (len(y) > 1 or max(dilation) > 1):
            need(before == after and not a.pop("storage_order", 0), "counts positions by rows, and pads evenly")
            need(2 * max(before) <= min(kernel), "pads by at most half the kernel")
            # ONNX counts positions across the whole tensor.
            indices = y[1] % math.prod(x[0].shape[2:]) if len(y) > 1 else None
            attrs |= {"padding": before, "dilation": dilation}
            return f"max_pool{len(kernel)}d_with_argmax", attrs, x, [y[0], indices]
        need(max(dilation) == 1, "has no dilated average")
        need(all(max(pads) < k for k, *pads in zip(kernel, before, after)), "pads by less than the kernel")
        attrs |= {"pad_before": before, "pad_after": after, "exclude_padding": not a.pop("count_include_pad", 0)}
        return f"pool{len(kernel)}d", {"kind": kind, **attrs}, x, y

    return translate


def global_pool(kind):
    def translate(a, x, y):
        return f"adaptive_{kind}_pool{x[0].ndim - 2}d", {"output_size": [1]}, x, y

    return translate


def conv(a, x, y):
    stride, dilation, before, after = window(a, x[0], y[0], a.pop("kernel_shape", x[1].shape[2:]))
    need(before == after, "pads evenly")
    attrs = {"stride": stride, "padding": before, "dilation": dilation, "groups": a.pop("group", 1)}
    return f"conv{len(stride)}d", attrs, x, y


def split_heads(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attention(a, x, y):
    need(len(x) <= 4, "has no cache")
    a.pop("qk_matmul_output_mode", None)
    heads, shared = a.pop("q_num_heads", None), a.pop("kv_num_heads", None)
    inputs, causal = [split_heads(*each) for each in zip(x, (heads, shared, shared))], bool(a.pop("is_causal", 0))
    if len(x) == 4:
        mask = np.where(x[3], 0, -np.inf) if x[3].dtype == bool else x[3]
        seen = np.tri(inputs[0].shape[2], inputs[1].shape[2], dtype=bool) | (not causal)
        mask, causal = np.where(seen, mask, -np.inf).astype(x[0].dtype), False
        inputs.append(mask.reshape((1,) * (4 - mask.ndim) + mask.shape))
    return "attention", {"scale": a.pop("scale", None), "causal": causal}, inputs, [split_heads(y[0], heads)]


def rotary_embedding(a, x, y):
    heads, width = a.pop("num_heads", None), a.pop("rotary_embedding_dim", 0) or None
    tables = [table[x[3]] for table in x[1:3]] if len(x) > 3 else x[1:]
    turned, right = (split_heads(each, heads)[..., :width] for each in (x[0], y[0]))
    return "rotary_embedding", {"interleaved": bool(a.pop("interleaved", 0))}, [turned, *tables], [right]


def cross_entropy(a, x, y):
    need(len(x) == 2, "has no class weights")
    logits = np.moveaxis(x[0], 1, -1).reshape(-1, x[0].shape[1])
    target = np.where(x[1] == a.pop("ignore_index", -100), -100, x[1]).astype(np.int64).ravel()
    reduction = a.pop("reduction", "mean")
    return "cross_entropy", {"reduction": reduction}, [logits, target], [y[0].ravel() if reduction == "none" else y[0]]


def cast(a, x, y):
    a.pop("to")
    source, target = (DTYPES.get(each[0].dtype.name, "") for each in (x, y))
    need("f" in source and "f" in target, "is between six floats")
    saturates = a.pop("saturate", 1)
    need(not target.startswith("f8") or saturates == (target == "f8e4m3fn"), "saturates in f8e4m3fn alone")
    return "cast", {"out_dtype": target}, x, y


def quantization(op):
    def translate(a, x, y):
        codes = (y if op == "quantize" else x)[0].dtype
        need(codes.name in ("int8", "uint8") and not a.pop("block_size", 0), "has 8-bit codes, and no blocks")
        a.pop("output_dtype", None)
        zero_point = x[2] if len(x) > 2 else np.zeros(x[1].shape, codes)
        attrs = {"axis": a.pop("axis", 1) if x[1].size > 1 else 0, "out_dtype": DTYPES[y[0].dtype.name]}
        return op, attrs, [x[0], x[1].ravel(), zero_point.ravel()], y

    return translate


TRANSLATIONS = {
    **{kind: same(kind.lower()) for kind in ("Relu", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt")},
    **{kind: same(op, 2) for kind, op in {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}.items()},
    **{kind: comparison(kind.lower()) for kind in ("Less", "Greater", "Equal")},
    **{f"Reduce{kind}": reduction(f"reduce_{kind.lower()}") for kind in ("Sum", "Mean", "Max", "Min")},
    "Max": same("maximum", 2),
    "Min": same("minimum", 2),
    "GreaterOrEqual": comparison("greater_equal"),
    "Gelu": same("gelu", approximate="approximate"),
    "Swish": without_alpha(same("silu")),
    "SwiGLU": without_alpha(same("swiglu", 2)),
    "GeGLU": same("geglu", 2, approximate="approximate"),
    "Softmax": same("softmax", axis="axis"),
    "LogSoftmax": same("log_softmax", axis="axis"),
    "LayerNormalization": norm("layer_norm"),
    "RMSNormalization": norm("rms_norm"),
    "GroupNormalization": group_norm,
    "MatMul": matmul,
    "CumSum": cumsum,
    "ArgMax": argmax,
    "TopK": top_k,
    "GatherElements": indexed("gather"),
    "ScatterElements": indexed("scatter_add"),
    "Pad": pad,
    "MaxPool": pool("max"),
    "AveragePool": pool("avg"),
    "GlobalMaxPool": global_pool("max"),
    "GlobalAveragePool": global_pool("avg"),
    "Conv": conv,
    "Attention": attention,
    "RotaryEmbedding": rotary_embedding,
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "Cast": cast,
    "QuantizeLinear": quantization("quantize"),
    "DequantizeLinear": quantization("dequantize"),
}
# Its answer is written with four decimals, so it is right to about ten bits.
FOUR_DECIMALS = "test_averagepool_2d_ceil_last_window_starts_on_pad"
MODULES = {"GreaterOrEqual": "greater_or_equal", "SoftmaxCrossEntropyLoss": "softmax_cross_entropy_loss"}


def tensor(x):
    if x is None:
        return None
    need(x.dtype.name in DTYPES, f"takes no {x.dtype}")
    bits = np.array(x, order="C").ravel().view(f"u{x.itemsize}")
    return {"dtype": DTYPES[x.dtype.name], "shape": x.shape, "data": [hex(each) for each in bits.tolist()]}


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)


def as_case(test):
    node, (inputs, outputs) = test.model.graph.node[0], test.data_sets[0]
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in given.items()}
    inputs = iter(inputs)
    x = [as_array(next(inputs)) if name else None for name in node.input]
    op, attrs, x, y = TRANSLATIONS[node.op_type](attributes, x, [as_array(each) for each in outputs])
    need(not attributes, f"has no {', '.join(attributes)}")
    # The typed operators are otherwise held to their own order of summation.
    allow = ["fast-math" if test.name == FOUR_DECIMALS else "rounding"]
    tensors = {"inputs": list(map(tensor, x)), "expect": list(map(tensor, y))}
    return {"name": test.name, "op": op, "attrs": attrs, **tensors, "allow": allow}


warnings.simplefilter("ignore")
for kind in TRANSLATIONS:
    importlib.import_module(f"{node_tests.__name__}.{MODULES.get(kind, kind.lower())}")
translated = set()
for test in node_tests._NodeTestCases:
    nodes = test.model.graph.node
    if len(nodes) == 1 and nodes[0].op_type in TRANSLATIONS and "_expanded" not in test.name:
        try:
            print(json.dumps(as_case(test)))
            translated.add(nodes[0].op_type)
        except Inexpressible as reason:
            print(f"{test.name}: ours {reason}", file=sys.stderr)
assert translated == set(TRANSLATIONS), set(TRANSLATIONS) - translated
