"""Liger's Triton kernels under the interpreter. `docs/library-faults.md` explains what is found."""

import numpy as np
import opdiff
import pytest
import torch
import triton.language as tl
from liger_kernel.ops import layer_norm, rms_norm
from liger_kernel.transformers import functional as liger
from torch.nn import functional as F
from triton.runtime import interpreter

# The interpreter's bf16 is wrong, and Liger refuses longer rows.
TERMS = {"dtypes": ["f32", "f16"], "cases": 300, "backward": True, "max_elements": 65536}
LOGITS = {"x": "n v", "target": opdiff.tensor("n", index_below="v")}


@pytest.fixture(autouse=True)
def complete_the_interpreter(monkeypatch):
    """It has no libdevice, and leaves a float argument a Python number."""

    def converted(argument, convert=interpreter._implicit_cvt):
        if not isinstance(argument, float):
            return convert(argument)
        return tl.tensor(interpreter.TensorHandle(np.float32([argument]), tl.float32), tl.float32)

    monkeypatch.setattr(interpreter, "_implicit_cvt", converted)
    for module in (rms_norm, layer_norm):
        monkeypatch.setattr(module, "rsqrt", lambda x: tl.rsqrt(x))


def test_rms_norm():
    @opdiff.operator(x="... d", weight="d")
    def reference(x, weight):
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight

    print(reference.check(lambda x, weight: liger.liger_rms_norm(x, weight, 1e-6), overwrites="grad", **TERMS))


def test_layer_norm():
    reference = opdiff.operator(x="... d", w="d", b="d")(lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5))
    print(reference.check(lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5), **TERMS))


def test_swiglu():
    reference = opdiff.operator(a="... d", b="... d")(lambda a, b: F.silu(a) * b)
    print(reference.check(liger.liger_swiglu, overwrites=["a", "b"], **TERMS))


def test_rotary():
    @opdiff.operator(q="b h s 2*d", k="b g s 2*d", cos="1 s d", sin="1 s d")
    def reference(q, k, cos, sin):
        return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1))]

    def kernel(q, k, cos, sin):
        return liger.liger_rope(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))

    print(reference.check(kernel, overwrites=["q", "k", "grad0", "grad1"], **TERMS | {"backward": ["q", "k"]}))


def test_cross_entropy_loses_digits_beside_large_logits():
    reference = opdiff.operator(**LOGITS)(lambda x, target: F.cross_entropy(x.float(), target).to(x.dtype))
    with pytest.raises(opdiff.Mismatch) as raised:
        reference.check(liger.liger_cross_entropy, dtypes="f32")
    print(raised.value)
    assert raised.value.report.findings[0].inputs[0].abs().max() > 10


def test_cross_entropy_of_transposed_logits_has_no_gradient():
    @opdiff.operator(**LOGITS)
    def reference(x, target):
        """In Liger's own form, and with the rounding of its gradient."""
        return (x.float().logsumexp(-1) - x.float().gather(-1, target[:, None])[:, 0]).mean().to(x.dtype)

    terms = TERMS | {"overwrites": "x", "dtypes": "f32"}
    print(reference.check(liger.liger_cross_entropy, layout="packed", **terms))
    with pytest.raises(opdiff.Mismatch, match="output 1 is the gradient of x") as raised:
        reference.check(liger.liger_cross_entropy, **terms)
    assert raised.value.report.findings[0].inputs[0].stride(-1) != 1
