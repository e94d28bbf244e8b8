"""Keeps a job's files for longer than its pods last, in $DTRAIN_FOLDER:

    package        the code, as the laptop has sent it
    journal        the nodes' lines, of which `journal.json` says how many bytes count
    status/NODE    each node's latest status lines
    saves/         a store of checkpoints
    results/       as in lib/job/results_store.h

`serve` answers the job's pods. The laptop runs the other commands. It needs Python 3.9.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import hmac
import http.server
import io
import json
import os
import re
import shutil
import signal
import socket
import socketserver
import sys
import threading
import urllib.parse
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

FOLDER = Path(os.environ["DTRAIN_FOLDER"])
DRAFTS = FOLDER / "drafts"
PIECE = 1 << 20
STATUS_LINE = re.compile(rb"^\[n\d+ a\d+ status\].*\n", re.MULTILINE)
STATUS_START = re.compile(rb"^\[n\d+ a\d+ status\].v1:", re.MULTILINE)
CUT_OFF = "[n{} a0 dtrain] its pod was cut off, so its last lines may be lost\n"
OUTSIDE = "outside-workspace/"


def pieces(source: IO[bytes] | io.BufferedIOBase, size: int) -> Iterator[bytes]:
    while size > 0:
        piece = source.read(min(size, PIECE))
        if not piece:
            raise EOFError(f"the last {size} bytes did not come")
        size -= len(piece)
        yield piece


@contextlib.contextmanager
def replacing(path: Path, drafts: Path = DRAFTS) -> Iterator[IO[bytes]]:
    """The file appears only when it is whole, and on the disk."""
    draft = drafts / uuid.uuid4().hex
    for folder in drafts, path.parent:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def files_below(folder: Path) -> list[str]:
    def complain(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    walk = os.walk(folder, onerror=complain)
    return sorted(
        os.path.relpath(f"{at}/{name}", folder) for at, _, names in walk for name in names
    )


def read_ledger() -> Any:
    """For each pod, how much of its output the journal has; and each node's pod, until it ends."""
    try:
        return json.loads((FOLDER / "journal.json").read_bytes())
    except FileNotFoundError:
        return {"size": 0, "taken": {}, "open": {}}


def append_to_journal(ledger: Any, lines: bytes) -> None:
    """The lines count only with the ledger, so a crash between the two repeats none."""
    with (FOLDER / "journal").open("ab") as journal:
        journal.truncate(ledger["size"])
        journal.write(lines)
        journal.flush()
        os.fsync(journal.fileno())
    ledger["size"] += len(lines)
    with replacing(FOLDER / "journal.json") as file:
        file.write(json.dumps(ledger).encode())


def keep_status(node: str, lines: bytes) -> None:
    """The last two, as the very last may not be whole yet."""
    path = FOLDER / "status" / node
    if news := b"".join(STATUS_LINE.findall(lines)):
        known = (path.read_bytes() if path.exists() else b"") + news
        starts = [match.start() for match in STATUS_START.finditer(known)] or [0]
        with replacing(path) as file:
            file.write(known[starts[-2:][0] :])


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 300
    disable_nagle_algorithm = True
    lock = threading.Lock()

    def log_request(self, *_: object) -> None:
        pass

    def reply(self, status: int, size: int = 0, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": str(size), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def refuse(self, status: int, why: str) -> None:
        body = json.dumps({"error": why}).encode()
        self.reply(status, len(body), Connection="close")
        self.wfile.write(body)

    def body(self) -> Iterator[bytes]:
        return pieces(self.rfile, int(self.headers.get("Content-Length", 0)))

    def answer(self, act: Callable[[list[str]], None], *tops: str) -> None:
        key = b"Bearer " + Path(__file__).with_name("key").read_bytes()
        parts = os.fsdecode(urllib.parse.unquote_to_bytes(self.path)).split("/")[1:]
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), key):
            self.refuse(403, "the key is not this job's")
        elif not parts or parts[0] not in tops or {"", ".", ".."} & set(parts):
            self.refuse(400, "it keeps nothing there")
        else:
            try:
                act(parts)
            except FileNotFoundError:
                self.refuse(404, "it has no such file")
            except (TimeoutError, ConnectionError, EOFError):
                self.close_connection = True
            except OSError as error:
                self.refuse(507, f"the keeper's disk: {error.strerror}")

    def send_file(self, parts: list[str]) -> None:
        with FOLDER.joinpath(*parts).open("rb") as file:
            total = os.fstat(file.fileno()).st_size
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            start, end = (int(wanted[1]), int(wanted[2] or total) + 1) if wanted else (0, total)
            end = min(end, total)
            if wanted and start >= end:
                return self.refuse(416, "the file is shorter")
            if wanted:
                self.reply(206, end - start, Content_Range=f"bytes {start}-{end - 1}/{total}")
            else:
                self.reply(200, total)
            file.seek(start)
            self.wfile.writelines(pieces(file, end - start))

    def take_file(self, parts: list[str]) -> None:
        body = self.body()
        try:
            with replacing(FOLDER.joinpath(*parts)) as file:
                file.writelines(body)
        finally:
            collections.deque(body, 0)  # or the sender would see a reset, and not the reason
        self.reply(200)

    def delete_file(self, parts: list[str]) -> None:
        FOLDER.joinpath(*parts).unlink(missing_ok=True)
        self.reply(200)

    def hear_pod(self, parts: list[str]) -> None:
        """POST /WHAT/NODE/POD/NUMBER. Each is safe to repeat."""
        what, node, pod, number = parts
        body = b"".join(self.body())
        with self.lock:
            ledger = read_ledger()
            if what == "begin":
                begin(ledger, node, pod)
            elif what == "lines":
                taken = max(ledger["taken"].get(pod, 0), int(number))
                lines = body[taken - int(number) :]
                ledger["taken"][pod] = taken + len(lines)
                keep_status(node, lines)
                append_to_journal(ledger, lines)
            elif what == "keep-only":
                keep_only(node, {os.fsdecode(name) for name in body.split(b"\0")})
            elif ledger["open"].get(node) == pod:
                del ledger["open"][node]
                append_to_journal(ledger, b"")
        self.reply(200)

    def do_GET(self) -> None:
        self.answer(self.send_file, "package", "saves")

    def do_PUT(self) -> None:
        self.answer(self.take_file, "results", "saves")

    def do_DELETE(self) -> None:
        self.answer(self.delete_file, "results")

    def do_POST(self) -> None:
        self.answer(self.hear_pod, "begin", "lines", "keep-only", "end")


def begin(ledger: Any, node: str, pod: str) -> None:
    for mark in FOLDER.glob(f"results/dtrain-v1/node-{node}.*"):
        mark.unlink()
    was_cut_off = ledger["open"].get(node, pod) != pod
    ledger["open"][node] = pod
    append_to_journal(ledger, CUT_OFF.format(node).encode() if was_cut_off else b"")


def keep_only(node: str, kept: set[str]) -> None:
    """Drops what an earlier pod of the node left, and the script has deleted since. What lay
    outside the workspace was in no save, and so has only this copy."""
    folder = FOLDER / "results" / f"node-{node}"
    for name in files_below(folder):
        if f"node-{node}/{name}" not in kept and not name.startswith(OUTSIDE):
            (folder / name).unlink()


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


def serve(port: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(DRAFTS, ignore_errors=True)
    Server(("", int(port)), Handler).serve_forever()


def receive(size: str, expected: str) -> None:
    digest = hashlib.sha256()
    with replacing(FOLDER / "package", FOLDER) as file:  # `serve` may be emptying DRAFTS
        for piece in pieces(sys.stdin.buffer, int(size)):
            digest.update(piece)
            file.write(piece)
        if digest.hexdigest() != expected:
            raise EOFError("the code was damaged on its way")


def inherit() -> None:
    """Takes the saves of the cluster's job that saved last, and prints its id."""
    indexes = FOLDER.parent.glob("*/saves/dtrain-checkpoints/index")
    others = [path for path in indexes if FOLDER not in path.parents and has_blocks(path.parent)]
    if not others:
        sys.exit("keeper: no earlier job of this cluster has left a save on the volume")
    earlier = max(others, key=lambda path: path.stat().st_mtime).parents[2]
    shutil.rmtree(FOLDER / "saves", ignore_errors=True)
    shutil.copytree(earlier / "saves", FOLDER / "saves", copy_function=link_or_copy)
    print(earlier.name, end="")


def has_blocks(folder: Path) -> bool:
    return any(folder.glob("block-*"))


def link_or_copy(source: str, to: str) -> None:
    """No file is changed in place, so two jobs may share one."""
    try:
        os.link(source, to)
    except OSError:
        shutil.copyfile(source, to)


def log(offset: str, job_is: str) -> None:
    ledger = read_ledger()
    if (left := ledger["size"] - int(offset)) > 0:
        with (FOLDER / "journal").open("rb") as journal:
            journal.seek(int(offset))
            sys.stdout.buffer.writelines(pieces(journal, left))
    if job_is == "over":
        notes = "".join(map(CUT_OFF.format, ledger["open"])).encode()
        sys.stdout.buffer.write(notes[max(-left, 0) :])
    sys.stdout.buffer.write(b"\0")


def status() -> None:
    sys.stdout.buffer.writelines(path.read_bytes() for path in FOLDER.glob("status/*"))
    sys.stdout.buffer.write(b"\0")


def list_files(folder: str) -> None:
    sizes = {name: (FOLDER / folder / name).stat().st_size for name in files_below(FOLDER / folder)}
    alike = collections.Counter((name.partition("/")[2], size) for name, size in sizes.items())
    for name, size in sizes.items():
        digest = hashlib.sha256()
        if has_twin := "/" in name and alike[name.partition("/")[2], size] > 1:
            with (FOLDER / folder / name).open("rb") as file:
                while piece := file.read(PIECE):
                    digest.update(piece)
        entry = f"{size} {digest.hexdigest() if has_twin else ''} {name}\0"
        sys.stdout.buffer.write(os.fsencode(entry))
        sys.stdout.buffer.flush()
    sys.stdout.buffer.write(b"\0")


def send(size: str) -> None:
    for name in b"".join(pieces(sys.stdin.buffer, int(size))).split(b"\0")[:-1]:
        with (FOLDER / os.fsdecode(name)).open("rb") as file:
            length = os.fstat(file.fileno()).st_size
            sys.stdout.buffer.write(b"%d\n" % length)
            sys.stdout.buffer.writelines(pieces(file, length))


COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve,
    "receive": receive,
    "inherit": inherit,
    "log": log,
    "status": status,
    "list": list_files,
    "send": send,
}

if __name__ == "__main__":
    try:
        COMMANDS[sys.argv[1]](*sys.argv[2:])
    except EOFError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"keeper: {error}")  # by that word, the laptop knows not to try again
