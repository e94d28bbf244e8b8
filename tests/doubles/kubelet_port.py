"""The port on which the API server asks the stand-in kubelet for a log, or to run a command. The
latter is a WebSocket, each of whose messages starts with the number of a stream."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import socketserver
import ssl
import subprocess
import threading
import urllib.parse

from real import netns

PORT = 10250
PROTOCOL = "v5.channel.k8s.io"
WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
STDIN, STDOUT, STDERR, OUTCOME, CLOSE_STREAM = 0, 1, 2, 3, 255
CONTINUATION, BINARY, CLOSE, PING, PONG = 0, 2, 8, 9, 10


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        address = urllib.parse.urlsplit(self.path)
        _, action, namespace, name, container = address.path.split("/")
        pods = list(self.server.kubelet.pods.values())
        *_, pod = (pod for pod in pods if (pod.namespace, pod.name) == (namespace, name))
        if action == "containerLogs":
            self.reply(200, pod.log)
        elif not pod.pid or pod.has_ended.is_set():
            self.reply(404, f"container not found ({container!r})".encode())
        else:
            self.run_command(pod, urllib.parse.parse_qs(address.query))

    do_POST = do_GET

    def send_frame(self, kind, data):
        size = bytes([len(data)]) if len(data) < 126 else b"\x7e" + len(data).to_bytes(2, "big")
        with self.lock, contextlib.suppress(OSError):
            self.wfile.write(bytes([0x80 | kind]) + size + data)

    def frames(self):
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != CLOSE:
            size = head[1] & 127
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            data = int.from_bytes(self.rfile.read(size), "big") ^ int.from_bytes(mask, "big")
            yield head[0] & 15, data.to_bytes(size, "big")

    def take_input(self, process):
        stream = None
        with contextlib.suppress(OSError, ValueError):
            for kind, data in self.frames():
                if kind == BINARY:
                    stream, data = data[0], data[1:]
                if kind == PING:
                    self.send_frame(PONG, data)
                elif stream == STDIN:
                    process.stdin.write(data)
                elif stream == CLOSE_STREAM:
                    process.stdin.close()
        process.stdin.close()

    def give_output(self, stream, pipe, cuts=()):
        """Past a cut the rest is dropped without a word, as a proxy on the way may do."""
        cut, size = next(iter(cuts), None), 0
        with pipe:
            while piece := os.read(pipe.fileno(), 32 << 10):
                kept = piece[: max(cut[1] - size, 0)] if cut else piece
                size += len(piece)
                self.send_frame(BINARY, bytes([stream]) + kept)
        if cut and size > cut[1]:
            self.server.cuts.remove(cut)

    def run_command(self, pod, query):
        if PROTOCOL not in self.headers.get("Sec-WebSocket-Protocol", ""):
            return self.reply(400, b"only WebSockets are spoken here")
        answer = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_SALT).encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(answer.digest()).decode())
        self.send_header("Sec-WebSocket-Protocol", PROTOCOL)
        self.end_headers()
        self.lock, self.close_connection = threading.Lock(), True
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(pod.command_inside(query["command"]), bufsize=0, **pipes)
        if "input" not in query:
            process.stdin.close()
        reader = threading.Thread(target=self.take_input, args=(process,), daemon=True)
        errors = threading.Thread(target=self.give_output, args=(STDERR, process.stderr))
        reader.start()
        errors.start()
        cuts = [cut for cut in self.server.cuts if cut[0] in query["command"]]
        self.give_output(STDOUT, process.stdout, cuts)
        errors.join()
        outcome = {"status": "Success"}
        if code := process.wait():
            details = {"causes": [{"reason": "ExitCode", "message": str(code % 256)}]}
            outcome = {"status": "Failure", "reason": "NonZeroExitCode", "details": details}
        self.send_frame(BINARY, bytes([OUTCOME]) + json.dumps(outcome).encode())
        self.send_frame(CLOSE, (1000).to_bytes(2, "big"))
        reader.join(10)


class Port(socketserver.ThreadingTCPServer):
    """`cuts` has (word, bytes): one command with that word loses its output after so many."""

    daemon_threads = True

    def __init__(self, kubelet):
        self.kubelet, self.cuts = kubelet, []
        super().__init__((kubelet.address, PORT), Handler, bind_and_activate=False)
        self.socket.close()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(kubelet.api.certificate, kubelet.api.key)
        self.socket = tls.wrap_socket(netns.socket_in(kubelet.api.switch), server_side=True)
        self.server_bind()
        self.server_activate()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
