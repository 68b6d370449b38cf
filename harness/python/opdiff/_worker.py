"""The worker for Python kernels. opdiff runs it as `python -c`, so it must stay one file."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import struct
import sys
import time
import traceback
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

Json = dict[str, Any]

MAGIC = b"\0opdiff\n"
MOST_SAMPLES = 1000
# NumPy, ml_dtypes and PyTorch agree on these names. None of them has hif8, which travels as bytes.
NAMES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
    "bf16": "bfloat16",
    "bool": "bool",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e8m0": "float8_e8m0fnu",
    "hif8": "uint8",
}


class WrongOutput(Exception):
    """The kernel returned something other than arrays of the right shape and dtype."""


class Arrays:
    """Hands a kernel its buffers as NumPy arrays."""

    def __init__(self) -> None:
        self.np = importlib.import_module("numpy")

    def dtype(self, name: str) -> Any:
        if not NAMES[name].startswith(("bfloat", "float8")):
            return self.np.dtype(NAMES[name])
        try:
            return self.np.dtype(getattr(importlib.import_module("ml_dtypes"), NAMES[name]))
        except (ImportError, AttributeError):
            raise NotImplementedError(f"{name} needs ml_dtypes: pip install -U ml_dtypes") from None

    def allocate(self, size: int) -> Any:
        """Bytes that start at a multiple of 64, so that a tensor's alignment is the case's."""
        spare = self.np.empty(size + 64, "uint8")
        return spare[-spare.ctypes.data % 64 :][:size]

    def upload(self, buffer: Any) -> Any:
        return buffer

    def download(self, uploaded: Any, buffer: Any) -> None:
        pass

    def view(self, uploaded: Any, slot: Json) -> Any:
        dtype = self.dtype(slot["dtype"])
        strides = [stride * dtype.itemsize for stride in slot["strides"]]
        return self.np.ndarray(slot["shape"], dtype, uploaded, slot["first"], strides)

    def as_array(self, result: Any) -> Any:
        return self.np.asarray(result)

    def wait(self) -> None:
        pass

    def device_name(self) -> str | None:
        return None


class Tensors(Arrays):
    """Hands a kernel its buffers as PyTorch tensors on a device, guard zones and all."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.torch = importlib.import_module("torch")
        self.device = self.torch.zeros(1, device=device).device

    def dtype(self, name: str) -> Any:
        if name == "hif8" or not hasattr(self.torch, NAMES[name]):
            raise NotImplementedError(f"PyTorch has no {name}")
        return getattr(self.torch, NAMES[name])

    def upload(self, buffer: Any) -> Any:
        return self.torch.from_numpy(buffer).to(self.device)

    def download(self, uploaded: Any, buffer: Any) -> None:
        if self.device.type != "cpu":
            buffer[:] = uploaded.cpu().numpy()

    def view(self, uploaded: Any, slot: Json) -> Any:
        dtype = self.dtype(slot["dtype"])
        if min(slot["strides"], default=0) < 0:
            raise NotImplementedError("PyTorch has no negative strides")
        return uploaded.view(dtype).as_strided(slot["shape"], slot["strides"], slot["first"] // dtype.itemsize)

    def as_array(self, result: Any) -> Any:
        if not self.torch.is_tensor(result):
            raise WrongOutput(f"returned a {type(result).__name__}, not a tensor")
        return result

    def wait(self) -> None:
        if self.device.type != "cpu":
            getattr(self.torch, self.device.type).synchronize()

    def device_name(self) -> str | None:
        if self.device.type == "cpu":
            return None
        name_of = getattr(getattr(self.torch, self.device.type, None), "get_device_name", None)
        return str(name_of(self.device) if name_of else self.device.type)


def load(path: str, source: str) -> types.ModuleType:
    """The user's file, or an adapter whose source opdiff carries."""
    module = sys.modules["opdiff_kernel"] = types.ModuleType("opdiff_kernel")
    module.__file__ = path
    if not source:
        sys.path.insert(0, str(Path(path).resolve().parent))
    exec(compile(source or Path(path).read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A library's compiled function may have no signature.
        return []


@cache
def takes_out(function: Callable[..., Any]) -> bool:
    return any(each.name == "out" for each in parameters(function))


@cache
def takes_format(function: Callable[..., Any]) -> bool:
    return any(each.name == "format" or each.kind is each.VAR_KEYWORD for each in parameters(function))


@cache
def other_data(size: int) -> bytes:
    return b"\1" * size


def measure(call: Callable[[], Any], arrays: Arrays, timing: Json) -> list[int]:
    times: list[int] = []
    end = time.perf_counter_ns() + timing["ns"]
    while not times or (time.perf_counter_ns() < end and len(times) < MOST_SAMPLES):
        other_data(timing["evict_bytes"]).find(0)
        arrays.wait()
        start = time.perf_counter_ns()
        call()
        arrays.wait()
        times.append(time.perf_counter_ns() - start)
    return times


def store(returned: Any, outputs: list[Any], arrays: Arrays) -> None:
    results = returned if isinstance(returned, (tuple, list)) else [returned]
    if returned is None or len(results) != len(outputs):
        raise WrongOutput(f"returned {0 if returned is None else len(results)} arrays, not {len(outputs)}")
    for n, (result, output) in enumerate(zip(map(arrays.as_array, results), outputs)):
        got, wanted = (f"{array.dtype}{list(array.shape)}" for array in (result, output))
        if got != wanted:
            raise WrongOutput(f"output {n} is {got}, not {wanted}")
        output[...] = result


def carry_out(module: types.ModuleType, arrays: Arrays, order: Json, buffers: list[Any]) -> list[int]:
    """Makes the call, leaving its results in `buffers`, and gives its times if it was to be timed."""
    function = getattr(module, order["op"], None)
    if function is None:
        raise NotImplementedError(f"no function {order['op']}")
    if order["plan_only"] or order["incomplete"] or (order["invalid_outputs"] and not takes_out(function)):
        raise NotImplementedError("this invalid call cannot be put to a Python function")
    uploaded = [arrays.upload(buffer) for buffer in buffers]
    views = [arrays.view(own, slot) for own, slot in zip(uploaded, order["inputs"] + order["outputs"])]
    inputs, outputs = views[: len(order["inputs"])], views[len(order["inputs"]) :]
    keywords = dict(order["attrs"])
    if takes_format(function):
        keywords["format"] = order["inputs"][0]["format"]
    if takes_out(function):
        keywords["out"] = outputs[0] if len(outputs) == 1 else tuple(outputs)

    times = []
    try:
        if order["time"] or order["again"]:
            poisoned = [arrays.upload(buffer.copy()) for buffer in buffers[len(inputs) :]]
            function(*inputs, **keywords)
            times = measure(lambda: function(*inputs, **keywords), arrays, order["time"]) if order["time"] else []
            for own, poison in zip(uploaded[len(inputs) :], poisoned):
                own[...] = poison
        returned = function(*inputs, **keywords)
        if not takes_out(function):
            store(returned, outputs, arrays)
    finally:
        for own, buffer in zip(uploaded, buffers):
            arrays.download(own, buffer)
    return times


def answer(module: types.ModuleType, arrays: Arrays, order: Json, buffers: list[Any]) -> Json:
    are_wanted = order["again"] or not order["time"]
    try:
        return {"status": "ok", "times_ns": carry_out(module, arrays, order, buffers), "buffers": are_wanted}
    except NotImplementedError as error:
        return {"status": "unsupported", "message": str(error)[:2000]}
    except ValueError as error:
        return {"status": "param_invalid", "message": explain(error), "buffers": are_wanted}
    except WrongOutput as error:
        return {"status": "wrong_output", "message": str(error)}
    except Exception as error:
        return {"status": "failed", "message": explain(error)}


def explain(error: BaseException) -> str:
    """The exception, then the innermost frames outside this file."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != "<string>"]
    text = f"{type(error).__name__}: {error}"[:1500] + "\n" + "".join(traceback.format_list(frames[-3:]))[-1500:]
    return text.rstrip().encode(errors="replace").decode()


def send(stream: BinaryIO, header: Json, buffers: list[Any]) -> None:
    text = json.dumps(header).encode()
    for part in (struct.pack("<I", len(text)), text, *buffers):
        stream.write(part)
    stream.flush()


def words(declared: Any) -> list[str]:
    return [declared] if isinstance(declared, str) else [str(word) for word in declared]


def offered(module: types.ModuleType, typed: list[str], others: list[str]) -> list[str]:
    """The operators to check unasked. A name such as `softmax` may also be an import or a helper."""
    if hasattr(module, "OPS"):
        for op in words(module.OPS):
            if op not in typed + others or not hasattr(module, op):
                raise ValueError(f"OPS: {op} must be an operator, and a function of this file")
        return words(module.OPS)
    found = [op for op in typed if hasattr(module, op)]
    own = [op for op in others if getattr(getattr(module, op, None), "__module__", None) == module.__name__]
    # Beside kernels for the six, which all end in `**_`, a function that does not is their helper.
    return found + [op for op in own if not found or takes_format(getattr(module, op))]


def start(typed: list[str], others: list[str], path: str, source: str) -> tuple[types.ModuleType, Arrays, Json]:
    module = load(path, source)
    library, _, device = getattr(module, "TENSORS", "numpy").partition(":")
    if library not in ("numpy", "torch"):
        raise ValueError(f'TENSORS must be "numpy", "torch" or "torch:DEVICE", not "{module.TENSORS}"')
    functions = {op: getattr(module, op) for op in offered(module, typed, others)}
    writing = [op for op, function in functions.items() if takes_out(function)]
    where = "" if len(writing) == len(functions) else f" ({', '.join(writing)})"
    output_checks = [f"outputs written in full{where}", f"gaps and guard zones{where}"] if writing else []
    allow = getattr(module, "ALLOW", [])
    spare = {name: value for name, value in vars(module).items() if callable(value) and name not in functions}
    own = [name for name, value in spare.items() if getattr(value, "__module__", None) == module.__name__]
    hello = {
        "protocol": 1,
        "version": str(module.VERSION) if hasattr(module, "VERSION") else None,
        "ops": dict.fromkeys(functions, words(getattr(module, "DTYPES", []))),
        "on_request": [name for name in spare if name in others],
        "other_functions": [name for name in own if name not in typed + others and name[0] != "_"][:500],
        "allow": [] if isinstance(allow, dict) else words(allow),
        "allow_for": {op: words(own) for op, own in allow.items()} if isinstance(allow, dict) else {},
        "memory_checks": ["inputs unchanged", *([] if getattr(module, "COPIES_OUTPUTS", False) else output_checks)],
        "runs_again": True,
        "forward_only": library == "torch",
    }
    arrays = Tensors(device or "cpu") if library == "torch" else Arrays()
    hello["device"] = str(module.DEVICE_NAME) if hasattr(module, "DEVICE_NAME") else arrays.device_name()
    return module, arrays, hello


def main(typed: str, others: str, path: str, source: str, device: str) -> None:
    # The protocol gets private streams; what the kernel prints goes to standard error.
    orders, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # `python -c` would let any file in the current folder shadow a library.
    sys.path[:] = filter(None, sys.path)
    sys.argv = [path, device]
    replies.write(MAGIC)
    try:
        module, arrays, hello = start(typed.split(","), others.split(","), path, source)
    except ModuleNotFoundError as error:
        advice = f"{sys.executable} -m pip install {(error.name or '').partition('.')[0]}"
        return send(replies, {"protocol": 1, "error": f"{error}; try `{advice}`"}, [])
    except Exception as error:
        return send(replies, {"protocol": 1, "error": explain(error)}, [])
    send(replies, hello, [])

    while length := orders.read(4):
        order = json.loads(orders.read(*struct.unpack("<I", length)))
        slots = [] if order["plan_only"] else order["inputs"] + order["outputs"]
        buffers = [arrays.allocate(slot["bytes"]) for slot in slots]
        for buffer in buffers:
            orders.readinto(buffer)
        reply = answer(module, arrays, order, buffers)
        send(replies, reply, buffers if reply.get("buffers") else [])


if __name__ == "__main__":
    main(*sys.argv[1:])
