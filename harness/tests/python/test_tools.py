"""The pytest plug-in, the command inside the package, and the manual."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

TESTS = """
import os, numpy as np, opdiff, pytest
@pytest.mark.parametrize("limit", [40, 1000000])
def test_cumsum(limit):
    def kernel(x, axis):
        return np.cumsum(x, axis) * (1 + (x.size > limit and not os.environ.get("MENDED")))
    print("checked", opdiff.ops.cumsum.check(kernel, dtypes="f32", values="finite", cases=100).checked)
"""

DEFINITIONS = """
import opdiff, torch
print("loading")

@opdiff.operator(x="n", scale=[2.0, 0.5])
def scaled_tanh(x, scale):
    return torch.tanh(x * scale)
"""

KERNEL = """
#include <math.h>
#include "opdiff.h"
const char opdiff_dtypes[] = "f32";
int32_t opdiff_scaled_tanh(opdiff_call *call, void *workspace, uint64_t bytes) {
    if (call->inputs[0].dtype != OPDIFF_F32) return OPDIFF_UNSUPPORTED;
    const float *x = call->inputs[0].data;
    float *y = call->outputs[0].data, scale = call->attrs[0].real;
    for (int64_t i = 0; i < call->inputs[0].shape[0]; i++) y[i] = tanhf(x[i] * (i < LIMIT ? scale : 1));
    return OPDIFF_OK;
}
"""


def test_pytest_keeps_failures_and_tries_them_first(sh, tmp_path):
    printed = sh("pytest -q -n 2 --opdiff-seed 7", exits=1, test_mine_py=TESTS)
    assert "1 failed, 1 passed" in printed and "opdiff.Mismatch" in printed and re.search(r"seed +7\n", printed)
    assert "_run.py" not in printed and list(tmp_path.glob(".opdiff/*/cumsum-*.json"))
    assert "this one from " + str(tmp_path / ".opdiff") in sh("pytest -q --opdiff-cases 0 -k 40", exits=1)
    assert "checked 12\n" in sh("MENDED=1 pytest -qs --opdiff-cases 12")
    assert not list(tmp_path.glob(".opdiff/*/*"))
    sh("pytest --opdiff-seed soon", exits=4)


def test_a_python_reference_holds_a_c_kernel(sh, tmp_path):
    build = "opdiff header > opdiff.h && cc -shared -fPIC -I. kernel.c -o kernel.so -lm -DLIMIT="
    fuzz = "opdiff fuzz --define py:defs.py --backend lib:./kernel.so --layout packed --dtype f32 --seed 1 --jobs 1"
    assert "100 checked" in sh(f"{build}1000000 && {fuzz} --cases 100", kernel_c=KERNEL, defs_py=DEFINITIONS)
    assert "scaled_tanh(f32[9])" in sh(f"{build}8 && {fuzz} --cases 20 --json report.json", exits=1)
    sh(json.loads((tmp_path / "report.json").read_text())["findings"][0]["repeat"], exits=1)


def test_the_command_times_a_kernel_beside_its_reference(sh):
    case = '{op: "scaled_tanh", attrs: {scale: 2.0}, inputs: [{dtype: "f32", shape: [999]}]}'
    kernel = "import torch\ndef scaled_tanh(x, scale): return x.mul(scale).tanh_()"
    line = "opdiff bench case.json --define py:defs.py --backend py:mine.py --against reference"
    assert "reference" in sh(line, defs_py=DEFINITIONS, mine_py=kernel, case_json=case)


def test_a_bad_definition_file_is_named(sh):
    assert "should be py:FILE" in sh("opdiff list --define defs.py", exits=2)
    assert "no function there" in sh("opdiff list --define py:defs.py", exits=2, defs_py="x = 1")
    assert "ZeroDivisionError" in sh("opdiff list --define py:defs.py", exits=2, defs_py="1 / 0")


def test_a_kernel_file_gets_guards_and_its_own_layout(sh):
    kernel = """
import ctypes, numpy as np
LAYOUT, DTYPE = "packed", ["f32"]
def cumsum(x, axis):
    assert x.flags.c_contiguous
    ctypes.string_at(x.ctypes.data + x.nbytes, STRAY)
    return np.cumsum(x, axis)
"""
    fuzz = "opdiff fuzz --backend py:mine.py --dtype f32 --cases 100 --seed 1"
    assert "was DTYPES meant" in sh(fuzz, mine_py=kernel.replace("STRAY", "0"))
    assert "past the end of input 0" in sh(fuzz, exits=1, mine_py=kernel.replace("STRAY", "1"))


@pytest.mark.parametrize("page", ["README.md", "docs/guides/pytorch.md"])
def test_the_manual_works_as_typed(page, sh, tmp_path):
    """A block with a title is saved, one that runs pytest is run, and a block of text is part of what it printed."""
    printed, text = "", (ROOT / page).read_text().partition("## From the command line")[0]
    for kind, title, body in re.findall(r"```(\w+)(?: title=(\S+))?\n(.*?)```", text, re.DOTALL):
        if title:
            (tmp_path / title).write_text(body)
        elif kind == "sh" and re.match(r"\S*=?\S* ?pytest", body):
            printed = sh(f"unset TRITON_INTERPRET; {body}", exits=int("# fails" in body))
        elif kind == "text":
            assert [part for part in re.split("[…\n]", body) if part.strip() not in printed] == [], printed
    assert printed
