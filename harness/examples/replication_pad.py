"""A Python kernel: opdiff fuzz --backend py:replication_pad.py"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def replication_pad(x: NDArray[Any], padding: list[int], **_: Any) -> NDArray[Any]:
    for back, (before, after) in enumerate(zip(padding[::2], padding[1::2]), start=1):
        length = x.shape[-back]
        x = x.take(np.arange(-before, length + after).clip(0, length - 1), axis=-back)
    return x
