"""How a call of the engine's becomes a call of a user's function. Reference and kernel are called alike."""

import dis
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._signature import decoded
from ._tensors import dtype_name, is_float, is_torch
from ._worker.arrays import WrongOutput


@dataclass(frozen=True)
class Slot:
    """Where in the arguments of an example the input of this number stands."""

    input: int


def filled(template: Any, value: Callable[[Any], Any], kind: Callable[[Any], bool]) -> Any:
    """Nested tuples, lists and dictionaries, with everything of a `kind` replaced by its `value`."""
    if kind(template):
        return value(template)
    if type(template) in (tuple, list):
        return type(template)(filled(each, value, kind) for each in template)
    if type(template) is dict:
        return {key: filled(each, value, kind) for key, each in template.items()}
    return template


# What a function returns, in words such as "tensor", "None" and "['loss']".
Form = tuple[str, ...]


def labelled(value: Any, keys: str = "") -> Iterator[tuple[str, Any]]:
    """What is in nested tuples, lists and dictionaries. A dictionary's own order means nothing."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from labelled(value[key], f"{keys}[{key!r}]") if value[key] is not None else ()
    elif isinstance(value, (tuple, list)):
        for each in value:
            yield from labelled(each, keys)
    else:
        yield "None" if value is None else keys or "tensor", value


def form_and_tensors(returned: Any) -> tuple[Form, list[Any]]:
    pairs = list(labelled(returned))
    while pairs and pairs[-1][1] is None:
        pairs.pop()
    return tuple(word for word, _ in pairs), [each for _, each in pairs if each is not None]


@dataclass
class Convention:
    """A call's outputs are what the function returns, then the inputs that it updates, then any gradients."""

    names: list[str]
    # The arguments and keywords of an example, with a `Slot` for each tensor.
    template: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    meanings: dict[str, dict[str, Any]] = field(default_factory=dict)
    # By their numbers: the inputs that must be updated in place, that may be, and that get a gradient.
    updated: list[int] = field(default_factory=list)
    scratch: list[int] = field(default_factory=list)
    chosen: list[int] = field(default_factory=list)
    # What the reference has returned, by the call's attributes.
    forms: dict[str, set[Form]] = field(default_factory=dict)

    def expect(self, form: Form, attrs: dict[str, Any]) -> None:
        self.forms.setdefault(str(sorted(attrs.items())), set()).add(form)

    def results(self, returned: Any, attrs: dict[str, Any]) -> list[Any]:
        form, tensors = form_and_tensors(returned)
        # A kernel that is given `out` need return nothing.
        expected = {form} if "out" in attrs else self.forms.get(str(sorted(attrs.items())), {form})
        if form not in expected:
            given, wanted = (", ".join(each) or "nothing" for each in (form, min(expected)))
            raise WrongOutput(f"it returns ({given}) where the reference returns ({wanted})")
        return tensors

    def arguments(self, inputs: list[Any], attrs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.template is None:
            return tuple(inputs), decoded(attrs, self.meanings)
        return filled(self.template, lambda slot: inputs[slot.input], lambda each: isinstance(each, Slot))  # type: ignore[no-any-return]

    def call(self, function: Callable[..., Any], given: list[Any], attrs: dict[str, Any]) -> list[Any]:
        count = len(self.names) if self.chosen else len(given)
        inputs, gradients = given[:count], given[count:]
        leaves = [inputs[n].detach().requires_grad_() for n in self.chosen]
        for n, leaf in zip(self.chosen, leaves):
            # Autograd lets no leaf be written.
            inputs[n] = leaf.clone() if n in self.updated + self.scratch else leaf
        arguments, keywords = self.arguments(inputs, attrs)
        if not leaves:
            return [*self.results(function(*arguments, **keywords), attrs), *(inputs[n] for n in self.updated)]
        with sys.modules["torch"].enable_grad():
            outputs = [*self.results(function(*arguments, **keywords), attrs), *(inputs[n] for n in self.updated)]
        # A backward pass may use the outputs' memory for its own ends.
        return [*map(copy, outputs), *backward(outputs, leaves, gradients)]

    def call_kernel(self, function: Callable[..., Any], given: list[Any], attrs: dict[str, Any]) -> list[Any]:
        """Puts back what the kernel may write, so that any other change to an input's memory is a finding."""
        written = self.updated + self.scratch
        before = {n: copy(given[n]) for n in written if not overlaps(given[n])}
        inputs = [copy(each) if n in written and n not in before else each for n, each in enumerate(given)]
        try:
            outputs = self.call(function, inputs, attrs)
            return [copy(each) for each in outputs] if written else outputs
        except NotImplementedError as error:
            if is_deliberate(error):
                raise
            failure = RuntimeError(f"PyTorch raised NotImplementedError: {error}")
            raise failure.with_traceback(error.__traceback__) from None
        finally:
            for n, values in before.items():
                given[n][...] = values


def is_deliberate(error: NotImplementedError) -> bool:
    """PyTorch raises it too, as for a dtype that a step lacks. The kernel has then failed, and not declined."""
    place: Any = error.__traceback__
    while place.tb_next:
        place = place.tb_next
    is_raise = dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and str(place.tb_frame.f_globals.get("__name__")).partition(".")[0] != "torch"


def backward(outputs: list[Any], leaves: list[Any], gradients: list[Any]) -> list[Any]:
    torch = sys.modules["torch"]
    floats = [each for each in outputs if is_torch(each) and is_float(dtype_name(each.dtype))]
    if [(each.dtype, each.shape) for each in floats] != [(each.dtype, each.shape) for each in gradients]:
        given, wanted = (", ".join(f"{each.dtype}{list(each.shape)}" for each in own) for own in (floats, gradients))
        raise WrongOutput(f"its floating-point outputs are ({given}), not ({wanted})")
    pairs = [(output, gradient) for output, gradient in zip(floats, gradients) if output.requires_grad]
    if not pairs:
        raise WrongOutput("no output has a gradient function, so backward=True cannot be checked")
    roots, seeds = zip(*pairs)
    found = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
    return [torch.zeros_like(leaf) if own is None else own.to_dense() for leaf, own in zip(leaves, found)]


def copy(tensor: Any) -> Any:
    return tensor.detach().clone() if is_torch(tensor) else tensor.copy() if hasattr(tensor, "copy") else tensor


def overlaps(tensor: Any) -> bool:
    """Whether some elements may share an address. Such an input cannot be updated where it is."""
    strides = tensor.stride() if is_torch(tensor) else [stride // tensor.itemsize for stride in tensor.strides]
    reach = 0
    for stride, length in sorted((abs(stride), length) for stride, length in zip(strides, tensor.shape) if length > 1):
        if stride <= reach:
            return True
        reach += stride * (length - 1)
    return False
