"""The tracer takes the code of real models as it is, and PyTorch's own results pass, gradients included."""

import importlib
from types import SimpleNamespace

import opdiff
import pytest
import torch
from torch.func import functional_call

TERMS = {"dtypes": ["f32"], "cases": 1000, "backward": True}


@pytest.fixture(params=["Llama", "Gemma", "Gemma2", "Qwen2", "Qwen3"])
def model(request):
    """The parts of a model's file, under their names without the model's."""
    name = request.param
    file = importlib.import_module(f"transformers.models.{name.lower()}.modeling_{name.lower()}")
    parts = SimpleNamespace(**{key.removeprefix(name): value for key, value in vars(file).items()})
    parts.config = parts.Config(hidden_size=16, intermediate_size=24, num_attention_heads=2, head_dim=8)
    return parts


def holds_itself(function, terms=TERMS, **signature):
    op = opdiff.operator(**signature)(function)
    print(op.check(function, **terms))

    def slipped(*inputs):
        _, (first, *rest) = opdiff._convention.form_and_tensors(function(*inputs))
        return first * 1.01, *rest

    with pytest.raises(opdiff.Mismatch, match="outside its bound"):
        op.check(slipped, dtypes=["f32"])


def test_rms_norm(model):
    norm = model.RMSNorm(16)
    holds_itself(lambda x, weight: functional_call(norm, {"weight": weight}, x), x="... d", weight="d")


def test_rotary(model):
    embedding = model.RotaryEmbedding(model.config)

    def rotary(q, k, positions):
        return model.apply_rotary_pos_emb(q, k, *embedding(q, positions))

    positions = opdiff.tensor("b s", dtype="i64", between=(0, 4096))
    holds_itself(rotary, q="b h s 8", k="b g s 8", positions=positions)
    holds_itself(
        lambda *inputs: model.apply_rotary_pos_emb(*inputs), q="b h s 2*d", k="b g s 2*d", cos="b s 2*d", sin="b s 2*d"
    )


def test_mlp(model):
    mlp = model.MLP(model.config)

    def forward(x, gate, up, down):
        return functional_call(mlp, {"gate_proj.weight": gate, "up_proj.weight": up, "down_proj.weight": down}, x)

    holds_itself(forward, x="... d", gate="n d", up="n d", down="d n")
    opdiff.check(mlp, mlp, torch.randn(2, 5, 16), cases=100, backward=True)


def test_eager_attention(model):
    layer = SimpleNamespace(num_key_value_groups=2, training=False)

    def attention(q, k, v, mask):
        return model.eager_attention_forward(layer, q, k, v, mask, scaling=q.shape[-1] ** -0.5, softcap=50.0)

    terms = TERMS | {"backward": ["q", "k", "v"]}
    holds_itself(attention, terms, q="b 2*h s d", k="b h t d", v="b h t d", mask=opdiff.tensor("b 1 s t", mask=True))
