"""Buffers that show when a kernel has reached past their ends.

The pages around a buffer are mapped but never touched, so the system has not yet given them any memory. One that has
memory after a call was read or written by it. Unlike an inaccessible page, that does not end the process.
"""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

PAGE = mmap.PAGESIZE
# How far a kernel may stray without crashing: further than a block of a GPU kernel reaches.
ZONE = 1 << 20
NO_ACCESS = 0
# Linux's MAP_NORESERVE, which `mmap` names only from Python 3.13 on.
NO_RESERVE = 0x4000

libc = ctypes.CDLL(None)
libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]
libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Buffer:
    """Bytes that start at a multiple of 64, so that a tensor's alignment is the case's."""

    # The parts that hold anything. The gaps of a sparse tensor lie between them, and are never given memory.
    pieces: Sequence[slice] = (slice(None),)

    def __init__(self, size: int) -> None:
        spare = np.empty(size + 64, "uint8")
        self.bytes: Any = spare[-spare.ctypes.data % 64 :][:size]

    def parts(self) -> list[Any]:
        return [self.bytes[piece] for piece in self.pieces]

    def stray(self) -> str | None:
        """Where a kernel has touched memory around the buffer, if it has."""
        return None


class Guarded(Buffer):
    """Bytes that end at a guard zone if `side` is "after", and otherwise start at one."""

    def __init__(self, size: int, side: str) -> None:
        room = size + -size % PAGE
        pages, start = untouched(PAGE + ZONE + room + ZONE + PAGE)
        self.zones = {"before the start of": start + PAGE, "past the end of": start + PAGE + ZONE + room}
        # Where the system cannot tell what was touched, touching a zone is a crash.
        closed = PAGE if touches_show() else PAGE + ZONE
        libc.mprotect(start, closed, NO_ACCESS)
        libc.mprotect(start + len(pages) - closed, closed, NO_ACCESS)
        self.bytes = pages[PAGE + ZONE + (room - size if side == "after" else 0) :][:size]

    def stray(self) -> str | None:
        return next((where for where, zone in self.zones.items() if touches_show() and is_touched(zone, ZONE)), None)


def untouched(size: int) -> tuple[Any, int]:
    """Fresh pages, and their address."""
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | NO_RESERVE)
    # A huge page would give memory to the zones along with the buffer. Not every system has them.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_NOHUGEPAGE)
    pages = np.frombuffer(mapping, "uint8")
    return pages, pages.ctypes.data


def is_touched(start: int, size: int) -> bool:
    have_memory = ctypes.create_string_buffer(size // PAGE)
    libc.mincore(start, size, have_memory)
    return have_memory.raw != bytes(size // PAGE)


@cache
def touches_show() -> bool:
    """Some sandboxes say that every page has memory."""
    pages, start = untouched(2 * PAGE)
    return not pages[0] and is_touched(start, PAGE) and not is_touched(start + PAGE, PAGE)
