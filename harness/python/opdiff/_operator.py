"""Operators: a signature and a reference."""

from __future__ import annotations

import functools
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from . import _native
from ._convention import Convention
from ._errors import DefinitionError
from ._options import DTYPES, Options, checked, listed
from ._reference import Reference, home_of, name_of
from ._report import Report
from ._run import Function, Run
from ._signature import Signature, encoded
from ._tensors import dtype_name, from_raw, is_torch, to_raw
from ._worker.calls import parameters

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The engine takes no more values of one length.
MOST_SIZES = 1 << 16


class Operator(ABC):
    """The calls that are valid, and the reference that answers them. Calling it calls the reference."""

    name: str

    @abstractmethod
    def __call__(self, *inputs: Any, **attrs: Any) -> Any: ...

    @abstractmethod
    def _run(self, options: Mapping[str, Any], dtypes: list[str]) -> tuple[Run, list[str]]:
        """A run that may take calls in `dtypes`, and the dtypes of the inputs in one of those."""

    def check(self, kernel: Function, **options: Unpack[Options]) -> Report:
        """Fuzzes `kernel`, which gets tensors by position and attributes by keyword. Raises `Mismatch` if it fails."""
        __tracebackhide__ = True
        given = checked(options, Options.__annotations__)
        run, input_dtypes = self._run(given, [dtype_name(each) for each in listed(given.get("dtypes", []))])
        run.definition = narrowed(run.definition, given.get("sizes", {}))
        run.prepare(input_dtypes)
        return run.judge(kernel, fuzzes=True)

    def __repr__(self) -> str:
        return f"<opdiff operator {self.name}>"


def narrowed(definition: _native.Definition, sizes: Mapping[str, Any]) -> _native.Definition:
    for name, given in sizes.items():
        values = [given] if isinstance(given, int) else list(islice(given, MOST_SIZES))
        if not all(hasattr(each, "__index__") and each >= 0 for each in values):
            raise ValueError(f"sizes: {name} must be a whole number, or a list or range of them, not {given!r}")
        definition = definition.narrowed(name, values)
    return definition


class BuiltIn(Operator):
    def __init__(self, definition: _native.Definition, described: str) -> None:
        self.name, self._definition, self.__doc__ = definition.name, definition, described

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        outputs = self._definition.evaluate((encoded(attrs, {}), [to_raw(each) for each in inputs]))
        results = tuple(from_raw(each, "torch" if is_torch(inputs[0]) else "numpy") for each in outputs)
        results = tuple(each.to(inputs[0].device) if is_torch(each) else each for each in results)
        return results[0] if len(results) == 1 else results

    def __reduce__(self) -> Any:
        return getattr, (importlib.import_module("opdiff.ops"), self.name)

    def _run(self, options: Mapping[str, Any], dtypes: list[str]) -> tuple[Run, list[str]]:
        usual = {"dtypes": [each for each in DTYPES if each in self._definition.dtypes], "values": "all"}
        convention = Convention(self._definition.input_names)
        return Run(self._definition, convention, None, f"opdiff.ops.{self.name}", usual | dict(options)), []


class Defined(Operator):
    def __init__(self, function: Function, signature: Signature, dtypes: list[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = name_of(function, "reference")
        self._function, self._signature, self._dtypes = function, signature, dtypes
        self.definition(self.name)

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        return self._function(*inputs, **attrs)

    def _reference(self, name: str) -> Reference:
        inputs = self._signature.inputs
        main = next((n for n, each in enumerate(inputs.values()) if each.dtype is None and not each.index_below), 0)
        convention = Convention(list(inputs), meanings=self._signature.meanings)
        return Reference(name, self._function, convention, main, home_of(self._function))

    def definition(
        self, name: str, dtypes: list[str] | None = None, reference: Reference | None = None
    ) -> _native.Definition:
        declaration = self._signature.declaration(name, dtypes or self._dtypes or ("f64", *DTYPES))
        try:
            return _native.Definition(declaration, reference or self._reference(name))
        except ValueError as error:
            raise DefinitionError(str(error)) from None

    def _run(self, options: Mapping[str, Any], dtypes: list[str]) -> tuple[Run, list[str]]:
        reference, dtypes = self._reference(self.name), dtypes or self._dtypes or list(DTYPES)
        own = [each.dtype or ("i64" if each.index_below else dtypes[0]) for each in self._signature.inputs.values()]
        return Run(
            self.definition(self.name, dtypes, reference), reference.convention, reference, self.name, options
        ), own


def operator(*, dtypes: Any = (), **declared: Any) -> Callable[[Function], Operator]:
    """Makes a PyTorch function an operator, with itself as the reference.

    Each keyword names a parameter. A string such as "... d" is a tensor of that shape, and `tensor` says more of one.
    A list holds an attribute's choices; a `range` and `axis` serve too. `dtypes` are those that the function takes.
    """

    def define(function: Function) -> Operator:
        signature, order = Signature(), parameter_names(function)
        for name in sorted(declared, key=lambda name: order.index(name) if name in order else len(order)):
            signature.add(name, declared[name])
        try:
            bound = inspect.signature(getattr(function, "forward", function))
            bound.bind(*signature.inputs, **dict.fromkeys(signature.attrs))
        except TypeError as error:
            call = ", ".join([*signature.inputs, *(f"{name}=..." for name in signature.attrs)])
            name = name_of(function, "reference")
            raise DefinitionError(f"{name}({call}) cannot be called, with tensors by position: {error}") from None
        except ValueError:  # A library's compiled function may have no signature.
            pass
        return Defined(function, signature, [dtype_name(each) for each in listed(dtypes)])

    return define


def parameter_names(function: Function) -> list[str]:
    """Those that can be given by position."""
    own = parameters(getattr(function, "forward", function))
    return [each.name for each in own if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
