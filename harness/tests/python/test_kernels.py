"""Kernels as they are: Triton, compiled code and custom operators; their memory, their crashes and their devices."""

import ctypes
import os
import time

import opdiff
import pytest
import torch
import triton
import triton.language as tl
from test_checks import failure, repeats

double = opdiff.operator(x="n")(lambda x: x * 2)
PACKED = {"layout": "packed", "dtypes": ["f32"], "cases": 60}


@triton.jit
def double_block(X, Y, n, LOADS: tl.constexpr, STORES: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at, mask=at < n + LOADS), mask=at < n + STORES)


def in_triton(loads=0, stores=0):
    """It loads and stores this many elements too many."""

    def kernel(x):
        y = torch.empty_like(x)
        double_block[(1,)](x, y, len(x), loads, stores, triton.next_power_of_2(len(x)))
        return y

    return kernel


@torch.library.custom_op("opdiff_tests::double", mutates_args=())
def custom(x: torch.Tensor, stores: int) -> torch.Tensor:
    return in_triton(stores=stores)(x)


@pytest.mark.parametrize(
    "kernel, words",
    [
        (in_triton(loads=1 << 20), "past the end of input 0"),
        (in_triton(stores=1), "past the end of a tensor that it allocated"),
        (in_triton(stores=-1), "never written"),
        (lambda x: custom(x, -1), "never written"),
        (lambda x: ctypes.string_at(x.data_ptr() - 1, 1) and x * 2, "before the start of input 0"),
    ],
)
def test_strays_and_gaps_are_found_without_a_crash(kernel, words):
    [finding, *_] = [each for each in failure(double.check, kernel, **PACKED).report.findings if words in each.message]
    assert len(finding.inputs[0]) <= 3


@pytest.mark.parametrize("isolate", [False, True])
def test_right_kernels_pass(isolate):
    double.check(lambda x: (in_triton()(x) + custom(x, 0)) / 2, isolate=isolate, **PACKED)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_kernel_may_write_into_out(isolate):
    double.check(lambda x, out: torch.mul(x, 2, out=out), isolate=isolate, **PACKED)
    all_but_one = failure(double.check, lambda x, out: out[1:].copy_(2 * x[1:]), isolate=isolate, **PACKED)
    assert "never written" in str(all_but_one)
    with pytest.raises(ValueError, match="cannot take `out` with backward"):
        double.check(lambda x, out: out.copy_(2 * x), backward=True, isolate=isolate)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_kernel_that_needs_aligned_tensors_can_say_so(isolate):
    def kernel(x, y):
        if x.data_ptr() % 64 or y.data_ptr() % 64:
            raise RuntimeError("misaligned address")
        return x + y

    add, terms = opdiff.operator(x="n", y="n")(torch.add), PACKED | {"cases": 300, "isolate": isolate}
    assert "aligned=True" in str(failure(add.check, kernel, **terms))
    report = add.check(kernel, aligned=True, **terms)
    assert (report.checked, report.unsupported) == (300, 0) and "aligned tensors" in str(report)
    assert report.json["coverage"]["add"]["inputs in one storage"] > 0


def test_an_aligned_finding_repeats_in_numpy_and_an_unaligned_example_is_refused():
    def kernel(a, b):
        return a + b + (a.size > 2)

    for seed in range(8):
        [finding] = failure(
            opdiff.ops.add.check, kernel, arrays="numpy", aligned=True, seed=seed, **PACKED
        ).report.findings
        assert repeats(finding, kernel=kernel).kind == "value"
    with pytest.raises(ValueError, match="does not start at a multiple of 64"):
        opdiff.check(double, double, torch.ones(9)[1:], aligned=True)


@pytest.mark.parametrize("where", ["cpu", "cpu:1"])
def test_a_write_of_one_byte_past_zeros_is_found(device, where):
    def kernel(x, extra=1):
        y = torch.zeros(len(x), dtype=torch.bool)
        ctypes.memset(y.data_ptr() + len(y), 0, extra)
        return y.logical_or_(x > 0)

    positive, terms = opdiff.operator(x="2*n+1")(lambda x: x > 0), device | {"device": where}
    positive.check(lambda x: kernel(x, 0), **terms)
    assert "past the end of a tensor that it allocated" in str(failure(positive.check, kernel, **terms))


def test_a_watched_tensor_can_grow():
    double.check(lambda x: torch.zeros(1).resize_as_(x).copy_(x) + torch.empty(1).resize_(len(x)).copy_(x), **PACKED)


def test_an_exception_shows_the_line_of_the_kernel():
    def kernel(x):
        return x @ torch.ones(0)

    assert "return x @ torch.ones(0)" in failure(double.check, kernel, **PACKED).report.findings[0].message


def test_a_compiled_function_is_checked_as_compiled_on_every_shape():
    def backend(graph, _):
        compiled.append(graph)
        return lambda *inputs: [each + (len(compiled) > 12) for each in graph(*inputs)]

    compiled = []
    failure(double.check, torch.compile(lambda x: x * 2, backend=backend, dynamic=False), **PACKED)


def test_isolation_survives_crashes_and_shrinks_them():
    limit = 5

    def crashes(x):
        return ctypes.string_at(0) if len(x) > limit else x * 2

    [finding] = failure(double.check, crashes, isolate=True, **PACKED).report.findings
    assert (finding.kind, len(finding.inputs[0])) == ("crash", limit + 1)
    assert "SIGSEGV" in finding.message and "in crashes" in finding.message


def test_isolation_survives_a_hang_and_waits_for_a_first_compile():
    compiled = []

    def slow(x):
        time.sleep(1000 if len(x) > 5 else 0 if compiled else 1.5)
        compiled.append(True)
        return x * 2

    opdiff.compare(slow, double, torch.ones(2), isolate=True, timeout=1)
    assert (
        failure(opdiff.compare, slow, double, torch.ones(9), isolate=True, timeout=0.2).report.findings[0].kind
        == "hang"
    )


def test_without_isolation_a_crash_leaves_its_case(sh):
    test = """
import os, numpy as np, opdiff
def kernel(x, axis):
    if x.size > 70 and not os.environ.get("MENDED"):
        os.abort()
    print("size", x.size)
    return np.cumsum(x, axis)
def test_it():
    opdiff.ops.cumsum.check(kernel, dtypes="f32")
"""
    assert '"op":"cumsum"' in sh("pytest -q", exits=(134, -6), test_it_py=test).partition("the process ended on")[2]
    sh("opdiff replay .opdiff/*/running.json --backend reference")
    assert int(sh("MENDED=1 pytest -qs --opdiff-cases 9").split()[1]) > 70


class Device:
    """Takes the place of `torch.cpu`, as a second device that works in the background and can die."""

    def __init__(self):
        self.current, self.pending, self.is_dead = torch.device("cpu:0"), [], False
        self.current_device = lambda: self.current

    def set_device(self, device):
        self.current = device

    def synchronize(self, device):
        if self.is_dead:
            raise RuntimeError("the device is lost")
        while self.pending and device == torch.device("cpu:1"):
            self.pending.pop()()


def on_device(x):
    device = torch.cpu.fake
    if device.is_dead or device.current != torch.device("cpu:1"):
        raise RuntimeError("no launch is possible")
    if len(x) == 4:
        raise torch.OutOfMemoryError("out of memory")
    device.is_dead = len(x) > int(os.environ.get("DEVICE_LIMIT", 1 << 30))
    y = torch.zeros_like(x)
    device.pending.append(lambda: y.copy_(x * 2))
    return y


def install_device():
    torch.cpu.fake = device = Device()
    torch.cpu.set_device, torch.cpu.synchronize = device.set_device, device.synchronize
    torch.cpu.current_device = device.current_device
    return on_device


class Installed:
    """Becomes `on_device` in a worker."""

    def __call__(self, x):
        raise AssertionError("this runs only in a worker")

    def __reduce__(self):
        return install_device, ()


@pytest.fixture
def device(monkeypatch):
    for name in ("set_device", "synchronize", "current_device"):
        monkeypatch.setattr(torch.cpu, name, getattr(torch.cpu, name))
    install_device()
    return {"device": "cpu:1", **PACKED}


def test_work_is_launched_and_awaited_on_the_named_device(device):
    report = double.check(on_device, **device)
    assert report.unchecked == report.json["out_of_memory"] > 0 and "guard pages" not in str(report)
    assert torch.cpu.fake.current == torch.device("cpu:0")
    assert "out of memory" in str(failure(double.check, on_device, sizes={"n": 4}, **device))


@pytest.mark.parametrize("start, words", [(1, "past the end of"), (-1, "before the start of")])
def test_a_write_beside_a_tensor_on_the_device_is_found(device, start, words):
    def kernel(x):
        y = torch.empty_like(x)
        torch.cpu.fake.pending.append(lambda: ctypes.memset(y.data_ptr() + 4 * start, 0, y.nbytes))
        torch.cpu.fake.pending.insert(0, lambda: y.copy_(x * 2))
        return y

    assert f"{words} a tensor that it allocated" in str(failure(double.check, kernel, **device))


def test_a_stream_of_the_kernel_does_not_race_with_the_poison(device):
    def kernel(x):
        torch.cpu.fake.pending.append(list)
        y = torch.empty_like(x)
        return y if torch.cpu.fake.pending else y.copy_(x * 2)

    double.check(kernel, **device)


def test_a_device_that_dies_in_shrinking_is_reported(device):
    def kernel(x):
        torch.cpu.fake.is_dead = len(x) == 1
        return x

    [finding] = failure(double.check, kernel, **device).report.findings
    assert finding.kind == "value" and "isolate=True" in str(finding)


def test_a_dead_device_ends_the_run_or_its_worker(device, monkeypatch):
    monkeypatch.setenv("DEVICE_LIMIT", "5")
    [finding] = failure(double.check, on_device, **device).report.findings
    assert len(finding.inputs[0]) > 5 and "isolate=True" in str(finding)
    with pytest.raises(RuntimeError, match="an earlier call has left cpu:1 unusable"):
        double.check(lambda x: x * 2, **device)
    terms = device | {"cases": 2, "seed": 0, "sizes": {"n": [2, 6]}, "shrink_time": 0}
    report = failure(double.check, Installed(), isolate=True, **terms).report
    [finding] = report.json["findings"]
    # The first case kills the device, and the second passes.
    assert (report.checked, finding["counts"], finding["repeats"]) == (2, {"f32": 1}, True)
