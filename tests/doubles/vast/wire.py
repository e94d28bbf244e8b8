"""Requests and replies as plain values."""

import json
from dataclasses import dataclass, field


@dataclass
class Request:
    method: str
    path: str
    query: dict  # Decoded, one string a name.
    headers: dict  # Names in lower case.
    body: object  # Parsed JSON; None if there was no body, and text if it was not JSON.
    time: float  # time.monotonic()
    target: str  # Path and query as sent.
    source: str  # The caller's address.
    endpoint: str | None = None
    status: int | None = None  # None until answered, and for good if the connection was dropped.

    @property
    def key(self):
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token if scheme == "Bearer" else self.query.get("api_key")


@dataclass(frozen=True)
class Reply:
    """A str body is sent as it is, and anything else as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)

    def encode(self):
        is_text = isinstance(self.body, str)
        content = (self.body if is_text else json.dumps(self.body)).encode()
        kind = "text/plain" if is_text else "application/json"
        return {"Content-Type": kind, "Content-Length": len(content), **self.headers}, content


def error(status, code, message, **members):
    return Reply(status, {"success": False, "error": code, "msg": message, **members})


def too_frequent(shape="detail", threshold=None, retry_after=None):
    """A 429 whose text is under "detail" or "msg", or is the whole body ("text")."""
    text = "API requests too frequent"
    if threshold is not None:
        text += f" endpoint threshold={threshold}"
    bodies = {"text": text, "detail": {"detail": text}, "msg": {"success": False, "msg": text}}
    return Reply(429, bodies[shape], {} if retry_after is None else {"Retry-After": retry_after})


class Refusal(Exception):
    """Ends a call with an error reply."""

    def __init__(self, status, code, message, **members):
        super().__init__(message)
        self.reply = error(status, code, message, **members)


def invalid(message):
    return Refusal(400, "invalid_args", message)


def number(value, name):
    """The API takes numbers as JSON numbers or as strings."""
    if not isinstance(value, bool):
        try:
            return float(value)
        except (TypeError, ValueError):
            pass
    raise invalid(f"{name} must be a number, not {value!r}")
