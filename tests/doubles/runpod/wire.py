"""Replies in RunPod's shapes."""

import json
from http import HTTPStatus

from doubles.vast.wire import Reply

NO_CONTENT = Reply(204, "")
NO_CAPACITY = "No machine with that specification is free just now."


def problem(status, detail, errors=None, headers=None):
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    if errors:
        body["errors"] = errors
    return Reply(status, body, {"Content-Type": "application/problem+json", **(headers or {})})


def too_many_requests(retry_after=1):
    return problem(429, "Slow down.", headers={"Retry-After": retry_after})


class Refusal(Exception):
    """Ends a call with an error reply."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.reply = problem(*arguments)


class EventStream(Reply):
    """The body is a list of events. The last chunk never comes, as the stream stays open."""

    def encode(self):
        events = (f"id: {event['ts']}\ndata: {json.dumps(event)}\n\n" for event in self.body)
        content = (": open\n\n" + "".join(events)).encode()
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        return headers, b"%x\r\n%s\r\n" % (len(content), content)
