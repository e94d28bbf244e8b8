"""A TCP forwarder on loopback that sees, and can alter, all that passes."""

import contextlib
import socket
import struct
import threading

from support.forwarder import Forwarder


def free_ports(count):
    with contextlib.ExitStack() as cleanup:
        held = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


class Middlebox(Forwarder):
    """`flip_at` is the offset, in each direction of each connection, of a byte to alter.

    The first `cuts` connections to carry `cut_at` bytes one way are broken there. Once `stall_at`
    bytes have passed in all, nothing more does until `flowing` is set.
    """

    def __init__(self, target_port, flip_at=None, cut_at=None, cuts=0, stall_at=None):
        self.cuts, self._cut_at, self._stall_at = cuts, cut_at, stall_at
        self.flowing = threading.Event()
        self.streams = []
        self._target_port = target_port
        self._flip_at = flip_at
        super().__init__(socket.create_server(("127.0.0.1", 0)))
        self.endpoint = f"127.0.0.1:{self._listener.getsockname()[1]}"

    def saw(self, text):
        return any(text in stream for stream in self.streams)

    def carried(self):
        return sum(map(len, self.streams))

    def close(self):
        self.flowing.set()
        super().close()

    def _connect(self):
        return socket.create_connection(("127.0.0.1", self._target_port))

    def _copy(self, source, sink):
        seen = bytearray()
        self.streams.append(seen)
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                start = len(seen)
                seen += data
                if self._flip_at is not None and start <= self._flip_at < len(seen):
                    seen[self._flip_at] ^= 1
                if self.cuts > 0 and len(seen) > self._cut_at:
                    self.cuts -= 1
                    raise ConnectionResetError
                if self._stall_at and self.carried() > self._stall_at:
                    self.flowing.wait()
                sink.sendall(seen[start:])
            sink.shutdown(socket.SHUT_WR)
            return
        # A broken connection stays broken, and wakes the other direction.
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)
