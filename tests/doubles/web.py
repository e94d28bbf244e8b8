"""A small web server for doubles to answer through."""

import contextlib
import dataclasses
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclasses.dataclass
class Reply(Exception):
    """Returned or raised. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = dataclasses.field(default_factory=dict)


def ranged(request, data, headers):
    """The data, or the part of it that the Range header asks for."""
    headers = {"Accept-Ranges": "bytes", **headers}
    asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
    if not asked or not any(asked.groups()):
        return Reply(200, data, headers)
    first = int(asked[1]) if asked[1] else max(0, len(data) - int(asked[2]))
    part = data[first : int(asked[2]) + 1 if all(asked.groups()) else None]
    if not part:
        return Reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
    headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
    return Reply(206, part, headers)


class Server(ThreadingHTTPServer):
    """HTTP/1.1 on loopback. `respond` turns a Request into a Reply."""

    request_queue_size = 128

    def __init__(self, respond, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.respond = respond
        self.connections = set()
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, connection, peer):
        self.connections.add(connection)
        with contextlib.suppress(OSError):  # Tests kill clients in mid-call.
            super().finish_request(connection, peer)
        self.connections.remove(connection)

    def close(self):
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Request(BaseHTTPRequestHandler):
    """`route` is the path, still encoded, without the query."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _exchange(self):
        self.route, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.authorization = self.headers["Authorization"]
        self.body = self._read_body()
        try:
            reply = self.server.respond(self)
        except Reply as refusal:
            reply = refusal
        body, headers = reply.body, {"Content-Type": "application/octet-stream"}
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
        if "Transfer-Encoding" not in reply.headers:
            headers["Content-Length"] = len(body)
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _exchange

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self._read(int(self.rfile.readline() or b"0", 16) + 2)[:-2])
        return b"".join(chunks)

    def _read(self, length):
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError("the body was cut short")
        return data

    def log_message(self, *arguments):
        pass
