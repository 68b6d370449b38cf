"""Watches the plain run of a reference that comes before its trace: what it writes, and what the trace would cost."""

from contextlib import suppress
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .composites import COMPOSITES
from .steps import form_of, tensors_in
from .where import no_rule

# A reference that loops over an axis takes steps in proportion to it.
MOST_STEPS = 3000
# The most multiplications of one matrix product, as a multiple of the most elements of one tensor.
PRODUCTS = 64


class TooCostly(BaseException):
    """Self-attention on a long axis, say, would take all the memory."""


class WrittenOut(TorchFunctionMode):  # type: ignore[misc]
    """Takes the steps that the trace will take."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return COMPOSITES.get(function, function)(*arguments, **keywords or {})


class Rehearsal(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: list[Any], most_elements: int | None) -> None:
        """With `most_elements`, it raises `TooCostly` before a step that makes more."""
        super().__init__()
        self.inputs, self.most_elements, self.steps = memories(inputs), most_elements, 0
        self.made: WeakSet[Any] = WeakSet()
        # The numbers of the inputs that were written.
        self.updated: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, step: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        form, keywords = form_of(step), keywords or {}
        if self.most_elements is not None:
            self.afford(step, arguments, self.most_elements)
        if form.is_view and form.name != "lift_fresh":
            return step(*arguments, **keywords)
        for memory in memories(form.written(arguments, keywords)):
            if memory in self.inputs:
                self.updated.add(self.inputs.index(memory))
            elif memory not in self.made:
                raise no_rule([step], KEEPS_STATE)
        result = step(*arguments, **keywords)
        old = [] if form.name == "lift_fresh" else memories((*arguments, *keywords.values()))
        self.made.update(memory for memory in memories(result) if memory not in old)
        return result

    def afford(self, step: Any, arguments: Any, most_elements: int) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise TooCostly(f"it takes more than {MOST_STEPS} steps")
        if not step.is_view and size_of(step, arguments) > most_elements:
            raise TooCostly(f"its step {step} is too large; a higher max_elements admits it")


KEEPS_STATE = (
    "it writes a tensor that outlives the call, so no two calls would agree; "
    "make that an input (for a module, with torch.func.functional_call), or put the module in eval()"
)


def memories(values: Any) -> list[Any]:
    return [each.untyped_storage() for each in tensors_in(values) if each.layout == torch.strided]


def size_of(step: Any, arguments: Any) -> int:
    """About how many elements a step makes, before it makes them."""
    shapes = [each.shape for each in arguments if torch.is_tensor(each)]
    if step._opname in ("mm", "bmm", "addmm", "baddbmm"):
        *rows, k = shapes[-2]
        return int(prod(rows) * shapes[-1][-1] * max(1, k / PRODUCTS))
    sizes = [prod(shape) for shape in shapes]
    if form_of(step).is_pointwise and len(set(shapes)) > 1:
        with suppress(ValueError):
            sizes.append(prod(np.broadcast_shapes(*shapes)))
    sizes += [prod(each) for name, each in zip(form_of(step).names, arguments) if name == "size"]
    return max(sizes, default=0)
