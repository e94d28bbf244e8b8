"""Talking to this node's agent. worker_socket.h has the requests."""

from __future__ import annotations

import json
import os
import socket
import sys

TIMEOUT_S = 5


def tell(**news: object) -> bool:
    """Returns whether the agent is stopping its workers. One that does not answer is not."""
    body = json.dumps(news).encode()
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(TIMEOUT_S)
            agent.connect("\0" + os.environ.get("DTRAIN_AGENT_SOCKET", "@")[1:])
            agent.sendall(b"tell %d\n%s" % (len(body), body))
            return agent.recv(64) == b"ok stopping\n"
    except OSError:
        return False


def is_stopping() -> bool:
    return tell()


def say(text: str) -> None:
    sys.stderr.write(f"dtrain: {text}\n")
    sys.stderr.flush()
