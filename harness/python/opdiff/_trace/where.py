"""Says which step of a reference cannot be traced, and where the user wrote it."""

import traceback
from pathlib import Path
from typing import Any

import torch

from .._errors import DefinitionError

LIBRARIES = tuple(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parent.parent))


def no_rule(steps: list[Any], why: str) -> DefinitionError:
    """`steps` are the one that the user took, and then those that it was decomposed into."""
    first, last = (str(getattr(step, "overloadpacket", step)) for step in (steps[0], steps[-1]))
    what = first if first == last else f"{first} (by way of {last})"
    if node := torch._C._current_autograd_node():
        what += f", in the gradient {node.name()}"
    frame = next(frame for frame in reversed(traceback.extract_stack()) if not frame.filename.startswith(LIBRARIES))
    why = why or "opdiff has no rule for it; write it out in simpler steps"
    return DefinitionError(f"cannot derive a bound for {what}: {why}\n  {frame.filename}:{frame.lineno}: {frame.line}")
