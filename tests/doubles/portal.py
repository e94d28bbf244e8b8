"""Loopback ports carried from one network namespace to another."""

import contextlib
import socket
import threading

from doubles.vast.network import socket_in


class Portal:
    """Listens on 127.0.0.1:`port` in `near`, and connects to the same in `far`.

    None stands for this machine's own namespace.
    """

    def __init__(self, port, near, far=None):
        self._address = ("127.0.0.1", port)
        self._far = far
        self._listener = _socket(near)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind(self._address)
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError), _socket(self._far) as far:
            far.connect(self._address)
            back = threading.Thread(target=_copy, args=(far, near), daemon=True)
            back.start()
            _copy(near, far)
            back.join()


def _socket(namespace):
    return socket_in(namespace) if namespace else socket.socket()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
