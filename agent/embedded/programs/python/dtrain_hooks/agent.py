"""Talking to this node's agent. worker_socket.h has the requests."""

from __future__ import annotations

import json
import os
import socket
import sys

TIMEOUT_S = 5


def ask(request: bytes, timeout_s: float | None = TIMEOUT_S) -> bytes:
    """The start of the answer, which is empty if there is none."""
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(timeout_s)
            agent.connect("\0" + os.environ.get("DTRAIN_AGENT_SOCKET", "@")[1:])
            agent.sendall(request)
            return agent.recv(64)
    except OSError:
        return b""


def tell(**news: object) -> bool:
    """Returns whether the agent is stopping its workers. One that does not answer is not."""
    body = json.dumps(news).encode()
    return ask(b"tell %d\n%s" % (len(body), body)) == b"ok stopping\n"


def put_value(name: str) -> None:
    ask(b"put %s 1\n." % name.encode())


def await_value(name: str) -> None:
    """Until a worker on any node has put it, or the agent gives up."""
    ask(b"get %s\n" % name.encode(), None)


def is_stopping() -> bool:
    return tell()


def say(text: str) -> None:
    sys.stderr.write(f"dtrain: {text}\n")
    sys.stderr.flush()
