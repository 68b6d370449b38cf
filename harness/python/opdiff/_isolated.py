"""Runs a kernel in a process of its own, which may crash or hang."""

import faulthandler
import importlib
import io
import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle

from ._kernel import Subject
from ._worker.arrays import Json
from ._worker.calls import explain
from ._worker.memory import Buffer
from ._worker.serve import Streams

# The exit status of a forked worker that has answered, and then made way for another.
SPENT = 113
# It is this copy of the package, whatever has come onto the path since that was imported.
START = (
    f"import sys; sys.path[:] = [{str(Path(__file__).parents[1])!r}, *sys.argv[3:]]; "
    "from opdiff._isolated import main; del sys.path[0]; main(*sys.argv[1:3])"
)


def imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """What a decorator made of a function, as Triton's do, is imported again or made again."""
        kind = type(value).__module__
        if kind.startswith("triton.runtime") or kind.startswith("torch._library"):
            function = value
            while inner := getattr(function, "fn", None) or getattr(function, "_init_fn", None):
                function = inner
            module, name = getattr(function, "__module__", "__main__"), getattr(function, "__name__", "")
            if module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
                return imported, (module, name)
            if type(value).__name__ in ("JITFunction", "InterpretedFunction"):
                return imported("triton", "jit"), (function,)
        return super().reducer_override(value)


def command(subject: Subject, folder: Path) -> list[str]:
    """Saves the kernel in `folder`, and gives the command of its worker."""
    saved = io.BytesIO()
    try:
        Pickler(saved).dump(subject)
    except Exception as error:
        raise ValueError(f"isolate=True must pickle the kernel and what it refers to, but: {error}") from error
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(saved.getvalue())
    # A forked process cannot share an open device. Importing PyTorch opens no CUDA device, but may open others.
    can_fork = subject.device.partition(":")[0] in ("cpu", "cuda")
    start = "" if not can_fork else "numpy" if subject.arrays == "numpy" else "torch._dynamo"
    return [sys.executable, "-c", START, file.name, start, *(path or os.getcwd() for path in sys.path)]


def serve(streams: Streams, path: str, greets: bool, is_forked: bool) -> None:
    faulthandler.enable()
    try:
        subject: Subject = pickle.loads(Path(path).read_bytes())
        hello = subject.hello()
    except Exception as error:
        message = f"the worker cannot load the kernel: {explain(error)}"
        if greets:
            return streams.greet({"error": message})
        # That is no fault of the next call's. A whole new worker may do better, and will say so if it cannot.
        return streams.serve(lambda *_: {"status": "unsupported", "message": message, "restart": True})
    if greets:
        streams.greet(hello)

    def answer(order: Json, buffers: list[Buffer]) -> Json:
        reply = subject.answer(order, buffers)
        if is_forked and reply.pop("restart", False):
            streams.send(reply)
            os._exit(SPENT)
        return reply

    streams.serve(answer)


def main(path: str, slow_import: str) -> None:
    """Importing PyTorch takes seconds, and shrinking a crash many workers. So each is forked from one that has it."""
    streams = Streams()
    if not slow_import:
        return serve(streams, path, greets=True, is_forked=False)
    importlib.import_module(slow_import)
    is_first = True
    while True:
        with tempfile.TemporaryFile() as printed:
            if not (child := os.fork()):
                os.dup2(printed.fileno(), 2)
                serve(streams, path, is_first, is_forked=True)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            printed.seek(0)
            words = printed.read().decode(errors="replace").partition("Extension modules")[0].strip()
        # The frames that faulthandler prints end with ours.
        words = words.partition(f'  File "{Path(__file__).parent}')[0][-1500:]
        how = (
            f"ended by signal {-status} ({signal.Signals(-status).name})"
            if status < 0
            else f"ended with exit status {status}"
        )
        if status != SPENT:
            streams.send({"status": "crash", "message": f"{how}\n{words}".strip()})
        is_first = False
