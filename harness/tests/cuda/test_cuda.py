"""What only a real GPU can show. These need one of NVIDIA's, `nvcc`, and the installed package."""

import subprocess
import sys
from pathlib import Path

import opdiff
import pytest
import torch
import triton
import triton.language as tl
from torch.nn import functional as F

double = opdiff.operator(x="n")(lambda x: x * 2)
PACKED = {"device": "cuda", "layout": "packed", "dtypes": ["f32"], "cases": 100}


@pytest.fixture(autouse=True)
def no_saved_failures(tmp_path, monkeypatch):
    monkeypatch.setattr("opdiff._options.SESSION.root", tmp_path)


def failure(check, *arguments, **options):
    with pytest.raises(opdiff.Mismatch) as raised:
        check(*arguments, **options)
    return raised.value.report


@triton.jit
def double_block(X, Y, n, stores, shift):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(Y + at + shift * (n > 5), 2 * tl.load(X + at, at < n), at < n + stores)


def in_triton(stores=0, shift=0, allocate=torch.empty_like):
    """It stores so many elements too many; and if there are more than five, so many places too far."""

    def kernel(x):
        y = allocate(x)
        double_block[(len(x) // 256 + 1,)](x, y, len(x), stores, shift)
        return y

    return kernel


def on_a_stream(x):
    y = torch.empty_like(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        return torch.mul(x, 2, out=y)


def in_a_graph(x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.mul(x, 2, out=torch.empty_like(x))
    graph.replay()
    return y.clone()


def through_pinned_memory(x):
    staged, y = torch.empty(x.shape, pin_memory=True).copy_(x), torch.empty_like(x)
    double_block[(len(x) // 256 + 1,)](staged, y, len(x), 0, 0)
    return y


@pytest.mark.parametrize("kernel", [in_triton(), on_a_stream, in_a_graph, through_pinned_memory])
def test_right_kernels_pass(kernel):
    assert double.check(kernel, **PACKED).checked == 100


@pytest.mark.parametrize(
    "kernel, words, length",
    [
        (in_triton(stores=1), "past the end of a tensor that it allocated", 1),
        (in_triton(stores=1, allocate=torch.zeros_like), "past the end of a tensor that it allocated", 1),
        (in_triton(shift=-1), "before the start of a tensor that it allocated", 6),
        (in_triton(stores=-1), "never written", 1),
    ],
)
def test_strays_and_gaps_are_found(kernel, words, length):
    [finding] = failure(double.check, kernel, **PACKED).findings
    assert words in finding.message and len(finding.inputs[0]) <= length


def test_compiled_graphs_pass():
    double.check(torch.compile(lambda x: x * 2, mode="reduce-overhead"), **PACKED | {"cases": 20})


def test_an_illegal_address_is_shrunk_in_a_worker():
    [finding] = failure(double.check, in_triton(shift=1 << 40), isolate=True, **PACKED | {"cases": 5}).findings
    assert "illegal memory access" in finding.message and len(finding.inputs[0]) == 6


def test_running_out_of_memory_leaves_a_case_unchecked():
    report = double.check(lambda x: x.new_empty(1 << 44) if len(x) == 4 else x * 2, **PACKED)
    assert report.unchecked == report.json["out_of_memory"] > 0


def test_tensor_cores_need_their_allowance(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    inputs = torch.randn(2, 64, 64, device="cuda")
    assert '"tf32"' in str(failure(opdiff.compare, torch.matmul, torch.matmul, *inputs))
    opdiff.compare(torch.matmul, torch.matmul, *inputs, allow=["tf32", "truncating"])


def test_a_module_is_traced_on_its_device():
    block = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True, norm_first=True).cuda()
    opdiff.compare(block, block, torch.randn(2, 3, 8, device="cuda"), backward=True)


def test_flash_attention_passes_on_aligned_tensors_and_a_slip_does_not():
    def flash(q, k, v, scale=None):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, scale=scale)

    attention = opdiff.operator(q="b h s 64", k="b h t 64", v="b h t 64")(F.scaled_dot_product_attention)
    terms = PACKED | {"dtypes": ["f16", "bf16"], "aligned": True, "sizes": dict.fromkeys("bhst", range(1, 200))}
    attention.check(flash, **terms)
    assert failure(attention.check, lambda q, k, v: flash(q, k, v, 63**-0.5), **terms).findings


def test_a_baseline_names_its_device():
    report = opdiff.bench(in_triton(), double, torch.randn(1 << 16, device="cuda"))
    assert report["backends"][0]["device"] == torch.cuda.get_device_name()


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    library = tmp_path_factory.mktemp("roots") / "roots.so"
    source = Path(__file__).with_name("roots.cu")
    subprocess.run(["nvcc", "-shared", "-Xcompiler", "-fPIC", "-arch=native", source, "-o", library], check=True)
    return library


@pytest.mark.parametrize(
    "name, setting, status, words",
    [
        ("right", "", 0, "100 checked"),
        ("reads_too_many", "", 1, "illegal memory access"),
        ("writes_too_many", "", 1, "illegal memory access"),
        ("writes_too_many", "aligned", 1, "past the end of output 0"),
        ("writes_too_few", "", 1, "never written"),
        ("vectors", "", 1, "the setting `aligned`"),
        ("vectors", "aligned", 0, "100 checked"),
    ],
)
def test_plain_functions(roots, name, setting, status, words):
    backend = f"lib:{roots}#sqrt {setting}: void {name}(const float *x, float *y, long n, cudaStream_t stream)"
    command = [sys.executable, "-m", "opdiff", "fuzz", "--backend", backend, "--seed=1", "--shrink-time=2s"]
    ran = subprocess.run([*command, f"--cases={5 if status else 100}"], capture_output=True, text=True)
    assert ran.returncode == status and words in ran.stdout, ran.stdout + ran.stderr
