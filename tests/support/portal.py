"""Loopback ports carried from one network namespace to another."""

import contextlib
import socket

from real.netns import socket_in
from support.forwarder import Forwarder


class Portal(Forwarder):
    """Listens on 127.0.0.1:`port` in `near`, and connects to the same in `far`.

    None stands for this machine's own namespace.
    """

    def __init__(self, port, near, far=None):
        self._address = ("127.0.0.1", port)
        self._far = far
        listener = _socket(near)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(self._address)
        listener.listen(128)
        super().__init__(listener)

    @contextlib.contextmanager
    def _connect(self):
        with _socket(self._far) as far:
            far.connect(self._address)
            yield far

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def _socket(namespace):
    return socket_in(namespace) if namespace else socket.socket()
