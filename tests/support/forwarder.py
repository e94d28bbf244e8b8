"""The common part of the doubles that pass TCP connections on."""

import contextlib
import socket
import threading


class Forwarder:
    """A subclass gives `_connect()`, and `_copy(source, sink)` for each direction."""

    def __init__(self, listener):
        self._listener = listener
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self.join, args=(near,), daemon=True).start()

    def join(self, near):
        with near, contextlib.suppress(OSError), self._connect() as far:
            back = threading.Thread(target=self._copy, args=(far, near), daemon=True)
            back.start()
            self._copy(near, far)
            back.join()
