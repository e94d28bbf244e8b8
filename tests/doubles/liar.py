"""A node whose owner has replaced its agent. liar.c keeps the links, and this decides the words."""

import contextlib
import socketserver
import struct
import subprocess
import threading

from doubles.protobuf import REPLIES, pack
from support import AGENT, BUILD

MESSAGE, END = b"\x02", b"\x03"


class Call(socketserver.StreamRequestHandler):
    """Sending and receiving raise ConnectionError once the caller has gone."""

    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.method = self._read().decode()
            lie = self.server.lies[self.method]
            for reply in lie(self) if callable(lie) else self._after_request(lie):
                self.send(reply)

    def _after_request(self, replies):
        self.receive()
        return replies

    def _read(self):
        if len(length := self.rfile.read(4)) < 4:
            raise ConnectionError("the caller has gone")
        return self.rfile.read(*struct.unpack("<I", length))

    def _order(self, order):
        self.wfile.write(struct.pack("<I", len(order)) + order)

    def send(self, reply):
        """A dictionary is a message of the method's type, and bytes are a whole frame."""
        is_frame = isinstance(reply, bytes)
        self._order(b"s" + (reply if is_frame else MESSAGE + pack(REPLIES[self.method], reply)))

    def receive(self):
        self._order(b"r")
        frame = self._read()
        self.server.heard.setdefault(self.method, []).append(frame)
        return frame

    def receive_list(self):
        """Reads up to the step that ends a list."""
        last = pack(REPLIES[self.method], {"last": True})
        while last not in self.receive():
            pass

    def hold(self):
        """Keeps the call open, and hears all that the caller says, for as long as it stays."""
        while True:
            self.receive()


class Liar(socketserver.ThreadingTCPServer):
    """`lies` has, for each method, the replies that follow the request, or a function that takes
    the Call and gives them. `heard` has the frames that each has received."""

    daemon_threads = True

    def __init__(self, laptop, index):
        super().__init__(("127.0.0.1", 0), Call)
        self.lies, self.heard = {}, {}
        state = laptop.state(index)
        stop = [AGENT, "stop", "--state", state]
        subprocess.run(stop, env=laptop.env, check=True, capture_output=True)
        command = [BUILD / "tests/liar", state, AGENT, str(self.server_address[1])]
        self.process = subprocess.Popen(command, env=laptop.env, stdout=subprocess.PIPE, text=True)
        self.node_id = self.process.stdout.readline().strip()
        assert self.node_id, "the liar did not start"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self.shutdown()
        self.server_close()
