"""The built-in operators, such as `opdiff.ops.softmax`. They need no PyTorch."""

from difflib import get_close_matches
from functools import cache

from . import _native
from ._operator import BuiltIn, Operator


@cache
def _all() -> dict[str, Operator]:
    return {each[0].name: BuiltIn(*each) for each in _native.built_in()}


def __getattr__(name: str) -> Operator:
    if name.startswith("__") or name not in _all():
        hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, _all(), n=1))
        raise AttributeError(f"opdiff.ops has no operator {name!r}{hint}")
    return _all()[name]


def __dir__() -> list[str]:
    return list(_all())
