"""PyTorch's arithmetic steps, as formulas over `Reals`.

A rule has the arguments of its step. It gives the elements of each result in row-major order, or something that
broadcasts to them. The tracer then rounds them to the result's dtype. Other steps are decomposed into these by PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from .reals import Operand, Reals

Axes = int | Sequence[int] | None
Rule = TypeVar("Rule", bound=Callable[..., Any])

# By the name of a step, or of one of its overloads.
RULES: dict[str, Callable[..., Reals | tuple[Reals, ...]]] = {}
# The most factors that a whole power is multiplied out to.
MOST_FACTORS = 16


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def engine_step(name: str) -> Callable[..., Reals]:
    return lambda x, *others: x.step(name, *others)


def approximately(ulps: int, formula: Callable[[Reals], Reals], x: Reals) -> Reals:
    return formula(x).step("within ulps", ulps)


ENGINE_STEPS = ("neg", "abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sin", "cos", "floor")
RULES |= {name: engine_step(name) for name in ENGINE_STEPS}
RULES |= {
    "maximum": engine_step("max"),
    "minimum": engine_step("min"),
    "round.default": engine_step("round"),
    "ceil": lambda x: -(-x).step("floor"),
    "trunc": lambda x: (x < 0).select(-(-x).step("floor"), x.step("floor")),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, 0)),
    "sgn": lambda x: RULES["sign"](x),
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: x.step("max", 0),
    "clamp_min": engine_step("max"),
    "clamp_max": engine_step("min"),
    "where": lambda mask, then, otherwise: mask.select(then, otherwise),
    "masked_fill": lambda x, mask, value: mask.select(value, x),
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: a > b,
    "le": lambda a, b: (a < b) | a.step("same", b),
    "ge": lambda a, b: (a > b) | a.step("same", b),
    "eq": engine_step("same"),
    "ne": lambda a, b: ~a.step("same", b),
    "isnan": lambda x: ~x.step("same", x),
    "isinf": lambda x: x.step("abs").step("same", math.inf),
    "isposinf": lambda x: x.step("same", math.inf),
    "isneginf": lambda x: x.step("same", -math.inf),
    "logical_not": lambda x: ~x,
    "logical_and": lambda a, b: ~(~a | ~b),
    "logical_or": lambda a, b: ~(~a & ~b),
    "any": lambda x, dim=None, keepdim=False: (~~x).reduce("max", dim) > 0.5,
    "all": lambda x, dim=None, keepdim=False: (~x).reduce("max", dim) < 0.5,
    "sum": lambda x, dim=None, keepdim=False, dtype=None: x.reduce("sum", dim),
    "prod": lambda x, dim=None, keepdim=False, dtype=None: x.reduce("prod", dim),
    "cumsum": lambda x, dim, dtype=None: x.scan("cumsum", dim)[0],
    "cumprod": lambda x, dim, dtype=None: x.scan("cumprod", dim)[0],
    "_softmax": lambda x, dim, half_to_float: x.scan("softmax", dim)[0],
    "_log_softmax": lambda x, dim, half_to_float: x.scan("log_softmax", dim)[0],
    "argmax": lambda x, dim=None, keepdim=False: x.reduce("argmax", dim),
    "argmin": lambda x, dim=None, keepdim=False: (-x).reduce("argmax", dim),
    "max.dim": lambda x, dim, keepdim=False: (x.reduce("max", dim), x.reduce("argmax", dim)),
    "min.dim": lambda x, dim, keepdim=False: (-(-x).reduce("max", dim), (-x).reduce("argmax", dim)),
    "mm": lambda a, b: a @ b,
    "bmm": lambda a, b: a @ b,
    "mv": lambda a, b: a @ b.reshape(*b.shape, 1),
    "dot": lambda a, b: (a * b).reduce("sum", None),
}
# The formula of a function gives it the errors of its usual implementations. Then it has these ulps of its own, which
# are OpenCL's.
FUNCTIONS: dict[str, tuple[int, Callable[[Reals], Reals]]] = {
    "exp2": (3, lambda x: (x * math.log(2)).step("exp")),
    "expm1": (3, lambda x: x.step("exp") - 1),
    "log2": (3, lambda x: x.step("log") * math.log2(math.e)),
    "log10": (3, lambda x: x.step("log") * math.log10(math.e)),
    "log1p": (2, lambda x: (1 + x).step("log")),
    "erfc": (16, lambda x: 1 - x.step("erf")),
    "tan": (5, lambda x: x.step("sin") / x.step("cos")),
    "sinh": (4, lambda x: (x.step("exp") - (-x).step("exp")) * 0.5),
    "cosh": (4, lambda x: (x.step("exp") + (-x).step("exp")) * 0.5),
}
RULES |= {name: partial(approximately, *each) for name, each in FUNCTIONS.items()}
# On truth values, which is all that they are traced on, these are the same.
LOGICAL = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}


@rule("sigmoid")
def sigmoid(x: Reals) -> Reals:
    """Written so that the exponential cannot overflow."""
    small = (-x.step("abs")).step("exp")
    return (x < 0).select(small, 1) / (1 + small)


@rule("div")
def divide(a: Reals, b: Operand, rounding_mode: str | None = None) -> Any:
    return RULES[rounding_mode](a / b) if rounding_mode else a / b


@rule("floor_divide")
def floor_divide(a: Reals, b: Operand) -> Reals:
    return (a / b).step("floor")


RULES["remainder"] = lambda a, b: a - divide(a, b, "floor") * b
RULES["fmod"] = lambda a, b: a - divide(a, b, "trunc") * b


@rule("pow")
def power(base: Operand, exponent: Operand) -> Reals:
    if isinstance(base, Reals) and not isinstance(exponent, Reals):
        if exponent in (0.5, -0.5):
            return base.step("sqrt" if exponent > 0 else "rsqrt")
        if abs(exponent) <= MOST_FACTORS and exponent == int(exponent):
            product = math.prod([base] * (int(abs(exponent)) - 1), start=base if exponent else base.like(1))
            return product if exponent >= 0 else 1 / product
    base = base if isinstance(base, Reals) else exponent.like(base)  # type: ignore[union-attr]
    exponent = base.like(exponent)
    size = (exponent * base.step("abs").step("log")).step("exp").step("within ulps", 16)
    # A negative base needs a whole exponent, and an odd one keeps its sign.
    is_whole, half = exponent.step("same", exponent.step("floor")), exponent * 0.5
    signed = is_whole.select(half.step("same", half.step("floor")).select(size, -size), math.nan)
    return (~exponent).select(1, (base < 0).select(signed, size))


@rule("clamp")
def clamp(x: Reals, min: Operand | None = None, max: Operand | None = None) -> Reals:
    x = x if min is None else x.step("max", min)
    return x if max is None else x.step("min", max)


@rule("amax", "max.default")
def greatest(x: Reals, dim: Axes = None, keepdim: bool = False) -> Reals:
    return x.reduce("max", dim)


@rule("amin", "min.default")
def least(x: Reals, dim: Axes = None, keepdim: bool = False) -> Reals:
    return -greatest(-x, dim)


@rule("mean")
def mean(x: Reals, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Reals:
    return x.reduce("sum", dim).step("div", x.length(dim))


@rule("var_mean.correction")
def moments(x: Reals, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> tuple[Reals, Reals]:
    centre = mean(x, dim)
    away, count = x - centre, x.length(dim) - (1 if correction is None else correction)
    return (away * away).reduce("sum", dim).step("div", max(count, 0)), centre


RULES["var.correction"] = lambda *arguments, **keywords: moments(*arguments, **keywords)[0]
RULES["std.correction"] = lambda *arguments, **keywords: moments(*arguments, **keywords)[0].step("sqrt")


@rule("addmm", "baddbmm")
def add_product(bias: Reals, a: Reals, b: Reals, beta: float = 1, alpha: float = 1) -> Reals:
    return (a @ b) * alpha + bias * beta if beta else (a @ b) * alpha


@rule("sort")
def sort(x: Reals, dim: int = -1, descending: bool = False, stable: bool | None = False) -> tuple[Reals, Reals]:
    values, positions = x.scan(("stable " if stable else "") + ("falling" if descending else "rising"), dim, results=2)
    return values, positions


@rule("topk")
def topk(x: Reals, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Reals, ...]:
    if not sorted and k > 1:
        raise NotImplementedError("without `sorted`, its results may come in any order")
    return tuple(result.narrow(dim, 0, k) if x.shape else result for result in sort(x, dim, largest))
