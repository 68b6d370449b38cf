"""Checks that start from one call, and need no signature."""

from __future__ import annotations

import importlib
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from . import _native
from ._convention import Convention, Slot, filled, form_and_tensors
from ._errors import DefinitionError
from ._guess import Guess
from ._operator import Operator, narrowed, parameter_names
from ._options import CallOptions, Options, call_terms, checked, listed
from ._places import shares_of
from ._reference import Reference, name_of
from ._report import Report
from ._run import Function, Run
from ._signature import Signature, Tensor, encoded
from ._tensors import dtype_name, from_raw, is_float, is_tensor, is_torch, to_raw
from ._worker.calls import parameters


def compare(
    kernel: Function, reference: Function, /, *inputs: Any, grads: Iterable[Any] | None = None, **keywords: Any
) -> Report:
    """Judges this one call of `kernel`, in place of `assert_close`. Raises `Mismatch` unless it passes.

    Both functions get the `inputs`, and any keyword that is no option of opdiff's. With `backward=True`, `grads` are
    the gradients of the floating-point outputs; by default they are random.
    """
    __tracebackhide__ = True
    return prepared(reference, inputs, keywords, CallOptions, grads).judge(kernel, fuzzes=False)


def check(kernel: Function, reference: Function, /, *inputs: Any, **keywords: Any) -> Report:
    """Fuzzes `kernel` around this call: on other lengths, strides and values. Raises `Mismatch` unless it passes.

    Axes that the reference needs equal stay so. The options are those of `Operator.check`.
    """
    __tracebackhide__ = True
    if isinstance(reference, Operator) and not inputs:
        return reference.check(kernel, **keywords)
    return prepared(reference, inputs, keywords, Options).judge(kernel, fuzzes=True)


def bench(
    kernel: Function,
    reference: Function,
    /,
    *inputs: Any,
    against: Mapping[str, Function] | Iterable[Function] = (),
    baseline: Any = None,
    max_slowdown: float | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Checks `kernel` on this call, and then times it beside `reference` and the callables it is up `against`.

    It prints the table, and returns the JSON report. It raises `AssertionError` if the kernel is wrong, or slower by
    more than `max_slowdown` (0.1 is 10%) than in the `baseline` report, or without one than its peers.
    """
    __tracebackhide__ = True
    run = prepared(reference, inputs, keywords, CallOptions)
    peers = (
        against.items() if isinstance(against, Mapping) else [(name_of(each, "peer"), each) for each in listed(against)]
    )
    # A built-in reference is the definition, and nobody's peer.
    functions = [(name_of(kernel, "kernel"), kernel), *([("reference", reference)] if run.reference else []), *peers]
    threads = importlib.import_module("torch").get_num_threads() if run.reference else 1
    terms = call_terms({**run.options, **({"baseline": baseline} if baseline else {})})
    with ExitStack() as setting:
        names = unique([name for name, _ in functions])
        backends = [run.backend(run.subject(each), name, None, setting) for name, (_, each) in zip(names, functions)]
        assert run.call
        terms |= {"threads": threads, "max_slowdown": max_slowdown}
        status, text, report = _native.bench(run.definition, backends, json.dumps(terms), run.call)
    if status:
        raise AssertionError(text) if status == 1 else ValueError(text)
    print(text)
    return json.loads(report)  # type: ignore[no-any-return]


def unique(names: list[str]) -> list[str]:
    return [f"{name}{n}" if name in names[:n] else name for n, name in enumerate(names)]


def prepared(
    reference: Function, inputs: tuple[Any, ...], keywords: dict[str, Any], kind: Any, grads: Any = None
) -> Run:
    """The run for an example call. `kind` says which of the `keywords` are options."""
    if not callable(reference):
        raise TypeError(
            f"give the kernel, the reference and then the inputs; the reference is a {type(reference).__name__}"
        )
    theirs = {each.name for each in parameters(getattr(reference, "forward", reference))}
    own = {name: keywords.pop(name) for name in {*kind.__annotations__, "rtol", "atol"} & keywords.keys() - theirs}
    options, tensors = checked(own, kind.__annotations__), []

    def slot(tensor: Any) -> Slot:
        tensors.append(tensor)
        return Slot(len(tensors) - 1)

    template = filled((inputs, keywords), slot, is_tensor)
    if not tensors:
        raise TypeError("the call needs at least one tensor or array among its inputs")
    raws = [to_raw(each) for each in tensors]
    main = next((n for n, raw in enumerate(raws) if is_float(raw[0])), 0)
    # The given call is checked first, so its dtype is among those that are drawn.
    dtypes = list(dict.fromkeys([*map(dtype_name, listed(options.get("dtypes", []))), raws[main][0]]))
    device = tensors[main].device if is_torch(tensors[main]) else "cpu"
    usual = {"arrays": "torch" if is_torch(tensors[main]) else "numpy", "dtypes": dtypes}
    options = usual | ({} if str(device) == "cpu" else {"device": device}) | options

    if isinstance(reference, Operator):
        run, _ = reference._run(options, dtypes)
        given = dict(zip(parameter_names(reference), inputs)) | keywords
        attrs = {name: value for name, value in given.items() if not is_tensor(value)}
        run.call = (encoded(attrs, run.convention.meanings), raws)
    else:
        convention = Convention(input_names(reference, template, len(raws)), template)
        name = name_of(reference, "reference")
        traced = Reference(name, reference, convention, main, device, is_guessed=True)
        signature = signature_of(traced, raws, guesses=kind is Options)
        run = Run(
            _native.Definition(signature.declaration(name, dtypes), traced),
            convention,
            traced,
            name,
            options,
            ("{}", raws),
            signature if kind is Options else None,
        )
    run.shares = shares_of(tensors, raws)
    run.definition = narrowed(run.definition, options.get("sizes", {}))
    run.prepare([raw[0] for raw in raws], grads)
    return run


def input_names(reference: Function, template: Any, count: int) -> list[str]:
    given = dict(zip(parameter_names(reference), template[0])) | template[1]
    names = {each.input: name for name, each in given.items() if isinstance(each, Slot) and name.isascii()}
    return unique([names.get(n, f"x{n}") for n in range(count)])


def signature_of(reference: Reference, raws: list[Any], guesses: bool) -> Signature:
    """With just the call's own shapes, unless it `guesses` which others the reference takes."""
    names, main = reference.convention.names, raws[reference.main][0]
    importlib.import_module("torch")
    if not guesses:
        tensors = [Tensor(" ".join(map(str, shape)), None if dtype == main else dtype) for dtype, shape, *_ in raws]
        return Signature(dict(zip(names, tensors)))
    if isinstance(refusal := reference.outputs_of_given("{}", raws), str):
        raise DefinitionError(refusal)

    def accepts(inputs: list[Any]) -> list[Any] | None:
        arguments, keywords = reference.convention.arguments(inputs, {})
        try:
            return form_and_tensors(reference.function(*arguments, **keywords))[1]
        except Exception:
            return None

    examples = [from_raw(raw, "torch").to(reference.device) for raw in raws]
    guess = Guess(accepts, examples)
    return Signature({name: guess.tensor(n, examples[reference.main].dtype) for n, name in enumerate(names)})
