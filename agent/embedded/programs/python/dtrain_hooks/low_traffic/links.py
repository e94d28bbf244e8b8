"""Connections between workers, on which sending never blocks and progress can be seen.

Gloo's would not do: a round must be able to reach a node whose script is waiting somewhere else,
and a save must be able to give up on one.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import queue
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

HEADER = struct.Struct("<IQ")  # the sizes of a message's JSON and of its data
FIELDS_LIMIT = 16 << 20


class Message(NamedTuple):
    fields: dict[str, Any]
    data: Tensor  # of bytes
    arrived_at: float


def memory_of(tensor: Tensor) -> memoryview:
    """Of a contiguous tensor on the CPU, which must outlive the view. This needs no NumPy."""
    size = tensor.numel() * tensor.element_size()
    return memoryview((ctypes.c_char * size).from_address(tensor.data_ptr())).cast("B")


def start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="dtrain-low-traffic", daemon=True)
    thread.start()
    return thread


class Link:
    """`changed` guards the inbox, and is notified of each message and of the end."""

    patience_s = 30 * 60.0  # as for a collective, in which nodes may wait for rank 0's evaluation

    def __init__(self, connection: socket.socket, name: str, changed: threading.Condition) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.name, self.changed = connection, name, changed
        self.inbox: deque[Message] = deque()
        self.outbox: queue.SimpleQueue[tuple[bytes, Tensor] | None] = queue.SimpleQueue()
        self.sent_bytes = 0
        self.heard_at = time.monotonic()
        self.is_awaited = self.has_ended = False
        self.threads = [start_thread(self.keep_reading), start_thread(self.keep_writing)]

    def send(self, data: Tensor | None = None, **fields: object) -> None:
        """With no fields, the message only shows the other end that this one is getting on."""
        data = torch.empty(0, device="cpu") if data is None else data.contiguous()
        text = json.dumps(fields).encode()
        size = data.numel() * data.element_size()
        self.sent_bytes += HEADER.size + len(text) + size
        self.outbox.put((HEADER.pack(len(text), size) + text, data))

    def receive(self) -> Message:
        with self.changed:
            began_at, self.is_awaited = time.monotonic(), True
            while not self.inbox:
                if self.has_ended:  # in Gloo's words, which tell the agent that this is an effect
                    raise ConnectionError(f"Connection closed by peer: {self.name}")
                left_s = max(self.heard_at, began_at) + self.patience_s - time.monotonic()
                if left_s <= 0:
                    raise TimeoutError(
                        f"{self.name} has been silent for {self.patience_s / 60:.0f}m"
                    )
                self.changed.wait(left_s)
            self.is_awaited = False
            return self.inbox.popleft()

    def end(self) -> None:
        """After all that was sent. The other end answers by ending too."""
        self.outbox.put(None)

    def cut(self) -> None:
        self.end()
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join()
        self.connection.close()

    def keep_writing(self) -> None:
        with contextlib.suppress(OSError):  # the reader finds out too
            for head, data in iter(self.outbox.get, None):
                self.connection.sendall(head)
                if data.numel():
                    self.connection.sendall(memory_of(data))
            self.connection.shutdown(socket.SHUT_WR)

    def read(self, size: int) -> Tensor:
        data = torch.empty(size, dtype=torch.uint8, device="cpu")
        unfilled = memory_of(data) if size else memoryview(b"")
        while unfilled:
            count = self.connection.recv_into(unfilled)
            if not count:
                raise ConnectionResetError
            unfilled, self.heard_at = unfilled[count:], time.monotonic()
        return data

    def read_bytes(self, size: int) -> bytes:
        data = self.read(min(size, FIELDS_LIMIT))
        return bytes(memory_of(data))

    def keep_reading(self) -> None:
        try:
            with contextlib.suppress(OSError):
                while True:
                    text_size, data_size = HEADER.unpack(self.read_bytes(HEADER.size))
                    fields, data = json.loads(self.read_bytes(text_size)), self.read(data_size)
                    with self.changed:
                        if fields:
                            self.inbox.append(Message(fields, data, self.heard_at))
                            self.changed.notify_all()
        finally:
            self.end()
            with self.changed:
                self.has_ended = True
                self.changed.notify_all()
