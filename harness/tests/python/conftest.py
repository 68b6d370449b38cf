"""The tests of the installed package. Those in `libraries` need other people's, and belong to the nightly run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def sh(tmp_path):
    """Saves the files that are given as keywords, runs a line beside them, and gives what it printed."""

    def run(line, exits=0, **files):
        for name, text in files.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(text)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        own = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "OPDIFF_"))}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run(line, shell=True, cwd=tmp_path, env=own | {"PATH": path}, **output)
        assert ran.returncode == exits if isinstance(exits, int) else ran.returncode in exits, ran.stdout
        return ran.stdout

    return run


@pytest.fixture(autouse=True)
def no_saved_failures(tmp_path, monkeypatch):
    """Many of these checks are meant to fail, and the next run must not start from those failures."""
    monkeypatch.setattr("opdiff._options.SESSION.root", tmp_path)
