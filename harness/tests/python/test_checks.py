"""The three ways in, their options and their reports."""

import json
import pickle

import numpy as np
import opdiff
import pytest
import torch
from torch.nn import functional as F


@opdiff.operator(x="... d", weight="d", eps=[1e-5, 1e-6])
def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def right(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


def short(x, weight, eps):
    """Its sum stops at 64 elements."""
    wide = x.float()
    return (wide * torch.rsqrt(wide[..., :64].pow(2).sum(-1, keepdim=True) / x.shape[-1] + eps)).to(x.dtype) * weight


def failure(check, *arguments, **options):
    with pytest.raises(opdiff.Mismatch) as raised:
        check(*arguments, **options)
    return raised.value


def repeats(finding, **names):
    return failure(exec, finding.repeat, {"opdiff": opdiff, "torch": torch, "np": np, **names}).report.findings[0]


def test_a_right_kernel_passes_and_the_operator_is_still_its_function():
    report = rms_norm.check(right, cases=100)
    assert (report.passed, report.checked, report.unsupported, report.findings) == (True, 100, 0, [])
    assert list(report.json["matrix"]["rms_norm"]) == ["bf16", "f16", "f32"]
    assert rms_norm(torch.ones(2), torch.ones(2), eps=0).tolist() == [1, 1]


def test_a_finding_is_small_explained_and_repeats():
    error = failure(rms_norm.check, short, dtypes=[torch.float32])
    [finding] = error.report.findings
    x, weight = finding.inputs
    assert (x.shape, x.dtype, finding.kind) == ((65,), torch.float32, "value")
    assert "passes with d = 64, fails with 65" in finding.diagnosis
    assert "times the bound" in str(error) and len(str(error).splitlines()) < 30
    assert not torch.allclose(short(x, weight, **finding.attrs), right(x, weight, **finding.attrs), rtol=1e-6, atol=0)
    assert repeats(finding, short=short, rms_norm=rms_norm).kind == "value"
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_finding_keeps_its_strides_and_a_layout_narrows_the_draw():
    def packed_only(x, weight, eps):
        return right(x.as_strided(x.shape, torch.empty(x.shape).stride()) if 0 not in x.stride() else x, weight, eps)

    def checked(x, weight, eps):
        assert x.is_contiguous() and min(x.stride()) >= 0
        return right(x, weight, eps)

    rms_norm.check(packed_only, layout="packed", cases=50)
    [finding] = failure(rms_norm.check, checked).report.findings
    assert not finding.inputs[0].is_contiguous()
    assert repeats(finding, checked=checked, rms_norm=rms_norm).kind == "failed"


def test_a_finding_with_many_values_repeats_from_a_file():
    x = torch.randn(5, 100)
    [finding] = failure(opdiff.compare, short, rms_norm, x, x[0], 1e-5).report.findings
    assert "from_file" in finding.repeat and torch.equal(finding.inputs[0], x)
    assert repeats(finding, short=short, rms_norm=rms_norm).inputs[0].equal(x)


def test_runs_are_seeded_and_keep_to_their_sizes():
    def shapes(**options):
        seen = []
        rms_norm.check(lambda x, *rest, **attrs: seen.append(x.shape) or right(x, *rest, **attrs), cases=60, **options)
        return seen

    assert shapes() == shapes() != shapes(seed=1)
    assert {shape[-1] % 8 for shape in shapes(sizes={"d": range(8, 8193, 8)})} == {0}
    assert max(shape.numel() for shape in shapes(max_elements=20)) <= 20
    rms_norm.check(short, sizes={"d": range(1, 65)}, cases=100)


def test_a_wrong_gradient_is_found_only_with_backward():
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight, eps):
            context.save_for_backward(x, weight)
            context.eps = eps
            return right(x, weight, eps)

        @staticmethod
        def backward(context, grad):
            with torch.enable_grad():
                x, weight = (each.detach().requires_grad_() for each in context.saved_tensors)
                dx, dw = torch.autograd.grad(right(x, weight, context.eps), (x, weight), grad)
            return dx, dw * (2 if x.numel() > 3 * len(weight) else 1), None

    def kernel(x, weight, eps):
        return Norm.apply(x, weight, eps)

    rms_norm.check(kernel, cases=40)
    rms_norm.check(kernel, cases=40, backward="x")
    [finding] = failure(rms_norm.check, kernel, backward=True, dtypes="f32").report.findings
    assert "output 2 is the gradient of weight" in finding.diagnosis
    assert [each.numel() for each in finding.inputs] == [4, 1, 4]
    assert repeats(finding, kernel=kernel, rms_norm=rms_norm).kind == "value"
    assert "no output has a gradient" in str(failure(rms_norm.check, torch.no_grad()(right), backward=True, cases=3))


def test_inputs_are_written_only_where_the_reference_or_the_caller_says_so():
    @opdiff.operator(x="... d", total="... d")
    def add_into(x, total):
        total += x

    add_into.check(lambda x, total: total.add_(x) is None or None, cases=60)
    assert "reference updates in place" in str(failure(add_into.check, lambda x, total: None))
    double = opdiff.operator(x="... d")(lambda x: x * 2)
    assert "overwrites=" in str(failure(double.check, lambda x: x.mul_(2), layout="packed"))
    double.check(lambda x: x.mul_(2), overwrites="x", cases=60)
    failure(double.check, lambda x: x.mul_(3), overwrites=True)


def test_attributes_of_any_kind_reach_both_functions():
    seen = set()

    @opdiff.operator(x="n", act=[torch.tanh, torch.relu], scale=[None, 2], shift=range(3))
    def activate(x, act, scale, shift):
        return act(x * (scale or 1)) + shift

    activate.check(lambda x, **attrs: seen.add(tuple(attrs.values())) or activate(x, **attrs), cases=150, dtypes="f32")
    assert len(seen) == 12


def test_compare_passes_on_whatever_is_no_tensor():
    def reference(pair, scale, *, bias):
        return {"sum": pair[0] * scale + bias, "parts": (pair[1].sum(-1), None)}

    x = torch.randn(3, 40)
    opdiff.compare(reference, reference, (x, x.half()), 0.5, bias=x[0])
    wrong = failure(opdiff.compare, lambda pair, scale, bias: pair, reference, (x, x), -np.inf, bias=1)
    assert 'reference, (x0, x1), float("-inf"), bias=1)' in wrong.report.findings[0].repeat


def test_a_keyword_that_the_reference_names_is_no_option():
    def mix(x, values, time):
        return x + values * time

    opdiff.check(mix, mix, torch.randn(4), values=torch.randn(4), time=0, cases=10)


def test_outputs_are_paired_by_their_keys_and_places():
    def named(x):
        return {"low": x.floor(), "high": x.ceil()}

    x = torch.arange(4) + 0.5
    opdiff.compare(lambda x: {"high": x.ceil(), "low": x.floor(), "none": None}, named, x)
    failure(opdiff.compare, lambda x: {"high": x.floor(), "low": x.ceil()}, named, x)
    assert "['high'], ['low']" in str(failure(opdiff.compare, lambda x: {"hi": x.ceil(), "lo": x.floor()}, named, x))
    opdiff.compare(lambda x: [-x, None], torch.neg, x)
    failure(opdiff.compare, lambda x: (x, -x, None), lambda x: (x, None, -x), x)


def test_the_example_is_checked_even_where_no_drawn_call_is_like_it():
    def loss(x, target):
        return F.cross_entropy(x, target, reduction="none")

    x, target = torch.randn(4, 5), torch.tensor([1, -100, 0, 4])
    opdiff.check(loss, loss, x, target, cases=20)
    failure(opdiff.check, lambda x, target: loss(x, target.clamp(min=0)), loss, x, target, cases=5)
    x[0, 0] = torch.nan
    failure(opdiff.check, lambda x: x.nan_to_num(0), lambda x: x * 1, x, cases=5)


def test_an_axis_of_one_stays_unless_it_is_a_batch():
    def kernel(x, scale):
        seen.add((x.shape[0], x.shape[1], scale.shape[0], scale.shape[1]))
        return x * scale

    seen = set()
    opdiff.check(kernel, torch.mul, torch.randn(1, 1, 8), torch.randn(1, 1, 8), cases=30)
    assert len(seen) > 1 and all(batch == other and (a, b) == (1, 1) for batch, a, other, b in seen)


def test_check_ties_the_axes_that_the_reference_needs_equal():
    def reference(x, w, gate, at):
        return ((x @ w).view(-1, 4, w.shape[1] // 4).flatten(1) * gate.chunk(2)[0])[at]

    def kernel(*inputs):
        seen.append([each.shape for each in inputs])
        return reference(*inputs)

    seen = []
    opdiff.check(
        kernel, reference, torch.randn(8, 8), torch.randn(8, 8), torch.randn(16), torch.tensor([1, 7]), cases=80
    )
    assert seen[0] == [(8, 8), (8, 8), (16,), (2,)]
    assert all(x[1] == w[0] and w[1] % 4 == 0 for x, w, _, _ in seen)
    assert all(len(set(lengths)) > 3 for lengths in zip(*((x[0], x[1], w[1], at[0]) for x, w, _, at in seen)))
    error = failure(opdiff.check, short, rms_norm.__wrapped__, torch.randn(4, 32), torch.randn(32), 1e-5)
    assert error.report.findings[0].inputs[0].shape == (1, 65)
    assert "guessed to be x='n1 n0', weight='n0'" in str(error)


def test_built_in_operators_take_numpy_and_torch_kernels():
    def softmax(x, axis):
        powers = np.exp(x.astype("f8") - x.max(axis, keepdims=True))
        return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)

    opdiff.ops.softmax.check(softmax, cases=100, values="finite")
    opdiff.ops.matmul.check(lambda a, b: (a.float() @ b.float()).to(a.dtype), cases=60)
    opdiff.ops.less_equal.check(lambda a, b: a <= b, cases=60)
    [finding, *_] = failure(opdiff.ops.softmax.check, lambda x, axis: np.exp(x), values="finite").report.findings
    assert isinstance(finding.inputs[0], np.ndarray)
    assert repeats(finding, kernel=lambda x, axis: np.exp(x), ml_dtypes=__import__("ml_dtypes")).kind == "value"
    assert opdiff.ops.cumsum(np.ones(3, "f4"), axis=0).tolist() == [1, 2, 3]
    with pytest.raises(AttributeError, match="did you mean softmax"):
        opdiff.ops.sofmax  # noqa: B018


def test_numpy_kernels_need_no_pytorch(sh):
    script = """
import sys, numpy as np, opdiff
opdiff.ops.cumsum.check(lambda x, axis: np.cumsum(x, axis), dtypes="f32", cases=50, isolate=True)
assert "torch" not in sys.modules
"""
    sh("python mine.py && test ! -e .opdiff", mine_py=script)


def test_a_run_that_checks_nothing_does_not_pass():
    def declines(x, weight, eps):
        raise NotImplementedError

    assert failure(rms_norm.check, declines, cases=10).report.unsupported == 10
    failure(rms_norm.check, right, cases=0)


def test_a_step_that_pytorch_lacks_is_a_failure_and_not_a_refusal():
    def kernel(x):
        return x * 2 + 0 * torch.special.airy_ai(torch.zeros_like(x))

    [finding] = failure(opdiff.operator(x="n")(lambda x: x * 2).check, kernel, cases=20).report.findings
    assert finding.kind == "failed" and "not implemented for" in finding.message


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"case": 5}, TypeError, "did you mean 'cases'"),
        ({"rtol": 0.1}, TypeError, "no tolerance"),
        ({"cases": -1}, ValueError, "cases must be"),
        ({"dtypes": ["fp17"]}, ValueError, "unknown dtype"),
        ({"allow": "tf33"}, ValueError, 'did you mean "tf32"'),
        ({"layout": "dense"}, ValueError, "packed"),
        ({"sizes": {"n": 4}}, ValueError, 'no length "n"'),
        ({"backward": ["bias"]}, ValueError, "no input 'bias'"),
    ],
)
def test_a_bad_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        rms_norm.check(right, **options)


def test_a_bad_definition_is_never_blamed_on_the_kernel():
    with pytest.raises(opdiff.DefinitionError, match="is not a length"):
        opdiff.operator(x="b, d")(lambda x: x)
    with pytest.raises(opdiff.DefinitionError, match="missing a required argument: 'w'"):
        opdiff.operator(x="d")(lambda x, w: x)
    with pytest.raises(opdiff.DefinitionError, match="list of choices"):
        opdiff.operator(x="d", eps=1e-5)(lambda x, eps: x)
    with pytest.raises(opdiff.DefinitionError, match="must match the size") as raised:
        opdiff.operator(x="n+1", y="m+1")(lambda x, y: x + y).check(torch.add)
    assert isinstance(raised.value.__cause__, RuntimeError)


def test_an_interrupt_ends_the_run():
    def interrupted(x, weight, eps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rms_norm.check(interrupted)
    assert rms_norm.check(right, cases=5).checked == 5


def test_bench_checks_first_and_gates(tmp_path):
    def wasteful(x, weight, eps):
        return [right(x, weight, eps) for _ in range(50)][0]

    x, path = torch.randn(16, 256), tmp_path / "speed.json"
    report = opdiff.bench(right, rms_norm, x, x[0], 1e-5, against=[wasteful], json=path)
    assert [row["backend"] for row in report["rows"] if row["median_ns"]] == ["right", "reference", "wasteful"]
    assert json.loads(path.read_text()) == report
    with pytest.raises(AssertionError, match="wrong"):
        opdiff.bench(short, rms_norm, x, x[0], 1e-5)
    with pytest.raises(AssertionError, match="slower"):
        opdiff.bench(wasteful, rms_norm, x, x[0], 1e-5, max_slowdown=0.5)


def test_inputs_share_a_storage_in_drawn_and_given_calls():
    def subtract(a, b):
        return a - b

    def kernel(a, b):
        is_same = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        return torch.zeros_like(a) if is_same else a - b

    with pytest.raises(opdiff.Mismatch, match="only when a and b share a storage") as raised:
        opdiff.operator(a="m n", b="m n")(subtract).check(kernel, dtypes=["f32"], cases=200)
    (finding,) = raised.value.report.findings
    assert not kernel(*finding.inputs).equal(subtract(*finding.inputs))
    with pytest.raises(opdiff.Mismatch):
        exec(finding.repeat, {"opdiff": opdiff, "torch": torch, "kernel": kernel, "subtract": subtract})
    both = torch.arange(6.0)
    opdiff.compare(kernel, subtract, both[3:].clone(), both[:3])
    with pytest.raises(opdiff.Mismatch):
        opdiff.compare(kernel, subtract, both[3:], both[:3])


def test_a_given_call_may_have_offsets_past_32_bits():
    def kernel(x):
        return x.as_strided(x.shape, [stride % 2**32 for stride in x.stride()]) * 2

    x = opdiff.strided(torch.arange(6.0).reshape(2, 3), (2**32, 1))
    opdiff.compare(lambda x: x + x, lambda x: x * 2, x)
    with pytest.raises(opdiff.Mismatch):
        opdiff.compare(kernel, lambda x: x * 2, x)


def test_a_reference_that_updates_its_input_in_one_dtype_is_refused():
    op = opdiff.operator(x="n")(lambda x: x.half().mul_(2).to(x.dtype) + 1)
    with pytest.raises(opdiff.DefinitionError, match="not in every call"):
        op.check(lambda x: x * 2 + 1, dtypes=["f16", "f32"], sizes={"n": [3]}, cases=30)


def test_a_reference_that_updates_its_input_at_one_length_is_refused():
    op = opdiff.operator(x="n")(lambda x: (x.mul_(2) if len(x) == 3 else x * 2) + 1)
    with pytest.raises(opdiff.DefinitionError, match="not in every call"):
        op.check(lambda x: x * 2 + 1, dtypes=["f32"], sizes={"n": [2, 3, 4, 7]}, cases=60)
