"""The folder `.opdiff`: the failures of each test, and the case that is running."""

import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._options import SESSION

# It waits for a line that a process which dies never sends.
WITNESS = 'read _ || { [ -e "$0" ] && echo "opdiff: the process ended on the case in $0:" && head -c 1500 "$0"; } >&2'


class Store:
    """Under pytest, each check of each test has a folder that lasts. Any other goes once it is empty."""

    def __init__(self, op: str) -> None:
        SESSION.checks += 1
        self.root = (SESSION.root or Path.cwd()) / ".opdiff"
        if not os.access(self.root if self.root.exists() else self.root.parent, os.W_OK):
            self.root = Path(tempfile.gettempdir(), f"opdiff-{os.getuid()}")
        self.lasts = SESSION.test is not None
        test = f"{SESSION.test or op} {SESSION.checks} {'' if self.lasts else os.getpid()}"
        readable = re.sub(r"\W+", "-", (SESSION.test or op).rpartition("::")[2])[:60]
        self.path = self.root / f"{readable}-{zlib.crc32(test.encode(errors='replace')):08x}"

    def folder(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        if self.lasts:
            (self.root / ".gitignore").write_text("*\n")
        return self.path

    def tidy(self, keep: list[Path] | None = None) -> None:
        """Removes the folder if it is empty. With `keep`, first removes every other case, whose fault is mended."""
        if keep == []:
            shutil.rmtree(self.path, ignore_errors=True)
        for old in set(self.path.glob("*.json")) - set(keep) if keep else []:
            old.unlink()
        with suppress(OSError):
            self.path.rmdir()
            self.root.rmdir()

    @contextmanager
    def witnessed(self) -> Iterator[Path]:
        """The folder for the running case. If the process dies meanwhile, the user is told where that is."""
        command = ["sh", "-c", WITNESS, str(self.folder() / "running.json")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=SESSION.errors, start_new_session=True) as witness:
            try:
                yield self.path
            finally:
                witness.communicate(b"\n")
