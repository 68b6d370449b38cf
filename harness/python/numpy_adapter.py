"""NumPy as a backend. It has no pooling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = f"NumPy {np.__version__}"
# NumPy documents that products and running sums are accumulated in their own dtype.
ALLOW = {"reduce_prod": ["narrow-accumulator"], "cumsum": ["narrow-accumulator"]}

Array = NDArray[Any]
np.seterr(all="ignore")


def replication_pad(x: Array, padding: list[int], **_: Any) -> Array:
    pairs = list(zip(padding[::2], padding[1::2]))[::-1]
    if min(padding, default=0) < 0:
        raise NotImplementedError("np.pad does not crop")
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, mode="edge")


def reduce_prod(x: Array, axes: list[int] | None, keep_dims: bool, out: Array, **_: Any) -> None:
    if x.ndim == 0 or axes == []:
        raise NotImplementedError("NumPy multiplies by one where opdiff copies")
    np.prod(x, None if axes is None else tuple(axes), dtype=x.dtype, out=out, keepdims=keep_dims)


def less_equal(a: Array, b: Array, out: Array, **_: Any) -> None:
    np.less_equal(a, b, out=out)


def matmul(a: Array, b: Array, out: Array, **_: Any) -> None:
    np.matmul(a, b, out=out)


def cumsum(x: Array, axis: int, out: Array, **_: Any) -> None:
    np.cumsum(x, axis, out=out)


def gather(x: Array, index: Array, axis: int, **_: Any) -> Array:
    # NumPy would broadcast an index that is shorter than x on the other axes.
    corner = tuple(slice(None if n == axis % x.ndim else length) for n, length in enumerate(index.shape))
    return np.take_along_axis(x[corner], index, axis)
