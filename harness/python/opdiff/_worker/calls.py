"""Carries out the engine's orders on Python functions."""

import inspect
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .arrays import Arrays, Json, StrayAccess, WrongOutput
from .memory import Buffer, Guarded

MOST_SAMPLES = 1000
# Our own modules, and those through which PyTorch hands us each of a kernel's steps.
PLUMBING = ("opdiff.", "opdiff_worker.", "torch._compile.", "torch._dynamo.eval_frame.", "torch._ops.")


@dataclass
class Kernel:
    function: Callable[..., Any]
    takes_out: bool = False
    takes_format: bool = False
    # Whether it is worth watching what it allocates.
    allocates: bool = True


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A library's compiled function may have no signature.
        return []


def buffers_for(order: Json) -> list[Buffer]:
    slots = [] if order["plan_only"] else order["inputs"] + order["outputs"]
    # A buffer that starts at a page has the case's alignment too, and keeps a stray write away from the heap.
    buffers = [
        Buffer(slot["bytes"]) if order["time"] else Guarded(slot["bytes"], order["guard"] or "before") for slot in slots
    ]
    for buffer, slot in zip(buffers, slots):
        if "pieces" in slot:
            buffer.pieces = [slice(*ends) for ends in slot["pieces"]]
    return buffers


def parts_of(buffers: list[Buffer]) -> list[Any]:
    """The bytes that travel, in order."""
    return [part for buffer in buffers for part in buffer.parts()]


def views_of(uploaded: list[Any], order: Json, arrays: Arrays) -> list[Any]:
    """The inputs and then the outputs. A tensor that is given twice is one object."""
    slots, views = order["inputs"] + order["outputs"], list[Any]()
    for n, slot in enumerate(slots):
        host = slot.get("shares", n)
        is_host = host != n and all(slot[field] == slots[host][field] for field in ("shape", "strides", "first"))
        views.append(views[host] if is_host else arrays.view(uploaded[host], slot))
    if order["in_place"]:
        views[0] = views[len(order["inputs"])]
    return views


def greeting(arrays: Arrays, checks: list[str]) -> Json:
    """The part of the hello that follows from how kernels are called."""
    return {
        "protocol": 1,
        "memory_checks": ["inputs unchanged", *checks],
        "device": arrays.device_name(),
        "forward_only": arrays.is_forward_only,
        "guard_pages": arrays.is_on_host,
        "runs_again": True,
        "takes_turns": True,
        "compiles": True,
        "shares": True,
        "sparse": True,
    }


def answer(kernel: Kernel | None, arrays: Arrays, order: Json, buffers: list[Buffer]) -> Json:
    """The reply to an order. The `buffers` are left as the kernel left them."""
    are_wanted = order["again"] or not order["time"]
    try:
        if kernel is None:
            raise NotImplementedError(f"no function {order['op']}")
        return {"status": "ok", "times_ns": carry_out(kernel, arrays, order, buffers), "buffers": are_wanted}
    except NotImplementedError as error:
        return {"status": "unsupported", "message": str(error)[:2000]}
    except WrongOutput as error:
        return {"status": "wrong_output", "message": str(error)}
    except StrayAccess as error:
        return {"status": "crash", "message": str(error)}
    except Exception as error:
        if not arrays.is_alive():
            return {"status": "failed", "message": explain(error), "restart": True}
        if isinstance(error, ValueError):
            return {"status": "param_invalid", "message": explain(error), "buffers": are_wanted}
        return {"status": "out_of_memory" if is_out_of_memory(error) else "failed", "message": explain(error)}


def is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory")
    return type(error).__name__.endswith("MemoryError") or any(sign in str(error) for sign in signs)


def carry_out(kernel: Kernel, arrays: Arrays, order: Json, buffers: list[Buffer]) -> list[int]:
    """Makes the call, and gives its times if it was to be timed."""
    if order["plan_only"] or order["incomplete"] or (order["invalid_outputs"] and not kernel.takes_out):
        raise NotImplementedError("this invalid call cannot be put to a Python function")
    count = len(order["inputs"])
    uploaded = [arrays.upload(buffer) for buffer in buffers]
    views = views_of(uploaded, order, arrays)
    inputs, outputs, keywords = views[:count], views[count:], dict(order["attrs"])
    if kernel.takes_format:
        keywords["format"] = order["inputs"][0]["format"]
    if kernel.takes_out:
        keywords["out"] = outputs[0] if len(outputs) == 1 else tuple(outputs)

    times, repeats = [], order["time"] or order["again"]
    try:
        if repeats:
            written = [own[piece] for own, buffer in zip(uploaded[count:], buffers[count:]) for piece in buffer.pieces]
            poisons = [arrays.copy(part) for part in written]
            with arrays.running(kernel.allocates and not order["time"], "after"):
                kernel.function(*inputs, **keywords)
                if order["time"]:
                    times = measure(lambda: kernel.function(*inputs, **keywords), arrays, order["time"])
            arrays.wait()
            for part, poison in zip(written, poisons):
                part[...] = poison
            arrays.wait()
        with arrays.running(kernel.allocates, order["guard"] or "after"):
            returned = kernel.function(*inputs, **keywords)
        # The kernel may have used a stream of its own, for which a copy would not wait.
        arrays.wait()
        if not kernel.takes_out:
            store(returned, outputs, inputs, arrays)
    finally:
        for own, buffer in zip(uploaded, buffers):
            arrays.download(own, buffer)
        for n, buffer in enumerate(buffers):
            if where := buffer.stray():
                raise StrayAccess(f"touched memory {where} " + (f"input {n}" if n < count else f"output {n - count}"))
    return times


def measure(call: Callable[[], Any], arrays: Arrays, timing: Json) -> list[int]:
    times: list[int] = []
    end = time.perf_counter_ns() + timing["ns"]
    while not times or (time.perf_counter_ns() < end and len(times) < MOST_SAMPLES):
        arrays.evict(timing["evict_bytes"])
        arrays.wait()
        start = time.perf_counter_ns()
        call()
        arrays.wait()
        times.append(time.perf_counter_ns() - start)
    return times


def store(returned: Any, outputs: list[Any], inputs: list[Any], arrays: Arrays) -> None:
    results = returned if isinstance(returned, (tuple, list)) else [returned]
    if returned is None or len(results) != len(outputs):
        raise WrongOutput(f"returned {0 if returned is None else len(results)} arrays, not {len(outputs)}")
    for n, (result, output) in enumerate(zip(map(arrays.as_array, results), outputs)):
        if (result.dtype, tuple(result.shape)) != (output.dtype, tuple(output.shape)):
            got, wanted = (f"{array.dtype}{list(array.shape)}" for array in (result, output))
            raise WrongOutput(f"output {n} is {got}, not {wanted}")
        arrays.store(result, output, inputs)


def explain(error: BaseException) -> str:
    """The exception, then the innermost frames that are not ours."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not f"{frame.f_globals.get('__name__')}.".startswith(PLUMBING)
    ]
    lines = traceback.StackSummary.extract(frames[-3:]).format()
    text = f"{type(error).__name__}: {error}"[:1500] + "\n" + "".join(lines)[-1500:]
    return text.rstrip().encode(errors="replace").decode()
