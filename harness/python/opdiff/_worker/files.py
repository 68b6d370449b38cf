"""The worker for `py:FILE`, and for the libraries' adapters: kernels are functions named after their operators."""

import dis
import sys
import types
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from .arrays import Arrays, Json
from .calls import Kernel, answer, explain, greeting, parameters
from .memory import Buffer
from .serve import Streams
from .tensors import Tensors

SETTINGS = ["ALIGNED", "ALLOW", "COPIES_OUTPUTS", "DEVICE_NAME", "DTYPES", "IN_PLACE", "LAYOUT", "OPS", "TENSORS"]
SETTINGS += ["THREAD_SAFE", "VERSION"]


def load(name: str, path: str, source: str = "") -> types.ModuleType:
    """The user's file, or an adapter whose source opdiff carries."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    if not source:
        sys.path.insert(0, str(Path(path).resolve().parent))
    exec(compile(source or Path(path).read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def takes_format(function: Callable[..., Any]) -> bool:
    return any(each.name == "format" or each.kind is each.VAR_KEYWORD for each in parameters(function))


def words(declared: Any) -> list[str]:
    return [declared] if isinstance(declared, str) else [str(word) for word in declared]


def globals_of(code: types.CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]


class File:
    """`ops` names the operators: the `typed` ones, the `others`, and among those the ones that the user `defined`."""

    def __init__(self, module: types.ModuleType, ops: dict[str, list[str]]) -> None:
        self.module, self.ops = module, ops
        self.kernel = cache(self.find_kernel)
        # A reference of the user's is PyTorch code, so a kernel beside `import torch` is too.
        usual = "torch" if ops["defined"] and "torch" in sys.modules else "numpy"
        library, _, device = getattr(module, "TENSORS", usual).partition(":")
        if library not in ("numpy", "torch"):
            raise ValueError(f'TENSORS must be "numpy", "torch" or "torch:DEVICE", not "{module.TENSORS}"')
        self.arrays = Tensors(device or "cpu") if library == "torch" else Arrays()
        self.copies_outputs = getattr(module, "COPIES_OUTPUTS", False)

    def find_kernel(self, op: str) -> Kernel | None:
        if (function := getattr(self.module, op, None)) is None:
            return None
        takes_out = any(each.name == "out" for each in parameters(function))
        has_format = op not in self.ops["defined"] and takes_format(function)
        return Kernel(function, takes_out, has_format, allocates=not self.copies_outputs)

    def answer(self, order: Json, buffers: list[Buffer]) -> Json:
        converted: set[str] = getattr(self.module, "OPDIFF_CONVERTED", set())
        converted.clear()
        reply = answer(self.kernel(order["op"]), self.arrays, order, buffers)
        return reply | {"converted": " and ".join(sorted(converted)) or None}

    def offered(self) -> list[str]:
        """The operators to check unasked. A name such as `softmax` may also be an import or a helper."""
        module, typed, others = self.module, self.ops["typed"], self.ops["others"]
        if hasattr(module, "OPS"):
            for op in words(module.OPS):
                if op not in typed + others or not hasattr(module, op):
                    raise ValueError(f"OPS: {op} must be an operator, and a function of this file")
            return words(module.OPS)
        found = [op for op in typed if hasattr(module, op)]
        own = [op for op in others if self.is_own(op) and op not in self.ops["defined"]]
        # Beside kernels for the six, which all end in `**_`, a function that does not is their helper.
        own = [op for op in own if not found or takes_format(getattr(module, op))]
        own = [op for op in own if op not in self.helpers()]
        return found + own + [op for op in self.ops["defined"] if hasattr(module, op)]

    def helpers(self) -> list[str]:
        """The file's functions with an operator's name, such as `log`, that it uses itself and that lack `**_`."""
        own = {name: value for name, value in vars(self.module).items() if self.is_own(name)}
        codes = {name: value.__code__ for name, value in own.items() if hasattr(value, "__code__")}
        used = {name for user, code in codes.items() for name in globals_of(code) if name != user}
        return [op for op in self.ops["others"] if op in codes and op in used and not takes_format(own[op])]

    def is_own(self, name: str) -> bool:
        return getattr(getattr(self.module, name, None), "__module__", None) == self.module.__name__

    def warnings(self) -> list[str]:
        names, warnings = vars(self.module), []
        for name in names:
            meant = get_close_matches(name, SETTINGS, n=1, cutoff=0.85)
            if meant and meant[0] not in names:
                warnings.append(f"{name} is no setting and has no effect; was {meant[0]} meant?")
        if "OPS" not in names:
            warnings += [f"{name} is taken for a helper; to check it, name it in OPS" for name in self.helpers()]
        if "torch" in names and "TENSORS" not in names and not isinstance(self.arrays, Tensors):
            warnings.append('the kernels get NumPy arrays; for tensors, put TENSORS = "torch" in the file')
        return warnings

    def hello(self) -> Json:
        module, offered, all_ops = self.module, self.offered(), self.ops["typed"] + self.ops["others"]
        writing = [op for op in offered if (kernel := self.kernel(op)) and kernel.takes_out]
        where = "" if len(writing) == len(offered) else f" ({', '.join(writing)})"
        checks = [f"outputs written in full{where}", f"gaps and guard zones{where}"] if writing else []
        allow, in_place = getattr(module, "ALLOW", []), words(getattr(module, "IN_PLACE", []))
        for op in in_place:
            if not ((kernel := self.kernel(op)) and kernel.takes_out):
                raise ValueError(f"IN_PLACE: {op} must be a function of this file with a parameter named `out`")
        spare = [name for name, value in vars(module).items() if callable(value) and name not in offered]
        own = [name for name in spare if self.is_own(name) and name not in all_ops and name[0] != "_"]
        hello = greeting(self.arrays, [] if self.copies_outputs else [*checks, *self.arrays.own_output_checks])
        return hello | {
            "version": str(module.VERSION) if hasattr(module, "VERSION") else None,
            "device": str(module.DEVICE_NAME) if hasattr(module, "DEVICE_NAME") else hello["device"],
            "layout": getattr(module, "LAYOUT", None),
            "ops": dict.fromkeys(offered, words(getattr(module, "DTYPES", []))),
            "on_request": [name for name in spare if name in self.ops["others"]],
            "other_functions": own[:500],
            "warnings": self.warnings(),
            "aligned": bool(getattr(module, "ALIGNED", False)),
            "in_place": in_place,
            "concurrent": bool(getattr(module, "THREAD_SAFE", False)),
            "allow": [] if isinstance(allow, dict) else words(allow),
            "allow_for": {op: words(own) for op, own in allow.items()} if isinstance(allow, dict) else {},
        }


def main(ops: dict[str, list[str]], path: str, source: str, device: str) -> None:
    streams = Streams()
    sys.argv = [path, device]
    try:
        file = File(load("opdiff_kernel", path, source), ops)
        streams.greet(file.hello())
    except ModuleNotFoundError as error:
        advice = f"{sys.executable} -m pip install {(error.name or '').partition('.')[0]}"
        return streams.greet({"error": f"{error}; try `{advice}`"})
    except Exception as error:
        return streams.greet({"error": explain(error)})
    streams.serve(file.answer)
