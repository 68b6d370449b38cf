"""Sees each step that PyTorch takes for a reference, lets it run, and keeps the ledger up with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from .._tensors import dtype_name, packed_bytes
from .._worker.allocations import EMPTY
from .composites import COMPLEX
from .ledger import Ledger, fills_storage, is_byte_float
from .moves import MOVES, PLACES, adding, follow, numbered
from .reals import Reals
from .rules import LOGICAL, RULES
from .where import no_rule

aten = torch.ops.aten

# Their results share their argument's storage, though their schemas do not say so.
ALIASES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_assert_tensor_metadata"}
WHOLE_NUMBERS = {
    "zero",
    "zeros",
    "zeros_like",
    "new_zeros",
    "ones",
    "ones_like",
    "new_ones",
    "eye",
    "_efficientzerotensor",
}
# With the name of the argument that they are filled with.
FILLED = {
    "full": "fill_value",
    "full_like": "fill_value",
    "new_full": "fill_value",
    "fill": "value",
    "scalar_tensor": "s",
}
# PyTorch first rounds their operands to the dtype that they are combined in.
PROMOTING = {"add", "sub", "rsub", "mul", "div", "pow", "lt", "le", "gt", "ge", "eq", "ne"}
STATISTICS = ("running_mean", "running_var")
SIXTEEN_BITS = (torch.float16, torch.bfloat16)


class Narrower(BaseException):
    """A call in `f64` has a step in a narrower dtype, so it must be traced again with that precision."""


@dataclass(frozen=True)
class Form:
    """What the schema of a step says, and our rule for it."""

    name: str
    is_view: bool
    is_in_place: bool
    is_composite: bool
    is_random: bool
    is_pointwise: bool
    outs: tuple[str, ...]
    names: tuple[str, ...]
    writes: tuple[str, ...]
    rule: Callable[..., Any] | None

    def written(self, arguments: Any, keywords: dict[str, Any]) -> list[Any]:
        """The tensors that a call writes. The schemas of the norms keep quiet about their running statistics."""
        if not self.writes and "running_mean" not in self.names:
            return []
        named = dict(zip(self.names, arguments)) | keywords
        learns = named.get("training") or named.get("use_input_stats")
        return tensors_in([named.get(name) for name in (self.writes or (STATISTICS if learns else ()))])


@cache
def form_of(step: Any) -> Form:
    arguments, name = step._schema.arguments, step._opname
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    # The schemas of `to` and `reshape` say that they may give a view. They are made of steps that do, or do not.
    is_view = (step.is_view and not step._can_decompose()) or name in ALIASES or torch.Tag.inplace_view in step.tags
    outs = tuple(each.name for each in written if each.kwarg_only)
    is_in_place = bool(written) and name.endswith("_") and hasattr(aten, name[:-1])
    names, writes = (tuple(each.name for each in own) for own in (arguments, written))
    is_composite = step.namespace == "prims" or step._can_decompose()
    is_random, is_pointwise = (tag in step.tags for tag in (torch.Tag.nondeterministic_seeded, torch.Tag.pointwise))
    rule = RULES.get(f"{name}.{step._overloadname}") or RULES.get(name) if step.namespace == "aten" else None
    return Form(name, is_view, is_in_place, is_composite, is_random, is_pointwise, outs, names, writes, rule)


def tensors_in(values: Any) -> list[Any]:
    """Those among a step's arguments or results, which nest only in tuples and lists."""
    found = []
    for each in values if isinstance(values, (tuple, list)) else (values,):
        if isinstance(each, (tuple, list)):
            found += tensors_in(each)
        elif isinstance(each, torch.Tensor):
            found.append(each)
    return found


def is_lossless(source: Any, target: Any) -> bool:
    """Whether a cast leaves no choice. One to an integer cuts, but in only one way."""
    if not (target.is_floating_point or target.is_complex) or source == target or source == torch.bool:
        return True
    return bool(source.itemsize < target.itemsize and (source.is_floating_point or target == torch.float64))


class Steps(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, ledger: Ledger, is_double: bool, is_coarse: bool) -> None:
        """If `is_coarse`, an allowance may change how even exact numbers compare."""
        super().__init__()
        self.ledger, self.is_double, self.is_coarse = ledger, is_double, is_coarse
        self.decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, step: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        form, keywords = form_of(step), keywords or {}
        with torch._C.DisableTorchFunction():
            try:
                return step(*arguments, **keywords) if form.is_view else self.take(step, form, arguments, keywords)
            except NotImplementedError as error:
                raise no_rule([*self.decomposing, step], str(error)) from None

    def take(self, step: Any, form: Form, arguments: Any, keywords: dict[str, Any]) -> Any:
        if form.is_composite:
            return self.decomposed(step, getattr(step, "impl_aten", step.decompose), arguments, keywords)
        if form.is_random:
            raise NotImplementedError("it is random; make what it draws an input")
        if step is aten.copy_.default:
            return self.copy(*arguments[:2])
        if form.is_in_place or form.outs:
            return self.overwrite(step, form, arguments, keywords)

        name, named = form.name, dict(zip(form.names, arguments)) | keywords
        operands = tensors_in(list(named.values()))
        is_exact = all(map(self.ledger.is_exact, operands))
        if form.written(arguments, keywords):
            return self.decomposed(step, decomposition_table.get(step), arguments, keywords)
        result = step(*arguments, **keywords)
        results = tensors_in(result)
        rule, is_inexact, is_empty = form.rule, False, bool(results)
        for each in results:
            if each.is_quantized or each.layout != torch.strided:
                raise NotImplementedError("sparse and quantized tensors cannot be followed; use plain ones")
            is_inexact |= each.dtype.is_floating_point or each.dtype.is_complex
            is_empty &= not each.numel()
        if name in LOGICAL and all(each.dtype == torch.bool for each in operands) and len(operands) == len(arguments):
            rule = RULES[LOGICAL[name]]

        if name in WHOLE_NUMBERS or (is_empty and name != "index"):
            pass
        elif name in EMPTY:
            if result.is_floating_point():
                self.ledger.write(result, self.ledger.unknown)
        elif name in FILLED:
            self.fill(result, named[FILLED[name]])
        elif (
            is_exact
            and not is_inexact
            and not (rule and self.is_coarse and any(map(torch.is_floating_point, operands)))
        ):
            pass
        elif name in COMPLEX and result.is_complex():
            return self.decomposed(step, COMPLEX[name], arguments, keywords)
        elif name == "_to_copy":
            self.cast(result, arguments[0])
        elif name in ("arange", "linspace"):
            self.progression(result, named)
        elif places_of := adding(name, named):
            self.add_up(result, named, places_of)
        elif name in MOVES and "reduce" not in named:
            self.move(step, result, named, is_exact)
        elif rule:
            self.apply(rule, name, results, arguments, keywords)
        elif not is_inexact and not any(each.is_floating_point() for each in operands):
            for each in operands:
                self.ledger.rely_on(each)
        elif not results and not all(map(self.ledger.is_certain, operands)):
            raise NotImplementedError("a computed number leaves PyTorch here, and its error would be lost")
        elif results:
            return self.decomposed(step, decomposition_table.get(step), arguments, keywords)
        return result

    def decomposed(self, step: Any, simpler: Callable[..., Any] | None, arguments: Any, keywords: Any) -> Any:
        # PyTorch defines some steps by a primitive, and the primitive by that step.
        if simpler is None or step in self.decomposing:
            raise NotImplementedError
        self.decomposing.append(step)
        try:
            with self:
                result = simpler(*arguments, **keywords)
        finally:
            self.decomposing.pop()
        if result is NotImplemented:
            raise NotImplementedError
        return result

    def overwrite(self, step: Any, form: Form, arguments: Any, keywords: dict[str, Any]) -> Any:
        """An in-place step is the plain one, and then a copy."""
        targets = [arguments[0]] if form.is_in_place else [keywords[name] for name in form.outs]
        plain = getattr(aten, form.name[:-1]) if form.is_in_place else step.overloadpacket
        with self:
            results = plain(*arguments, **{name: each for name, each in keywords.items() if name not in form.outs})
        for target, result in zip(tensors_in(targets), tensors_in(results)):
            if form.outs and target.shape != result.shape:
                self.ledger.forget(target.resize_(result.shape))
            self.copy(target, result)
        return None if not step._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)

    def copy(self, target: Any, source: Any) -> Any:
        source = source if torch.is_tensor(source) else torch.scalar_tensor(source, dtype=torch.float64)
        is_exact = self.ledger.is_exact(source) and is_lossless(source.dtype, target.dtype)
        if is_exact and (self.ledger.is_exact(target) or fills_storage(target)):
            self.ledger.forget(target)
        else:
            values = self.ledger.read(source, target.dtype).expand(torch.broadcast_shapes(source.shape, target.shape))
            self.ledger.write(target, self.converted(values, source.dtype, target.dtype))
        return target.copy_(source)

    def cast(self, result: Any, source: Any) -> None:
        is_same = is_lossless(source.dtype, result.dtype) or (
            not source.is_floating_point() and torch.equal(result.to(source.dtype), source)
        )
        if not (is_same and self.ledger.is_exact(source)):
            self.settle(result, self.converted(self.ledger.read(source, result.dtype), source.dtype, result.dtype))

    def converted(self, values: Reals, source: Any, target: Any) -> Reals:
        if source == target or (target.is_floating_point and is_lossless(source, target)):
            return values
        self.check_precision(target)
        if is_byte_float(target):
            return values
        return ~~values if target == torch.bool else values.step(dtype_name(target))

    def check_precision(self, dtype: Any) -> None:
        if is_byte_float(dtype) and dtype not in (torch.float8_e5m2, torch.float8_e4m3fn):
            raise NotImplementedError(f"{dtype} can only be moved and widened")
        if self.is_double and dtype.is_floating_point and dtype != torch.float64:
            raise Narrower

    def settle(self, result: Any, values: Reals) -> None:
        """Integers and truth values that rounding cannot change are exact from here on."""
        self.ledger.write(result, values)
        if not result.is_floating_point() and self.ledger.is_certain(result):
            self.ledger.forget(result)

    def computed(self, result: Any, values: Reals) -> None:
        self.check_precision(result.dtype)
        rounds = result.dtype in SIXTEEN_BITS or not (result.is_floating_point() or result.dtype == torch.bool)
        self.settle(result, values.step(dtype_name(result.dtype)) if rounds else values)

    def fill(self, result: Any, value: Any) -> None:
        if torch.is_tensor(value):
            self.copy(result, value)
        elif result.is_floating_point():
            held = result[(0,) * result.ndim].item()
            if held != value and abs(held) < torch.inf:
                self.computed(result, self.ledger.read(value))

    def progression(self, result: Any, named: dict[str, Any]) -> None:
        start, count = named.get("start", 0), result.numel()
        step = named.get("step", 1) if "steps" not in named else (named["end"] - start) / max(count - 1, 1)
        positions = numbered([count], 0, result.device)
        if not torch.equal(result.double(), start + step * positions) or start % 1 or step % 1:
            # The second half of a `linspace` is counted back from its end.
            values = self.ledger.read(positions) * step + start
            self.computed(result, values + named["end"] - named["end"] if "steps" in named else values)

    def apply(self, rule: Callable[..., Any], name: str, results: list[Any], arguments: Any, keywords: Any) -> None:
        common = torch.result_type(*arguments[:2]) if name in PROMOTING else None

        def operand(each: Any) -> Any:
            if torch.is_tensor(each):
                values = self.ledger.read(each)
                return self.converted(values, each.dtype, common) if common in SIXTEEN_BITS else values
            is_rounded = common in SIXTEEN_BITS and name not in ("mul", "div") and isinstance(each, (int, float))
            if is_rounded and torch.scalar_tensor(each, dtype=torch.float64).to(common).item() != each:
                return self.converted(self.ledger.read(each), torch.float64, common)
            return each

        values = rule(*map(operand, arguments), **{key: operand(each) for key, each in keywords.items()})
        for result, own in zip(results, values if isinstance(values, tuple) else [values], strict=True):
            self.computed(result, own)

    def rely_on_places(self, named: dict[str, Any]) -> None:
        for each in tensors_in([named[name] for name in PLACES & named.keys()]):
            self.ledger.rely_on(each)

    def move(self, step: Any, result: Any, named: dict[str, Any], is_exact: bool) -> None:
        self.rely_on_places(named)
        value = named.get("value", 0)
        is_held = torch.is_tensor(value) or torch.scalar_tensor(value, dtype=result.dtype).item() == value
        if is_exact and (is_held or not result.is_floating_point()):
            return
        if step is aten.clone.default:
            return self.ledger.write(result, self.ledger.read(named["self"], result.dtype))
        sources, table = follow(step, named, result.device)
        reals = [self.ledger.read(each if torch.is_tensor(each) else float(each), result.dtype) for each in sources]
        if not is_held:
            reals[-1] = self.converted(reals[-1], torch.float64, result.dtype)
        self.settle(result, self.ledger.gather(reals, table))

    def add_up(self, result: Any, named: dict[str, Any], places_of: Callable[[Any], tuple[Any, Any]]) -> None:
        self.rely_on_places(named)
        places, terms = places_of(numbered(result.shape, 0, result.device))
        start, table = self.ledger.read(named["self"]), packed_bytes(places.long())
        sums = self.ledger.tracer.accumulate(start.raw, self.ledger.read(terms.expand(places.shape)).raw, table)
        self.computed(result, start.fresh(sums, start.shape))
