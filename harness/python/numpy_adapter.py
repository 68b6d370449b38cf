"""NumPy as a backend. It has no pooling, no norms and no activations but tanh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = f"NumPy {np.__version__}"
# NumPy documents that products and sums are accumulated in their own dtype.
ALLOW = {op: ["narrow-accumulator"] for op in ("reduce_prod", "cumsum", "reduce_sum", "reduce_mean", "scatter_add")}

Array = NDArray[Any]
np.seterr(all="ignore")


def pad(x: Array, padding: list[int], mode: Any, **keywords: Any) -> Any:
    pairs = list(zip(padding[::2], padding[1::2]))[::-1]
    if min(padding, default=0) < 0:
        raise NotImplementedError("np.pad does not crop")
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, mode, **keywords)


def replication_pad(x: Array, padding: list[int], **_: Any) -> Any:
    return pad(x, padding, "edge")


def reflection_pad(x: Array, padding: list[int], **_: Any) -> Any:
    return pad(x, padding, "reflect")


def constant_pad(x: Array, padding: list[int], value: float, **_: Any) -> Any:
    return pad(x, padding, "constant", constant_values=value)


def reduce_prod(x: Array, axes: list[int] | None, keep_dims: bool, out: Array, **_: Any) -> None:
    if x.ndim == 0 or axes == []:
        raise NotImplementedError("NumPy multiplies by one where opdiff copies")
    np.prod(x, None if axes is None else tuple(axes), dtype=x.dtype, out=out, keepdims=keep_dims)


def writing(function: Any) -> Callable[..., Any]:
    return lambda *inputs, out, **_: function(*inputs, out=out)


def reducing(function: Any) -> Callable[..., Any]:
    def reduce(x: Array, axes: list[int] | None, keep_dims: bool, out: Array, **attrs: Any) -> None:
        wider = {"dtype": out.dtype} if attrs.get("out_dtype") else {}
        function(x, axes and tuple(axes), out=out, keepdims=keep_dims, **wider)

    return reduce


exp, log, sqrt, tanh, matmul = map(writing, (np.exp, np.log, np.sqrt, np.tanh, np.matmul))
add, subtract, multiply, divide = map(writing, (np.add, np.subtract, np.multiply, np.divide))
maximum, minimum, equal, not_equal = map(writing, (np.maximum, np.minimum, np.equal, np.not_equal))
less, less_equal, greater, greater_equal = map(writing, (np.less, np.less_equal, np.greater, np.greater_equal))
reduce_sum, reduce_mean, reduce_max, reduce_min = map(reducing, (np.sum, np.mean, np.max, np.min))


def argmax(x: Array, axis: int, keep_dims: bool, **_: Any) -> Any:
    return np.argmax(x, axis, keepdims=keep_dims)


def cast(x: Array, out_dtype: str, out: Array, **_: Any) -> None:
    # Where PyTorch saturates, ml_dtypes gives NaN.
    out[...] = (np.clip(x.astype(np.float64), -448, 448) if out_dtype == "f8e4m3fn" else x).astype(out.dtype)


def scatter_add(x: Array, index: Array, src: Array, axis: int, out: Array, **_: Any) -> None:
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[axis] = index
    out[...] = x
    np.add.at(out, tuple(places), src)


def cumsum(x: Array, axis: int, out: Array, **_: Any) -> None:
    np.cumsum(x, axis, out=out)


def gather(x: Array, index: Array, axis: int, **_: Any) -> Array:
    # NumPy would broadcast an index that is shorter than x on the other axes.
    corner = tuple(slice(None if n == axis % x.ndim else length) for n, length in enumerate(index.shape))
    return np.take_along_axis(x[corner], index, axis)
