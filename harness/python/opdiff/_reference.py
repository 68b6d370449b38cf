"""A PyTorch function as the engine's reference."""

import importlib
import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from ._convention import Convention, form_and_tensors
from ._errors import DefinitionError
from ._native import Answer
from ._tensors import Raw, dtype_name, from_raw, is_float, is_torch, packed_bytes
from ._worker.calls import explain

Outputs = str | list[tuple[str, tuple[int, ...]]]

# No call whose axes are this short is refused for its cost.
SHORT = 32


def kind_of(attrs: str, inputs: list[Raw]) -> Any:
    return json.loads(attrs), [(dtype, tuple(shape)) for dtype, shape, *_ in inputs]


def name_of(function: Callable[..., Any], otherwise: str) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else otherwise


@dataclass
class Reference:
    name: str
    function: Callable[..., Any]
    convention: Convention
    # The input that has the call's dtype.
    main: int
    device: Any = "cpu"
    # Whether the signature is only a guess, so that a call which the function refuses is simply not valid.
    is_guessed: bool = False
    # The dtypes of its outputs, once it has been called.
    dtypes: list[str] | None = None
    # Of any tensor on the way, in a drawn call.
    most_elements: int = 1 << 21
    # The user's own call, with its outputs. The engine asks again about it, and it may be large.
    given: tuple[Any, Outputs] | None = None
    # The attributes and dtypes with which its steps have been watched.
    watched: set[tuple[str, ...]] = field(default_factory=set)

    def with_convention(self, convention: Convention) -> "Reference":
        return replace(self, convention=convention)

    def tensors(self, inputs: list[Raw]) -> list[Any]:
        return [from_raw(each, "torch").to(self.device) for each in inputs]

    def mistake(self, inputs: list[Raw], attrs: str, what: str) -> DefinitionError:
        call = ", ".join(f"{dtype}{list(shape)}" for dtype, shape, *_ in inputs)
        return DefinitionError(f"the reference of {self.name}({call}) {attrs} {what}")

    def outputs(self, attrs: str, inputs: list[Raw]) -> Outputs:
        """The dtypes and shapes of a call's outputs, or why it is not valid."""
        if self.given and self.given[0] == kind_of(attrs, inputs):
            return self.given[1]
        is_short = all(length <= SHORT for _, shape, *_ in inputs for length in shape)
        return self.rehearse(attrs, inputs, None if is_short else self.most_elements)

    def outputs_of_given(self, attrs: str, inputs: list[Raw]) -> Outputs:
        """As `outputs`, for the user's own call, whatever it costs."""
        self.given = self.given or (kind_of(attrs, inputs), self.rehearse(attrs, inputs, None))
        return self.given[1]

    def rehearse(self, attrs: str, inputs: list[Raw], most_elements: int | None) -> Outputs:
        from ._trace.rehearsal import Rehearsal, TooCostly, WrittenOut

        tensors, values = self.tensors(inputs), json.loads(attrs)
        arguments, keywords = self.convention.arguments(tensors, values)
        kind, updated = (attrs, *(each[0] for each in inputs)), set[int]()
        try:
            with ExitStack() as watching:
                if most_elements is not None:
                    watching.enter_context(WrittenOut())
                # Watching takes ten times as long as a short call does, so only the first of each kind is watched.
                if most_elements is not None or kind not in self.watched:
                    updated = watching.enter_context(Rehearsal(tensors, most_elements)).updated
                form, outputs = form_and_tensors(self.function(*arguments, **keywords))
        except TooCostly as why:
            return f"tracing the reference would cost too much: {why}"
        except DefinitionError:
            raise
        except Exception as error:
            # Few functions are written with empty tensors in mind.
            if isinstance(error, NotImplementedError) or self.is_guessed or any(0 in each[1] for each in inputs):
                return f"the reference raised {explain(error)}"
            raise self.mistake(inputs, attrs, f"raised {explain(error)}") from error

        self.convention.expect(form, values)
        if self.dtypes is None:
            self.convention.updated = sorted(updated)
        outputs += [tensors[n] for n in self.convention.updated]
        if not outputs or not all(map(is_torch, outputs)):
            kinds = ", ".join(type(each).__name__ for each in outputs) or "nothing"
            raise self.mistake(inputs, attrs, f"must give PyTorch tensors, but gives {kinds}")
        self.watched.add(kind)
        self.dtypes = [dtype_name(each.dtype) for each in outputs]
        return [(dtype, tuple(each.shape)) for dtype, each in zip(self.dtypes, outputs)]

    def gradient_names(self) -> list[str]:
        """Of the gradients that a backward pass is given: one for each floating-point output."""
        numbers = [n for n, dtype in enumerate(self.dtypes or []) if is_float(dtype)]
        return ["grad"] if len(numbers) == 1 else [f"grad{n}" for n in numbers]

    def answers(self, attrs: str, inputs: list[Raw], allow: str) -> list[Answer]:
        from ._trace.call import trace

        traced: list[Any] = []

        def fresh() -> list[Any]:
            tensors = self.tensors(inputs)
            # These keep their shapes whatever the call does. A backward pass may write the gradients that follow.
            traced[:] = [each.detach() for each in tensors[: len(self.convention.names)]]
            return tensors

        def call(tensors: list[Any]) -> list[Any]:
            return self.convention.call(self.function, tensors, json.loads(attrs))

        try:
            answers = trace(call, fresh, self.convention, inputs[self.main][0], allow)
        except DefinitionError:
            raise
        except Exception as error:
            raise self.mistake(inputs, attrs, f"raised {explain(error)}") from error
        # Such a write is in no output, so a kernel that left it out would pass.
        if any(packed_bytes(each) != inputs[n][4] for n, each in enumerate(traced) if n not in self.convention.updated):
            raise self.mistake(inputs, attrs, "updates an input in place, which it does not in every call")
        return answers


def home_of(function: Callable[..., Any]) -> Any:
    """The device of a module's parameters. Any other reference runs on the CPU."""
    is_module = isinstance(function, importlib.import_module("torch").nn.Module)
    return next((each.device for each in function.parameters()), "cpu") if is_module else "cpu"  # type: ignore[attr-defined]
