"""Checks tensor kernels against a reference, within an error bound that it derives.

    @opdiff.operator(x="... d", weight="d", eps=[1e-5, 1e-6])
    def rms_norm(x, weight, eps):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight

    rms_norm.check(my_kernel)

`compare` and `check` need no signature, only an example call, and `ops` has the built-in operators.
"""

from . import ops
from ._calls import bench, check, compare
from ._errors import DefinitionError
from ._native import __version__
from ._operator import Operator, operator
from ._places import strided
from ._report import Finding, Mismatch, Report
from ._signature import axis, tensor

__all__ = [
    "DefinitionError",
    "Finding",
    "Mismatch",
    "Operator",
    "Report",
    "__version__",
    "axis",
    "bench",
    "check",
    "compare",
    "operator",
    "ops",
    "strided",
    "tensor",
]
