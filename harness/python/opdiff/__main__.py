"""The `opdiff` command."""

import signal
import sys
from pathlib import Path

from . import _native


def define(path: Path) -> list[_native.Definition]:
    """The operators of `--define py:FILE`."""
    from ._operator import Defined
    from ._worker.calls import explain
    from ._worker.files import load

    try:
        module = load("opdiff_definitions", str(path))
    except Exception as error:
        raise RuntimeError(explain(error)) from None
    # A kernel is found by the name that the operator has in the file, whatever its function was called.
    return [each.definition(name) for name, each in vars(module).items() if isinstance(each, Defined)]


def main() -> None:
    # The command has its own way to end in good order.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(sys.argv[1:], [sys.executable, "-m", "opdiff"], define))


if __name__ == "__main__":
    main()
