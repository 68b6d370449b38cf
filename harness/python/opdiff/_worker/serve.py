"""The worker's side of the protocol."""

import json
import os
import struct
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from typing import Any

from .arrays import Json
from .calls import buffers_for, parts_of
from .memory import Buffer

MAGIC = b"\0opdiff\n"


class Streams:
    """Takes standard input and output for the protocol. What a kernel prints then goes to standard error."""

    def __init__(self) -> None:
        self.orders, self.replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def send(self, header: Json, *buffers: Any) -> None:
        text = json.dumps(header).encode()
        for part in (struct.pack("<I", len(text)), text, *buffers):
            self.replies.write(part)
        self.replies.flush()

    def greet(self, hello: Json) -> None:
        self.replies.write(MAGIC)
        self.send({"protocol": 1} | hello)

    def serve(self, answer: Callable[[Json, list[Buffer]], Json]) -> None:
        """Answers orders until there are no more."""
        waiting = []
        while length := self.orders.read(4):
            order = json.loads(self.orders.read(*struct.unpack("<I", length)))
            buffers = buffers_for(order)
            for part in parts_of(buffers):
                self.orders.readinto(part)
            waiting.append((order, buffers))
            if not order["with_next"]:
                for reply, (_, buffers) in zip(at_once([partial(answer, *each) for each in waiting]), waiting):
                    self.send(reply, *parts_of(buffers if reply.get("buffers") else []))
                waiting = []


def at_once(calls: list[Callable[[], Json]]) -> list[Json]:
    """The last call is made on this thread, and each other on one of its own."""
    if len(calls) == 1:
        return [calls[0]()]
    start = Barrier(len(calls))

    def race(call: Callable[[], Json]) -> Json:
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        others = threads.map(race, calls[:-1])
        own = race(calls[-1])
        return [*others, own]
