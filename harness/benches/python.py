"""Times the Python package on RMSNorm, on one core: `taskset -c 0 python harness/benches/python.py`."""

import resource
import time
from collections.abc import Callable
from typing import Any

import opdiff
import torch


@opdiff.operator(x="... d", weight="d", eps=[1e-5, 1e-6])
def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def kernel(x: Any, weight: Any, eps: float) -> Any:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def median_seconds(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return sorted(times)[2]


torch.set_num_threads(1)
print(f"check: {1000 / median_seconds(lambda: rms_norm.check(kernel, cases=1000)):.0f} cases a second")

x, weight = torch.randn(4096, 4096).half(), torch.randn(4096).half()
judged = median_seconds(lambda: opdiff.compare(kernel, rms_norm, x, weight, eps=1e-6))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
x, weight = x.double(), weight.double()
plain = median_seconds(lambda: rms_norm(x, weight, eps=1e-6))
print(
    f"compare: {judged:.2f} s, {judged / plain:.1f} times the reference's {plain:.2f} s in f64; {peak:.2f} GB at most"
)
