"""Hands an operator and a kernel to the engine, and makes a report of what comes back."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._convention import Convention
from ._errors import DefinitionError
from ._kernel import Subject
from ._options import call_terms, fuzz_terms, listed
from ._places import Share, placed
from ._reference import Reference, name_of
from ._repeat import Code, call_line, input_lines
from ._report import Mismatch, Report, report_of
from ._signature import Signature, decoded
from ._store import Store
from ._tensors import Raw, is_float, library, to_raw
from ._worker.tensors import MOST_PROGRAMS

Function = Callable[..., Any]
# The JSON of its attributes, and its inputs.
Call = tuple[str, list[Raw]]

VAGUE = (
    "note: lawful rounding errors may add up to hide a fault here. "
    "Check in f32, with shorter sums, or each stage of the reference by itself"
)


@dataclass
class Run:
    """An operator, as one check needs it."""

    definition: _native.Definition
    convention: Convention
    # None for a built-in operator.
    reference: Reference | None
    # What the reference is called in the user's code.
    label: str
    options: Mapping[str, Any]
    # The call that the user gave, if any.
    call: Call | None = None
    # The signature, if it was guessed from that call.
    guess: Signature | None = None
    shares: list[Share] = field(default_factory=list)

    def prepare(self, input_dtypes: list[str], grads: Any = None) -> None:
        """Learns what the reference updates and gives, and adds the gradients if they are asked for."""
        backward, names = self.options.get("backward", False), self.convention.names
        if self.reference:
            self.reference.most_elements = max(self.reference.most_elements, 4 * self.options.get("max_elements", 0))
        if self.reference is None:
            if backward:
                raise ValueError(f"backward=True needs a PyTorch reference, and {self.label} is built in")
        elif self.call is None:
            self.definition.probe(fuzz_terms(self.options)["dtypes"])
        elif isinstance(outputs := self.reference.outputs_of_given(*self.call), str):
            raise DefinitionError(outputs)
        if backward and self.reference:
            floats = [n for n, dtype in enumerate(input_dtypes) if is_float(dtype)]
            chosen = floats if backward is True else positions("backward", backward, names)
            gradients = self.reference.gradient_names()
            if not gradients or not chosen or not set(chosen) <= set(floats):
                raise ValueError(
                    "backward needs a floating-point output, and only floating-point inputs have gradients"
                )
            self.convention = replace(self.convention, chosen=chosen)
            whole = self.reference.with_convention(self.convention)
            self.definition, names = self.definition.with_gradients(chosen, gradients, whole), names + gradients
            if self.call:
                given = any_gradients(outputs) if grads is None else [to_raw(each) for each in grads]
                self.call = (self.call[0], self.call[1] + given)
        overwrites = self.options.get("overwrites") or []
        scratch = range(len(names)) if overwrites is True else positions("overwrites", overwrites, names)
        self.convention = replace(self.convention, scratch=list(scratch))

    def subject(self, kernel: Function, fuzzes: bool = False) -> Subject:
        if not callable(kernel):
            raise TypeError(f"the kernel must be a function that takes the inputs, not a {type(kernel).__name__}")
        device = str(self.options.get("device", "cpu"))
        arrays = self.options.get("arrays", "torch" if device != "cpu" or self.convention.chosen else None)
        most_programs = self.options.get("max_programs", MOST_PROGRAMS) if fuzzes else None
        is_aligned = bool(self.options.get("aligned"))
        if is_aligned and self.call and any(offset for *_, offset, _ in self.call[1]):
            raise ValueError(
                "aligned=True, but an input does not start at a multiple of 64 bytes; opdiff.strided copies it to one"
            )
        return Subject(self.definition.name, kernel, self.convention, device, arrays, most_programs, is_aligned)

    def backend(self, subject: Subject, name: str, store: Store | None, setting: ExitStack) -> Any:
        if self.options.get("isolate"):
            from ._isolated import command

            return name, command(subject, Path(setting.enter_context(tempfile.TemporaryDirectory())))
        running = setting.enter_context(store.witnessed()) if store else None
        return name, json.dumps(subject.hello()), subject.exchange, running

    def judge(self, kernel: Function, fuzzes: bool) -> Report:
        __tracebackhide__ = True
        subject, store = self.subject(kernel, fuzzes), Store(self.definition.name)
        terms = fuzz_terms(self.options) if fuzzes else call_terms(self.options)
        keeps = fuzzes and store.lasts and "save" not in terms
        if keeps:
            terms["save"] = str(store.path)
        terms |= {"saved": terms.get("save"), "formats": [] if subject.takes_format else ["ND"]}
        terms["shares"] = self.shares if subject.may_share() else []
        try:
            with ExitStack() as setting:
                backend = self.backend(subject, name_of(kernel, "kernel"), store, setting)
                if fuzzes or self.call is None:
                    finished = _native.check(self.definition, backend, json.dumps(terms), self.call)
                else:
                    finished = _native.compare(self.definition, backend, json.dumps(terms), self.call)
            report = self.report(finished, subject, store, terms)
            if report.json["errors"] and not report.findings:
                raise DefinitionError("\n".join(report.json["errors"]))
            store.tidy([Path(each["saved"]) for each in report.json["findings"] if each["saved"]] if keeps else None)
        finally:
            store.tidy()
        if not report.passed:
            raise Mismatch(report)
        return report

    def report(self, finished: _native.Finished, subject: Subject, store: Store, terms: dict[str, Any]) -> Report:
        arrays = subject.arrays or "torch"
        found = [[(*call, json.loads(shares)) for call, shares in calls] for calls in finished.calls()]
        repeats = ["\n".join(line for call in calls for line in self.lines(*call, subject, store)) for calls in found]
        finished.finish(repeats, json.dumps(terms))
        calls = [
            (placed(inputs, shares, arrays), decoded(json.loads(attrs), self.convention.meanings))
            for *_, (attrs, inputs, shares) in found
        ]
        data = json.loads(finished.json())
        is_vague = data["unchecked"] and not finished.passed()
        return report_of(finished, calls, self.notes(data["findings"]) if found else [VAGUE] if is_vague else [])

    def notes(self, findings: list[dict[str, Any]]) -> list[str]:
        updated, notes = self.convention.updated, []
        first = len(self.reference.dtypes or []) - len(updated) if self.reference else 0
        for output, n in enumerate(updated, first):
            notes.append(f"note: output {output} is {self.convention.names[n]}, which the reference updates in place")
        if any(each["kind"] == "input-changed" and "inside input" in each["message"] for each in findings):
            notes.append(f"note: a kernel that may overwrite some of {self.names()} says so with overwrites=[...]")
        if not self.options.get("aligned") and any("misaligned address" in each["message"] for each in findings):
            notes.append("note: a kernel that takes only tensors at a multiple of 64 bytes says so with aligned=True")
        if os.environ.get("TRITON_INTERPRET") == "1" and any(list(each["counts"]) == ["bf16"] for each in findings):
            notes.append("note: Triton's interpreter itself is wrong in bf16; under it, pass dtypes=['f32', 'f16']")
        if self.guess:
            shapes = ", ".join(f"{name}={each.shape!r}" for name, each in self.guess.inputs.items())
            notes.append(f"note: the shapes were guessed to be {shapes}; sizes= narrows them, a signature states them")
        return notes

    def names(self) -> list[str]:
        return self.definition.input_names or self.convention.names

    def lines(self, attrs: str, inputs: list[Raw], shares: list[Share], subject: Subject, store: Store) -> list[str]:
        names = [Code(name) for name in self.names()] or [Code(f"x{n}") for n in range(len(inputs))]
        lines = input_lines(names, inputs, shares, subject.arrays or "torch", store.folder, subject.is_aligned)
        count = len(self.convention.names) or len(inputs)
        arguments, keywords = self.convention.arguments(list(names[:count]), json.loads(attrs))
        kept = ("backward", "allow", "overwrites", "device", "aligned", "isolate")
        keywords |= {name: self.options[name] for name in kept if self.options.get(name)}
        keywords |= {"device": subject.device} if "device" in keywords else {}
        keywords |= {"grads": names[count:]} if names[count:] else {}
        return [*lines, call_line([name_of(subject.function, "kernel"), self.label], arguments, keywords)]


def positions(option: str, given: Any, names: list[str]) -> list[int]:
    for name in listed(given):
        if name not in names:
            raise ValueError(f"{option}: there is no input {name!r}; the inputs are {', '.join(names)}")
    return sorted(map(names.index, listed(given)))


def any_gradients(outputs: Any) -> list[Raw]:
    """Ordinary values, the same every time."""
    noise = np.random.default_rng(0)
    floats = [(library("numpy").dtype(dtype), shape) for dtype, shape in outputs if is_float(dtype)]
    return [to_raw(np.asarray(noise.standard_normal(shape, "f4")).astype(dtype)) for dtype, shape in floats]
