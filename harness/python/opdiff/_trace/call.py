"""Traces one call of a reference."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._convention import Convention
from .._native import Answer, Tracer
from .composites import COMPOSITES
from .ledger import Ledger
from .steps import Narrower, Steps
from .where import no_rule

# They read a tensor's memory without a step that could be seen.
EXITS = {torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__, torch.Tensor.__dlpack__}
# The allowances that change how exact numbers compare.
COARSE = ("flush-subnormals", "fast-math", "ties")


class Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in EXITS:
            if arguments[0].is_floating_point() or arguments[0].is_complex():
                raise no_rule([f"Tensor.{function.__name__}"], "arithmetic outside PyTorch cannot be seen")
            with torch._C._DisableTorchDispatch():
                self.ledger.rely_on(arguments[0])
        if function is torch.nn.functional.multi_head_attention_forward:
            # The functions that it calls are not seen here.
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
                return function(*arguments, **keywords)
        return COMPOSITES.get(function, function)(*arguments, **keywords)


def trace(
    call: Callable[[list[Any]], list[Any]],
    inputs: Callable[[], list[Any]],
    convention: Convention,
    dtype: str,
    allow: str,
) -> list[Answer]:
    """The answers for a call in `dtype`, under a JSON list of allowances."""
    ledger, given = Ledger(Tracer(dtype, allow)), inputs()
    first, incoming = ledger.read(given[0]), ledger.read(given[len(convention.names)]) if convention.chosen else None
    try:
        with Functions(ledger), Steps(ledger, dtype == "f64", is_coarse=any(each in allow for each in COARSE)):
            outputs = call(given)
    except Narrower:
        return trace(call, inputs, convention, "f32", allow)
    forward = len(outputs) - len(convention.chosen)
    return [ledger.answer(each.detach(), first, None if n < forward else incoming) for n, each in enumerate(outputs)]
