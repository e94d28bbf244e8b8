"""HTTP/1.1 with keep-alive, so that a client's reuse of connections is tested too."""

import contextlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from doubles.vast.faults import DROP
from doubles.vast.wire import Request


class Server:
    """Passes each Request to `respond`, which returns a Reply or DROP."""

    def __init__(self, listener, address, respond):
        self.respond = respond
        self._listener = listener
        self._connections = {}  # The socket of each serving thread.
        listener.bind((address, 0))
        listener.listen(128)
        self.address = listener.getsockname()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for thread, connection in self._connections.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self):
        with contextlib.suppress(OSError):  # close() ends the loop.
            while True:
                connection, peer = self._listener.accept()
                thread = threading.Thread(target=self._serve, args=(connection, peer), daemon=True)
                self._connections[thread] = connection
                thread.start()

    def _serve(self, connection, peer):
        with connection, contextlib.suppress(OSError):  # Tests kill clients in mid-call.
            _Handler(connection, peer, self)
        del self._connections[threading.current_thread()]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _exchange(self):
        request = self._read_request()
        reply = self.server.respond(request) if request else DROP
        if reply is DROP:
            self.close_connection = True
            return
        request.status = reply.status
        headers, content = reply.encode()
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _exchange

    def _read_request(self):
        length = int(self.headers.get("Content-Length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            return None
        url = urlsplit(self.path)
        return Request(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query, keep_blank_values=True)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=parse_body(content),
            time=time.monotonic(),
            target=self.path,
            source=self.client_address[0],
        )

    def log_message(self, *arguments):
        pass


def parse_body(content):
    try:
        return json.loads(content) if content else None
    except ValueError:
        return content.decode(errors="replace")
