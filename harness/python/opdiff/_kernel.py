"""A user's callable as the engine's backend."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._convention import Convention
from ._tensors import library
from ._worker.arrays import Arrays, Json
from ._worker.calls import Kernel, answer, buffers_for, greeting, parameters, parts_of
from ._worker.memory import Buffer


@dataclass
class Subject:
    """All that a process needs to call a kernel."""

    op: str
    function: Callable[..., Any]
    convention: Convention
    device: str
    # "torch" or "numpy"; None until a call has shown which the kernel takes.
    arrays: str | None
    most_programs: int | None
    is_aligned: bool

    def __post_init__(self) -> None:
        if self.arrays is None and "torch" not in sys.modules:
            self.arrays = "numpy"
        needed = {each.name for each in parameters(self.function) if each.default is each.empty}
        self.takes_out = "out" in needed - set(self.convention.names) and self.convention.template is None
        if self.takes_out and (self.convention.updated or self.convention.chosen):
            raise ValueError("a kernel cannot take `out` with backward, or if its reference updates an input")
        self.takes_format = "format" in needed

    def library(self, name: str | None = None) -> Arrays:
        return library(name or self.arrays or "torch", self.device, self.most_programs)

    def kernel(self) -> Kernel:
        def call(*inputs: Any, **attrs: Any) -> list[Any]:
            return self.convention.call_kernel(self.function, list(inputs), attrs)

        return Kernel(call, self.takes_out, self.takes_format)

    def may_share(self) -> bool:
        """Writing one input would change another in its storage."""
        return not (self.convention.updated or self.convention.scratch)

    def hello(self) -> Json:
        own = ["outputs written in full"] if self.takes_out else []
        checks = own + list(self.library().own_output_checks if self.arrays else [])
        if not self.library().is_alive():
            raise RuntimeError(
                f"an earlier call has left {self.device} unusable in this process, so nothing can be checked on it; "
                "give isolate=True to the check that did that"
            )
        declared = {"ops": {self.op: []}, "shares": self.may_share(), "aligned": self.is_aligned}
        return greeting(self.library(), checks) | declared

    def answer(self, order: Json, buffers: list[Buffer]) -> Json:
        if self.arrays is None:
            self.arrays = self.library_that_works(order, buffers)
        return answer(self.kernel(), self.library(), order, buffers)

    def library_that_works(self, order: Json, buffers: list[Buffer]) -> str | None:
        """NumPy's functions take tensors too, but only by converting them. So a kernel that does that wants arrays."""
        torch, converted = sys.modules["torch"], []

        class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
            def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
                if function is torch.Tensor.__array__:
                    converted.append(True)
                    raise TypeError("this kernel takes arrays")
                return function(*arguments, **keywords or {})

        def works(name: str) -> bool:
            spare = buffers_for(order)
            for own, part in zip(parts_of(spare), parts_of(buffers)):
                own[:] = part
            reply = answer(self.kernel(), self.library(name), order | {"time": None, "again": False}, spare)
            return reply["status"] in ("ok", "crash")

        with Watch():
            if works("torch") and not converted:
                return "torch"
        return "numpy" if converted or works("numpy") else None

    def exchange(self, order_text: str, sent: list[bytes]) -> tuple[str, list[bytes]]:
        """Answers an order in this process."""
        order = json.loads(order_text)
        buffers = buffers_for(order)
        for part, data in zip(parts_of(buffers), sent):
            part.data[:] = data
        reply = self.answer(order, buffers)
        return json.dumps(reply), [part.tobytes() for part in parts_of(buffers) if reply.get("buffers")]
