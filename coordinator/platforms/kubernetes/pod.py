"""usage: pod.py KEEPER:PORT PATIENCE_SECONDS add|replace

Gets the code and the agent from the job's keeper, runs the agent, and sends its journal and the
results there. With `replace`, a success leaves no results of the node's earlier pods. It is the
pod's first process, and needs Python 3.9.
"""

from __future__ import annotations

import hashlib
import http.client
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import urllib.parse
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO

SECRET = Path(__file__).parent
OWN = Path("/var/dtrain/own")
OUTBOX = OWN / "outbox"
AGENT = OWN / "dtrain-agent"
WORKSPACE = Path("/workspace")
MARKS = "dtrain-v1/"
PARTIAL = ".dtrain-partial-"
LEFT_ON_A_SIGNAL = 75  # which the Job does not count as a failure
PIECE = 1 << 20
NODE = os.environ["JOB_COMPLETION_INDEX"]


class Failure(Exception):
    pass


class Keeper:
    """A keeper may be evicted too, so each call is repeated for as long as the patience lasts."""

    def __init__(self, address: str, patience: float) -> None:
        self.address, self.patience = address, patience
        self.key = (SECRET / "key").read_text()
        self.pod = uuid.uuid4().hex
        self.is_in_a_hurry: Callable[[], bool] = lambda: False

    def call_once(self, method: str, path: str, body: bytes | IO[bytes], to: Path | None) -> None:
        size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        if not isinstance(body, bytes):
            body.seek(0)
        headers = {"Authorization": f"Bearer {self.key}", "Content-Length": str(size)}
        connection = http.client.HTTPConnection(self.address, timeout=10, blocksize=PIECE)
        try:
            connection.connect()
            connection.sock.settimeout(120)
            connection.request(method, urllib.parse.quote(os.fsencode(path)), body, headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise OSError(reply.read().decode(errors="replace"))
            if to:
                with to.open("wb") as file:
                    file.writelines(iter(lambda: reply.read(PIECE), b""))
            if reply.length:
                raise OSError("its reply was cut short")
        finally:
            connection.close()

    def call(
        self, method: str, path: str, body: bytes | IO[bytes] = b"", to: Path | None = None
    ) -> None:
        began, has_said = time.monotonic(), False
        while True:
            try:
                return self.call_once(method, path, body, to)
            except (OSError, http.client.HTTPException) as error:
                waited = time.monotonic() - began
                complaint = f"the job's keeper has not taken {method} {path!r}: {error}"
                if waited > self.patience or self.is_in_a_hurry():
                    raise Failure(complaint) from error
                if waited > 30 and not has_said:
                    has_said = True
                    print(f"dtrain: {complaint}; still trying", file=sys.stderr, flush=True)
                time.sleep(min(0.1 + waited / 4, 5))

    def tell(self, what: str, body: bytes = b"", number: int = 0) -> None:
        self.call("POST", f"/{what}/{NODE}/{self.pod}/{number}", body)


class Journal:
    """Lines wait in a file, so the agent never waits for the keeper."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.file = (OWN / "journal").open("a+b", buffering=0)
        self.sent = 0

    def collect(self, output: IO[bytes]) -> None:
        last = b"\n"
        while piece := os.read(output.fileno(), PIECE):
            last = piece
            self.file.write(piece.replace(b"\0", b"?"))
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
        self.file.write(b"" if last.endswith(b"\n") else b"\n")

    def send(self) -> None:
        while True:
            piece = os.pread(self.file.fileno(), PIECE, self.sent)
            lines = piece[: piece.rfind(b"\n") + 1] or (piece if len(piece) == PIECE else b"")
            if lines:
                self.keeper.tell("lines", lines, self.sent)
                self.sent += len(lines)
            if len(piece) < PIECE:
                return


class Outbox:
    """The agent copies results here. Each is emptied once it is sent, which frees its room and
    still lets the agent delete it."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.sent: dict[str, tuple[int, ...]] = {}
        OUTBOX.mkdir(exist_ok=True)

    def names(self) -> list[str]:
        found = ((at, name) for at, _, names in os.walk(OUTBOX) for name in names)
        whole = (f"{at}/{name}" for at, name in found if not name.startswith(PARTIAL))
        return [os.path.relpath(path, OUTBOX) for path in whole]

    def send_file(self, name: str) -> None:
        def stamp(file: IO[bytes]) -> tuple[int, ...]:
            about = os.fstat(file.fileno())
            return about.st_ino, about.st_size, about.st_mtime_ns

        try:
            file = (OUTBOX / name).open("r+b")
        except FileNotFoundError:
            return
        with file:
            if self.sent.get(name) != stamp(file):
                self.keeper.call("PUT", f"/results/{name}", file)
                file.truncate(0)
                self.sent[name] = stamp(file)

    def send(self) -> None:
        """What is gone is deleted only after what may have replaced it has arrived."""
        gone = [name for name in self.sent if not (OUTBOX / name).exists()]
        for name in self.names():
            if not name.startswith(MARKS):
                self.send_file(name)
        for name in gone:
            if not (OUTBOX / name).exists():
                self.keeper.call("DELETE", f"/results/{name}")
                del self.sent[name]

    def finish(self, replaces: bool) -> None:
        """The marks go last, as they say that all is there."""
        self.send()
        if replaces:
            self.keeper.tell("keep-only", b"\0".join(map(os.fsencode, self.sent)))
        for name in self.names():
            self.send_file(name)


def unpack(package: bytes) -> tuple[list[bytes], list[bytes]]:
    """Returns the agent's arguments and variables. package.c has the format."""
    if hashlib.sha256(package).hexdigest() != (SECRET / "digest").read_text():
        raise Failure("the keeper's copy of the code is not what was sent")
    texts: dict[bytes, list[bytes]] = {b"argument": [], b"variable": []}
    processor = f"Linux {os.uname().machine}"
    at = 0
    while at < len(package):
        start = package.index(b"\0", at) + 1
        kind, mode, size, name = package[at : start - 1].split(b" ", 3)
        at = start + int(size)
        data = package[start:at]
        if kind in texts:
            texts[kind].append(name)
        elif kind != b"agent":
            write_entry(WORKSPACE / os.fsdecode(name), kind, int(mode), data)
        elif name.decode() == processor:
            write_entry(AGENT, b"file", int(mode), data)
    if not AGENT.exists():
        raise Failure(f"this dtrain has no agent for {processor}; `make cross` builds both")
    return texts[b"argument"], texts[b"variable"]


def write_entry(path: Path, kind: bytes, mode: int, data: bytes) -> None:
    (path if kind == b"folder" else path.parent).mkdir(parents=True, exist_ok=True)
    if kind == b"link":
        os.symlink(data, path)
    elif kind == b"file":
        path.write_bytes(data)
        path.chmod(mode & 0o777 | 0o600)


def environment(keeper: Keeper, variables: list[bytes]) -> dict[bytes, bytes]:
    """Python has added to its own, so the image's comes from the kernel. No file of settings may
    move the node from its place."""
    place = {name: os.environ[name] for name in ("NNODES", "MASTER_ADDR")}
    given = [
        *Path("/proc/self/environ").read_bytes().split(b"\0"),
        *(SECRET / "variables").read_bytes().split(b"\0"),
        *variables,
        *(f"{name}={value}".encode() for name, value in {**place, "NODE_RANK": NODE}.items()),
        b"DTRAIN_TOKEN=" + (SECRET / "token").read_bytes(),
        b"DTRAIN_KEEPER_KEY=" + keeper.key.encode(),
    ]
    return dict(entry.partition(b"=")[::2] for entry in given if b"=" in entry)


class Pod:
    def __init__(self, address: str, patience: str, manner: str) -> None:
        self.agent: subprocess.Popen[bytes] | None = None
        self.is_signalled = self.has_passed_it_on = False
        signal.signal(signal.SIGTERM, self.hear_signal)
        self.keeper = Keeper(address, float(patience))
        self.keeper.is_in_a_hurry = lambda: self.is_signalled and not self.agent
        self.replaces = manner == "replace"
        self.has_ended = threading.Event()

    def hear_signal(self, *_: object) -> None:
        """A second one would cost the workers their grace."""
        self.is_signalled = True
        if self.agent and not self.has_passed_it_on:
            self.has_passed_it_on = True
            self.agent.terminate()

    def start_agent(self) -> subprocess.Popen[bytes]:
        package = OWN / "package"
        self.keeper.call("GET", "/package", to=package)
        arguments, variables = unpack(package.read_bytes())
        package.unlink()
        self.keeper.tell("begin")
        self.agent = subprocess.Popen(
            [bytes(AGENT), b"run", *arguments],
            cwd=WORKSPACE,
            env=environment(self.keeper, variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if self.is_signalled:
            self.hear_signal()
        return self.agent

    def keep_sending(self, send: Callable[[], None], pause: float) -> threading.Thread:
        """A failure here is met again by the last round, which counts."""

        def repeat() -> None:
            while not self.has_ended.wait(pause):
                try:
                    send()
                except (Failure, OSError) as error:
                    print(f"dtrain: {error}", file=sys.stderr, flush=True)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return thread

    def run(self) -> int:
        journal, outbox = Journal(self.keeper), Outbox(self.keeper)
        agent = self.start_agent()
        senders = [self.keep_sending(journal.send, 0.5), self.keep_sending(outbox.send, 2)]
        assert agent.stdout
        journal.collect(agent.stdout)
        code = agent.wait()
        self.has_ended.set()
        for sender in senders:
            sender.join()
        journal.send()
        outbox.finish(self.replaces and code == 0)
        self.keeper.tell("end")
        return 1 if code == LEFT_ON_A_SIGNAL else code if code >= 0 else 128 - code


def main() -> int:
    pod = Pod(*sys.argv[1:])
    try:
        code = pod.run()
    except Exception as error:
        code = 1
        why = str(error) if isinstance(error, (Failure, OSError)) else traceback.format_exc(-1)
        print(f"dtrain: {why}", file=sys.stderr, flush=True)
        Path("/dev/termination-log").write_text(why, errors="replace")
    return LEFT_ON_A_SIGNAL if code and pod.is_signalled else code


if __name__ == "__main__":
    sys.exit(main())
