"""The worker's side of the protocol."""

import json
import os
import struct
import sys
from collections.abc import Callable
from typing import Any

from .arrays import Json
from .calls import buffers_for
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
        while length := self.orders.read(4):
            order = json.loads(self.orders.read(*struct.unpack("<I", length)))
            buffers = buffers_for(order)
            for buffer in buffers:
                self.orders.readinto(buffer.bytes)
            reply = answer(order, buffers)
            self.send(reply, *(buffer.bytes for buffer in buffers if reply.get("buffers")))
