"""What a check came to."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ._native import Finished


@dataclass(frozen=True, repr=False)
class Finding:
    """One kind of failure, by its smallest call."""

    # Which check failed: "value", "unwritten", "input-changed", "crash" and so on.
    kind: str
    message: str
    # Tensors with the call's strides. With `backward`, the outputs' gradients follow the operator's inputs.
    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    # When the fault shows, as its neighbouring calls tell.
    diagnosis: list[str]
    # Lines of Python that make the call again.
    repeat: str
    _text: str

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a run. It prints as the command's summary."""

    passed: bool
    # Counts of cases. The `unchecked` ones are among the `checked`, but had elements without a bound.
    checked: int
    unchecked: int
    unsupported: int
    findings: list[Finding]
    seed: int
    # The whole report, with the fields of `--json`.
    json: dict[str, Any] = field(hash=False)
    _text: str

    def __repr__(self) -> str:
        return self._text


class Mismatch(AssertionError):
    """A kernel is wrong, or too little of it could be checked to say that it is right."""

    __module__ = "opdiff"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def in_python(text: str) -> str:
    """The engine names the command's flags."""
    text = re.sub(r"--allow ([\w,-]+)", lambda flag: f"allow={json.dumps(flag[1].split(','))}", text)
    text = re.sub(r"^(  case      |covered   ).*\n", "", text, flags=re.MULTILINE)
    return text.replace("isolate the kernel", "pass isolate=True").rstrip()


def report_of(finished: Finished, calls: list[tuple[tuple[Any, ...], dict[str, Any]]], notes: list[str]) -> Report:
    """`calls` has the inputs and attributes of each finding."""
    data, (text, texts) = json.loads(finished.json()), finished.texts()
    findings = [
        Finding(each["kind"], each["message"], inputs, attrs, each["diagnosis"], each["repeat"], in_python(own))
        for each, (inputs, attrs), own in zip(data["findings"], calls, texts)
    ]
    text = "\n".join([in_python(text), *notes])
    counts = (data[name] for name in ("checked", "unchecked", "unsupported"))
    return Report(finished.passed(), *counts, findings, data["seed"], data, text)  # type: ignore[call-arg]
