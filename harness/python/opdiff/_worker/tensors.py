"""Hands a kernel its buffers as PyTorch tensors on a device, guard zones and all."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from .allocations import POISON, allocator
from .arrays import NAMES, Arrays, Json, WrongOutput
from .memory import Buffer

# Triton's interpreter takes milliseconds for each program of a grid, and a drawn call may have 65,536 rows.
MOST_PROGRAMS = 128


class Tensors(Arrays):
    is_forward_only = True
    own_output_checks = ("poison in torch.empty", "margins around torch.empty and torch.zeros")
    # Whether the last call was given any. A computed NaN may have the same bits, as log(-5.957) has in f16.
    has_poisoned = False

    def __init__(self, device: str, most_programs: int | None = MOST_PROGRAMS) -> None:
        self.most_programs = most_programs
        self.torch = importlib.import_module("torch")
        self.device = self.torch.device(device)
        self.is_on_host = device == "cpu"
        self.driver = getattr(self.torch, self.device.type)
        self.torch.zeros(1, device=device)

    def dtype(self, name: str) -> Any:
        if name == "hif8" or not hasattr(self.torch, NAMES[name]):
            raise NotImplementedError(f"PyTorch has no {name}")
        return getattr(self.torch, NAMES[name])

    def upload(self, buffer: Buffer) -> Any:
        own = self.torch.from_numpy(buffer.bytes)
        if self.is_on_host:
            return own
        uploaded = self.torch.empty_like(own, device=self.device)
        for piece in buffer.pieces:
            uploaded[piece].copy_(own[piece])
        return uploaded

    def download(self, uploaded: Any, buffer: Buffer) -> None:
        for piece in [] if self.is_on_host else buffer.pieces:
            buffer.bytes[piece] = uploaded[piece].cpu().numpy()

    def copy(self, uploaded: Any) -> Any:
        return uploaded.clone()

    def view(self, uploaded: Any, slot: Json) -> Any:
        dtype = self.dtype(slot["dtype"])
        if min(slot["strides"], default=0) < 0:
            raise NotImplementedError("PyTorch has no negative strides")
        # Not a view of the bytes, which autograd would treat as one.
        place = (slot["first"] // dtype.itemsize, slot["shape"], slot["strides"])
        return self.torch.empty(0, dtype=dtype, device=self.device).set_(uploaded.untyped_storage(), *place)

    def as_array(self, result: Any) -> Any:
        if not self.torch.is_tensor(result):
            raise WrongOutput(f"returned a {type(result).__name__}, not a tensor")
        return result.detach()

    def store(self, result: Any, output: Any, inputs: list[Any]) -> None:
        """An element that still holds our poison keeps the engine's, which then says that it was never written."""
        if self.has_poisoned and has_nan(result) and not any(map(has_nan, inputs)):
            bits = getattr(self.torch, f"int{8 * result.itemsize}")
            poison = self.torch.full((result.itemsize // 2,), POISON, dtype=self.torch.int16).view(bits).item()
            result = result.to(output.device).view(bits)
            output.view(bits).copy_(result.where(result != poison, output.view(bits)))
        else:
            output.copy_(result)

    @contextmanager
    def running(self, watches: bool, side: str) -> Iterator[None]:
        with ExitStack() as setting:
            if self.device.index is not None:
                setting.callback(self.driver.set_device, self.driver.current_device())
                self.driver.set_device(self.device)
            if compiler := sys.modules.get("torch._dynamo"):
                always_compile(compiler.config, setting)
            if self.most_programs and (interpreter := sys.modules.get("triton.runtime.interpreter")):
                setting.enter_context(few_programs(interpreter.interpreter_builder, self.most_programs))
            watcher = setting.enter_context(allocator()(self, side)) if watches else None
            yield
        self.has_poisoned = watcher is not None and watcher.has_poisoned
        if watcher:
            watcher.check_surroundings()

    def is_recording(self) -> bool:
        """Whether launches only go into a CUDA graph, so that nothing may wait for them."""
        return bool(getattr(self.driver, "is_current_stream_capturing", bool)())

    def is_on_usual_stream(self) -> bool:
        return (
            not hasattr(self.driver, "default_stream") or self.driver.current_stream() == self.driver.default_stream()
        )

    def evict(self, size: int) -> None:
        if self.is_on_host:
            super().evict(size)
        elif size:
            self.torch.ones(size, dtype=self.torch.uint8, device=self.device).max()

    def wait(self) -> None:
        if not self.is_on_host:
            self.driver.synchronize(*[] if self.device.index is None else [self.device])

    def is_alive(self) -> bool:
        try:
            self.wait()
        except RuntimeError:
            return False
        return True

    def device_name(self) -> str | None:
        name_of = getattr(self.driver, "get_device_name", str)
        return None if self.is_on_host else str(name_of(self.device))


def has_nan(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.itemsize > 1 and tensor.isnan().any())


def always_compile(config: Any, setting: ExitStack) -> None:
    """After a few shapes `torch.compile` would quietly run the eager code, and that would be what is checked."""
    # `config.patch` makes a class each time, which takes longer than a small kernel does.
    for limit in ("recompile_limit", "accumulated_recompile_limit"):
        setting.callback(setattr, config, limit, getattr(config, limit))
        setattr(config, limit, 1 << 20)


@contextmanager
def few_programs(builder: Any, most: int) -> Iterator[None]:
    """Has Triton's interpreter decline a larger grid."""

    def set_grid_dim(*lengths: int) -> None:
        if prod(lengths) > most:
            raise NotImplementedError(f"Triton's interpreter is not given more than {most} programs")
        type(builder).set_grid_dim(builder, *lengths)

    builder.set_grid_dim = set_grid_dim
    try:
        yield
    finally:
        vars(builder).pop("set_grid_dim", None)
