"""The terms of a run, and what they are unless the caller, pytest or the environment says otherwise."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from ._tensors import dtype_name

CASES = 500
SECONDS = 60
TIMEOUT = 10
DTYPES = ("f32", "f16", "bf16")

Names = str | Iterable[str]
File = str | PathLike[str]


class CallOptions(TypedDict, total=False):
    """`docs/python.md` describes each."""

    backward: bool | Names
    allow: Names
    overwrites: bool | Names
    device: Any
    arrays: Literal["torch", "numpy"]
    aligned: bool
    isolate: bool
    timeout: float
    json: File
    html: File
    junit: File
    markdown: File


class Options(CallOptions, total=False):
    cases: int | None
    time: float | None
    seed: int | None
    dtypes: Any
    sizes: Mapping[str, int | Iterable[int]]
    layout: Literal["packed", "pitched", "any"]
    values: Literal["finite", "no-nan", "all"]
    shrink_time: float
    max_elements: int
    max_programs: int
    save: File


@dataclass
class Session:
    """What the pytest plug-in knows."""

    seed: int | None = None
    cases: int | None = None
    time: float | None = None
    root: Path | None = None
    # The test that is running, and how many checks it has made.
    test: str | None = None
    checks: int = 0
    # A descriptor for the real standard error.
    errors: int | None = None


SESSION = Session()


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def checked(options: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """The options that were given a value."""
    for name in options.keys() - set(known):
        hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, known, n=1))
        if name in ("rtol", "atol"):
            hint = "; opdiff derives its bounds, so there is no tolerance to give"
        raise TypeError(f"there is no option {name!r}{hint}")
    for name in ("cases", "seed", "max_elements", "max_programs", "time", "timeout", "shrink_time"):
        value, kinds = options.get(name), (int, float) if "time" in name else int
        if value is not None and not (isinstance(value, kinds) and 0 <= value < 2**64):
            raise ValueError(
                f"{name} must be a {'number' if kinds is not int else 'whole number'} of 0 or more, not {value!r}"
            )
    return {name: value for name, value in options.items() if value is not None}


def call_terms(options: Mapping[str, Any]) -> dict[str, Any]:
    """For the engine."""
    files = ("json", "html", "junit", "markdown", "save", "baseline")
    terms = {name: os.fspath(options[name]) for name in files if name in options}
    return terms | {"allow": listed(options.get("allow", [])), "timeout": options.get("timeout", TIMEOUT)}


def from_environment(name: str) -> int | None:
    text = os.environ.get(name)
    if text is not None and not text.isdecimal():
        raise ValueError(f"{name}={text!r} is not a whole number")
    return None if text is None else int(text)


def fuzz_terms(options: Mapping[str, Any]) -> dict[str, Any]:
    """A budget or a seed from outside takes the place of the test's own."""
    budgets = [
        (SESSION.cases, SESSION.time),
        (from_environment("OPDIFF_CASES"), None),
        (options.get("cases"), options.get("time")),
        (CASES, SECONDS),
    ]
    cases, time = next(budget for budget in budgets if budget != (None, None))
    seeds = [SESSION.seed, from_environment("OPDIFF_SEED"), options.get("seed"), 0]
    return call_terms(options) | {
        "cases": cases,
        "time": time,
        "seed": next(seed for seed in seeds if seed is not None),
        "dtypes": [dtype_name(each) for each in listed(options.get("dtypes", []))],
        **{name: options.get(name) for name in ("layout", "values", "max_elements", "shrink_time")},
    }
