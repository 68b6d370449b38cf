"""What the inputs and attributes of a Python reference may be."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ._errors import DefinitionError
from ._tensors import dtype_name


@dataclass(frozen=True)
class Tensor:
    shape: str
    dtype: str | None = None
    positive: bool = False
    between: tuple[float, float] | None = None
    index_below: str | None = None
    mask: bool = False
    no_position: int | None = None


@dataclass(frozen=True)
class Axis:
    of: str


def tensor(
    shape: str,
    *,
    dtype: Any = None,
    positive: bool = False,
    between: tuple[float, float] | None = None,
    index_below: str | int | None = None,
    mask: bool = False,
) -> Tensor:
    """An input that has a `dtype` of its own, or may hold only some values.

    With `index_below="n"` it holds positions below that length, as `i64` by default. A `mask` may hold -inf.
    """
    if sum([positive, between is not None, index_below is not None, mask]) > 1:
        raise DefinitionError("a tensor takes only one of positive, between, index_below and mask")
    if between is not None and not all(map(math.isfinite, between)):
        raise DefinitionError(f"between={between} is no finite range")
    limit = None if index_below is None else str(index_below)
    return Tensor(shape, None if dtype is None else dtype_name(dtype), positive, between, limit, mask)


def axis(of: str) -> Axis:
    """An attribute that is an axis of the input of this name, counted from either end."""
    return Axis(of)


@dataclass
class Signature:
    inputs: dict[str, Tensor] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    # Choices that the engine has no type for are words to it. For each such attribute, what its words stand for.
    meanings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, name: str, declared: Any) -> None:
        if isinstance(declared, (str, Tensor)):
            self.inputs[name] = Tensor(declared) if isinstance(declared, str) else declared
        elif isinstance(declared, Axis):
            self.attrs[name] = {"axis_of": declared.of}
        elif isinstance(declared, range) and declared.step == 1:
            self.attrs[name] = {"integers": [declared.start, declared.stop - 1]}
        elif isinstance(declared, (list, tuple, range)):
            self.attrs[name] = {"choices": self.choices(name, declared)}
        else:
            raise DefinitionError(
                f'{name}={declared!r}: give a tensor as its shape, such as "... d", '
                f"and an attribute as a list of choices, such as [{declared!r}]"
            )

    def choices(self, name: str, given: Sequence[Any]) -> list[Any]:
        is_finite = all(math.isfinite(each) for each in given if isinstance(each, float))
        if is_finite and {type(each) for each in given} in ({float}, {int}, {bool}, {str}):
            return list(given)
        self.meanings[name] = {word(each): each for each in given}
        return list(self.meanings[name])

    def declaration(self, name: str, dtypes: Iterable[str]) -> str:
        inputs = [(own, asdict(each)) for own, each in self.inputs.items()]
        return json.dumps({"name": name, "dtypes": list(dtypes), "inputs": inputs, "attrs": list(self.attrs.items())})


def word(choice: Any) -> str:
    return getattr(choice, "__name__", "<lambda>").replace("<lambda>", "") or repr(choice)


def encoded(attrs: dict[str, Any], meanings: dict[str, dict[str, Any]]) -> str:
    return json.dumps({name: word(value) if name in meanings else value for name, value in attrs.items()})


def decoded(attrs: dict[str, Any], meanings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: meanings[name][value] if name in meanings else value for name, value in attrs.items()}
