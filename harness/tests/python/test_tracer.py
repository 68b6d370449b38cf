"""The tracer's bounds hold PyTorch's own results, and do not hold results that are a little off."""

import math

import numpy as np
import opdiff
import pytest
import torch
from opdiff import axis, tensor
from torch.nn import functional as F

ROWS = {"x": "... d"}
PAIR = {"x": "... d", "y": "... d"}
WEIGHTED = {"x": "... d", "w": "d"}
POSITIVE = {"x": tensor("... d", positive=True)}
HEADS = {"q": "b h s d", "k": "b h t d", "v": "b h t d"}


def assigned(x, y):
    out = torch.empty_like(x)
    out[..., ::2] = x[..., ::2] * y[..., ::2]
    out[..., 1::2] = x[..., 1::2].tanh()
    out[..., :1] += 1
    return out


def through_a_view(x, y):
    out = x * y
    flipped = out.transpose(0, -1)
    flipped.mul_(3).add_(1)
    torch.sub(out.detach(), 1, out=x.new_empty(0))
    return out


def masked(x, y):
    out = x.tanh().clone()
    out[y > 0] = 0.1
    return out.masked_fill(y < -1, 0.3) + torch.where(x > y, x, 0.5)


def recurrence(x):
    state, steps = torch.zeros_like(x[:, 0]), []
    for step in range(min(x.shape[1], 6)):
        state = 0.5 * state + x[:, step]
        steps.append(state)
    return torch.stack(steps, 1)


def by_hand(q, k, v):
    scores = torch.einsum("bhsd,bhtd->bhst", q.float(), k.float()).tanh() / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
    return ((weights / weights.sum(-1, keepdim=True)) @ v.float()).to(q.dtype)


def complex_rotary(x):
    angles = torch.outer(torch.arange(x.shape[0]), 100 ** -(torch.arange(0, x.shape[1], 2) / x.shape[1]))
    turns = torch.polar(torch.ones_like(angles), angles).to(x.device, copy=True)
    pairs = torch.view_as_complex(x.float().clone(memory_format=torch.contiguous_format).unflatten(1, (-1, 2)))
    return (torch.view_as_real(pairs * turns).flatten(1) * 3).to(x.dtype)


def quantized(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-4) / 127
    return scale, (x.float() / scale).round().clamp(-127, 127).to(torch.int8)


def routed(x):
    return x.detach().float().topk(1, -1).values * 2 + x.gather(-1, x.argmax(-1, keepdim=True))


REFERENCES = {
    "slice assignment": (PAIR, assigned),
    "in place through a view": (PAIR, through_a_view),
    "masks": (PAIR, masked),
    "a loop": ({"x": "b t d"}, recurrence),
    "softmax": ({"x": "*a n *b", "dim": axis("x")}, lambda x, dim: x.float().softmax(dim).to(x.dtype)),
    "log_softmax": (ROWS, lambda x: x.float().log_softmax(-1)),
    "logsumexp": (ROWS, lambda x: x.float().logsumexp(-1)),
    "layer_norm": (WEIGHTED, lambda x, w: F.layer_norm(x.float(), w.shape, w.float(), None, 1e-2)),
    "rms_norm": (WEIGHTED, lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)),
    "normalize": (ROWS, lambda x: F.normalize(x.float(), dim=-1)),
    "moments": (ROWS, lambda x: torch.var_mean(x.float(), -1, correction=0)),
    "gated": (PAIR, lambda x, y: (F.silu(x) * y, F.gelu(x) * y, F.gelu(x, approximate="tanh") * y)),
    "activations": (ROWS, lambda x: (F.softplus(x), F.elu(x), F.leaky_relu(x), x.relu() ** 2, x.float().sigmoid())),
    "scalars": (ROWS, lambda x: (x + 0.1, 0.3 - x, x * 0.7, x / 3, (x > 0.1) * x, x.clamp(-0.1, 0.7))),
    "remainders": (ROWS, lambda x: (x.float().tanh() * 5 % 1.5, x.float().tanh().mul(5).fmod(-2))),
    "powers": (POSITIVE, lambda x: (x.float() ** 1.5, x.log2(), x.sqrt(), x.float().reciprocal(), x.log1p())),
    "linear": ({"x": "... k", "w": "n k", "b": "n"}, lambda x, w, b: F.linear(x.float(), w.float(), b.float())),
    "attention": (HEADS, lambda q, k, v: F.scaled_dot_product_attention(q.tanh(), k.tanh(), v, is_causal=True)),
    "attention by hand": (HEADS, by_hand),
    "convolution": ({"x": "b 2*c n+4", "w": "2*o c 3"}, lambda x, w: F.conv1d(x.float(), w.float(), None, 2, 1, 2, 2)),
    "pooling": ({"x": "b c h+1 w+1"}, lambda x: (F.max_pool2d(x.float(), 2), F.avg_pool2d(x.float(), 3, 2, 1))),
    "cross entropy": (
        {"x": "n v", "target": tensor("n", index_below="v")},
        lambda x, target: F.cross_entropy(x.float(), target, label_smoothing=0.1),
    ),
    "embedding": ({"w": "v d", "at": tensor("...", index_below="v")}, lambda w, at: F.embedding(at, w.float() * 3)),
    "index_add": (
        {"x": "n d", "at": tensor("m", index_below="n"), "y": "m d"},
        lambda x, at, y: x.float().index_add(0, at, y.float()),
    ),
    "moves": (ROWS, lambda x: F.pad(torch.cat([x.float() * 3, x.float().flip(-1)], -1).roll(1, -1), (1, 2), value=0.1)),
    "running sum": (ROWS, lambda x: x.float().cumsum(-1)),
    "extremes": (ROWS, lambda x: (x.max(-1), (x.float() * 3).amin(-1), x.sort(stable=True, descending=True))),
    "top-k": (ROWS, routed),
    "8-bit floats": (ROWS, lambda x: (x.tanh(), (x.detach().float().tanh() * 448).to(torch.float8_e4m3fn))[::-1]),
    "quantization": (ROWS, quantized),
    "complex rotary": ({"x": "s 2*h"}, complex_rotary),
}


def off(function):
    """With every floating-point result a sixteenth too large."""

    def kernel(*inputs, **attrs):
        _, results = opdiff._convention.form_and_tensors(function(*inputs, **attrs))
        return [each * 1.0625 if each.is_floating_point() and each.itemsize > 1 else each for each in results]

    return kernel


@pytest.mark.parametrize("name", REFERENCES)
def test_pytorch_passes_and_a_slip_does_not(name):
    signature, function = REFERENCES[name]
    op = opdiff.operator(**signature)(function)
    op.check(function, cases=40, backward=True)
    op.check(function, cases=27, seed=1, dtypes=["f64", "f16"])
    # PyTorch's fused attention uses a processor's bf16 instructions, which read subnormals as zero.
    op.check(function, cases=13, seed=1, dtypes=["bf16"], allow=["flush-subnormals"] if name == "attention" else [])
    with pytest.raises(opdiff.Mismatch, match="outside its bound|wrong value"):
        opdiff.compare(off(function), op, *example(signature), **({"dim": 0} if "dim" in signature else {}))


def example(signature):
    noise = torch.Generator().manual_seed(0)
    for each in signature.values():
        if shape := getattr(each, "shape", each if isinstance(each, str) else None):
            lengths = [
                1 if word[0] in "*." else eval(word, {}, dict.fromkeys("bcdhkmnostvw", 4)) for word in shape.split()
            ]
            values = torch.rand(lengths, generator=noise)
            yield (values * 4).long() if getattr(each, "index_below", None) else values + 0.5


def test_a_module_is_traced_with_its_parameters():
    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True, norm_first=True)
    opdiff.compare(block, block, torch.randn(2, 3, 8), backward=True)
    assert all(each.grad is None for each in block.parameters())
    linear, other = torch.nn.Linear(8, 3), torch.nn.Linear(8, 3)
    opdiff.operator(input="... 8", dtypes="f32")(linear).check(linear, cases=20)
    with pytest.raises(opdiff.Mismatch):
        opdiff.compare(other, linear, torch.randn(8))


def test_a_module_may_be_named_like_a_built_in_operator():
    for module in (torch.nn.Softmax(-1), torch.nn.Conv2d(2, 3, 2)):
        assert opdiff.compare(module, module, torch.randn(1, 2, 3, 3)).checked == 1


def test_complex_numbers_can_be_converted():
    def turned(x):
        return torch.view_as_real(((x * 3).to(torch.complex64) * 1j).to(torch.complex128))

    x = torch.rand(5) + 1
    opdiff.compare(turned, turned, x)
    with pytest.raises(opdiff.Mismatch):
        opdiff.compare(off(turned), turned, x)


def test_moves_and_single_steps_are_held_to_the_bit():
    x, y = torch.randn(2, 50, generator=torch.Generator().manual_seed(0))
    for function in (torch.add, torch.mul, lambda x, y: torch.cat([x, y]), lambda x, y: x.half()):
        with pytest.raises(opdiff.Mismatch):
            opdiff.compare(lambda x, y, f=function: torch.nextafter(*[f(x, y)] * 1, f(x, y) + 1), function, x, y)


def test_a_kernel_may_be_more_exact_but_not_less():
    def rounds(x, w):
        return (x.float() * 1.1).to(torch.bfloat16).float() * w

    def exact(x, w):
        return x * 1.1 * w

    opdiff.operator(**WEIGHTED)(rounds).check(exact, dtypes="f32", cases=50)
    with pytest.raises(opdiff.Mismatch):
        opdiff.operator(**WEIGHTED)(exact).check(rounds, dtypes="f32", cases=50)


def test_a_choice_that_rounding_could_decide_is_unchecked_and_never_passed():
    def pick(x, y):
        return y[(x * 3 / 3 - x).argmax()]

    with pytest.raises(opdiff.Mismatch, match="no bound") as raised:
        opdiff.compare(pick, pick, torch.rand(9) + 1, torch.rand(9))
    assert not raised.value.report.findings and raised.value.report.unchecked == 1


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: torch.lgamma(x * 2), "aten.lgamma"),
        (lambda x: torch.fft.rfft(x).abs(), "_fft_r2c"),
        (lambda x: x + torch.rand_like(x), "random"),
        (lambda x: x / x.exp().sum().item(), "leaves PyTorch"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "Tensor.numpy"),
        (lambda x: (x * 3).view(torch.int32) + 1, "bits"),
    ],
)
def test_a_step_without_a_rule_is_named_with_its_line(function, words):
    with pytest.raises(opdiff.DefinitionError, match=words) as raised:
        opdiff.compare(function, function, torch.rand(8) + 1)
    assert f"test_tracer.py:{function.__code__.co_firstlineno}: (lambda x:" in str(raised.value)


def test_a_drawn_call_that_would_cost_too_much_is_skipped():
    def reference(x):
        return (x.tanh() @ x.tanh().T).softmax(-1) @ x + sum(x.unbind())

    def kernel(x):
        lengths.append(len(x))
        return reference(x)

    lengths = []
    opdiff.operator(x="s 2")(reference).check(kernel, sizes={"s": [2, 40, 100_000]}, cases=30, dtypes="f32")
    assert set(lengths) == {2, 40}


def test_a_large_tensor_is_judged_to_its_last_element():
    def reference(x):
        return x.T.tanh() * x.square().mean(0)[:, None]

    def kernel(x):
        y = reference(x)
        y[-1, -2] *= 1.01
        return y

    x = torch.rand(600, 700) + 1
    opdiff.compare(reference, reference, x)
    with pytest.raises(opdiff.Mismatch, match=r"\[699, 598\]; 1 of 420000"):
        opdiff.compare(kernel, reference, x)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_running_statistics_are_outputs_and_hidden_state_is_refused(mode):
    def norm(x, mean, var, momentum=0.1):
        return F.batch_norm(x, mean, var, training=True, momentum=momentum)

    module = torch.nn.BatchNorm1d(3)
    with mode():
        inputs = torch.randn(8, 3, generator=torch.Generator().manual_seed(0)), torch.ones(3), torch.ones(3)
        opdiff.compare(norm, norm, *inputs)
        with pytest.raises(opdiff.Mismatch, match="output 1 is mean"):
            opdiff.compare(lambda *inputs: norm(*inputs, momentum=0.11), norm, *inputs)
        with pytest.raises(opdiff.DefinitionError, match="outlives the call"):
            opdiff.compare(module, module, inputs[0])
        assert module.num_batches_tracked == 0 and not module.running_mean.any()
        opdiff.compare(module.eval(), module, inputs[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION"])
def test_either_gradient_of_a_16_bit_attention_passes(dtype, backend):
    def kernel(q, k, v):
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
            return F.scaled_dot_product_attention(q, k, v)

    def frozen_key(q, k, v):
        return kernel(q, k * 0.5 + k.detach() * 0.5, v)

    inputs = torch.randn(3, 1, 2, 8, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    opdiff.compare(kernel, F.scaled_dot_product_attention, *inputs, backward=True)
    with pytest.raises(opdiff.Mismatch, match="output 2"):
        opdiff.compare(frozen_key, F.scaled_dot_product_attention, *inputs, backward=True)
