"""Watches the tensors that a PyTorch kernel allocates, for elements that it leaves out and for writes beside them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .arrays import StrayAccess
from .memory import ZONE, Guarded

# Repeated, these two bytes are a NaN in every floating-point format.
POISON = -11
# What lies around a tensor. Repeated, it is a NaN or a huge number.
MARGIN = 0xFE
EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
ALLOCATING = EMPTY | {form.format(name) for form in ("{}", "{}_like", "new_{}") for name in ("zeros", "ones", "full")}
RESIZING = {"resize_", "resize_as_"}
MOST_GUARDED = 64
# What PyTorch aligns a new tensor to, and so what a kernel may rely on.
ALIGNMENT = 64

# A storage, and a way to ask on which side of it memory has been touched.
Watched = tuple[Any, Callable[[], str | None]]


def first_spoiled(margins: dict[str, Any]) -> str | None:
    return next((where for where, margin in margins.items() if (margin != MARGIN).any()), None)


def between_guards(torch: Any, size: int, side: str) -> Watched:
    """On the host, where reads show too."""
    buffer = Guarded(size + -size % ALIGNMENT, side)
    padding = buffer.bytes[size:]
    padding[:] = MARGIN
    storage = torch.from_numpy(buffer.bytes[:size]).untyped_storage()
    return storage, lambda: buffer.stray() or first_spoiled({"past the end of": padding})


def between_margins(torch: Any, size: int, device: Any) -> Watched:
    """On a device. Its allocator packs tensors side by side, so a stray write would not even fault."""
    whole = torch.full([ZONE + size + ZONE], MARGIN, dtype=torch.uint8, device=device)
    margins = {"before the start of": whole[:ZONE], "past the end of": whole[-ZONE:]}
    return whole.untyped_storage()[ZONE : ZONE + size], partial(first_spoiled, margins)


@cache
def allocator() -> Any:
    """The mode under which new tensors lie amid watched memory, and `torch.empty` and its like give poison."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    below_modes = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)

    class Allocator(TorchDispatchMode):  # type: ignore[misc]
        has_poisoned = False

        supports_higher_order_operators = True

        def __init__(self, tensors: Any, side: str) -> None:
            super().__init__()
            self.tensors, self.side = tensors, side
            self.watched: list[tuple[Callable[[], str | None], str]] = []

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, step: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            keywords, is_operator = keywords or {}, isinstance(step, torch._ops.OpOverload)
            if is_operator and step.namespace != "aten" and (given := list(filter(torch.is_tensor, arguments))):
                with self:  # A custom operator allocates its outputs inside.
                    return step.redispatch(torch._C._dispatch_keys(given[0]) & below_modes, *arguments, **keywords)
            if is_operator and step._opname in RESIZING and not arguments[0].untyped_storage().resizable():
                arguments[0].set_(arguments[0].clone())
            result = step(*arguments, **keywords)
            if is_operator and step._opname in ALLOCATING and self.can_watch(result):
                if step._opname in EMPTY:
                    self.has_poisoned = True
                    result.new_empty(0, dtype=torch.int16).set_(result.untyped_storage()).fill_(POISON)
                # PyTorch keeps its own books on pinned memory, and on that of other streams and their graphs.
                if not keywords.get("pin_memory") and self.tensors.is_on_usual_stream():
                    self.surround(result)
                # The kernel may write it from a stream of its own, which our writes must not follow.
                self.tensors.wait()
            return result

        def can_watch(self, tensor: Any) -> bool:
            is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
            return is_plain and tensor.numel() > 0 and not self.tensors.is_recording()

        def surround(self, tensor: Any) -> None:
            if len(self.watched) == MOST_GUARDED:
                return
            old = tensor.untyped_storage()
            if tensor.is_cpu and self.tensors.is_on_host:
                storage, stray = between_guards(torch, len(old), self.side)
            else:
                storage, stray = between_margins(torch, len(old), tensor.device)
            self.watched.append((stray, f"{tensor.dtype}{list(tensor.shape)}"))
            storage.copy_(old)
            tensor.set_(storage, 0, tensor.shape, tensor.stride())

        def check_surroundings(self) -> None:
            self.tensors.wait()
            for stray, described in self.watched:
                if where := stray():
                    raise StrayAccess(f"touched memory {where} a tensor that it allocated\n{described}")

    return Allocator
