"""Faults on demand: rules that intercept API calls, and the replies that they commonly give."""

import re
import threading

from doubles.vast.api import ROUTES
from doubles.vast.wire import Reply, error

DROP = "drop"  # Close the connection without a word.
HANG = "hang"  # Wait for the rule's release(), then carry on.

HTML_403 = Reply(
    403, "<html><body><h1>403 Forbidden</h1></body></html>", {"Content-Type": "text/html"}
)
LYING_FAILURE = error(200, "internal_error", "The request could not be completed.")
LYING_SUCCESS = Reply(200, {"success": True})
LYING_404 = error(404, "not_found", "Instance not found.")
AUTH_404 = error(404, "auth_error", "Invalid user key")
SPEND_RATE_LIMIT = error(400, "spend_rate_limit", "This rental would pass your spending limit.")


def server_error(status=500):
    page = f"<html><body><h1>{status} Server Error</h1></body></html>"
    return Reply(status, page, {"Content-Type": "text/html"})


class Rule:
    def __init__(self, actions, matches, nth, times, when):
        self.requests = []  # Those that it fired on.
        self.when = when
        self._actions = actions
        self._matches = matches
        self._to_skip = nth - 1
        self._times_left = float("inf") if times is None else times
        self._fired = threading.Event()
        self._released = threading.Event()
        self._closed = False

    @property
    def fired(self):
        return len(self.requests)

    def wait(self, timeout=30):
        """Return the first request that it fires on, once its callbacks have run."""
        assert self._fired.wait(timeout), "the fault did not fire"
        return self.requests[0]

    def release(self):
        self._released.set()

    def remove(self):
        self._times_left = 0
        self.release()

    def close(self):
        self._closed = True
        self.remove()

    def is_due(self, request):
        """Count the request towards `nth`, and say whether the rule wants it."""
        if not self._times_left or not self._matches(request):
            return False
        self._to_skip -= 1
        return self._to_skip < 0

    def claim(self):
        self._times_left -= 1

    def fire(self, request):
        """Run the actions up to the first Reply or DROP, and return that, or None."""
        self.requests.append(request)
        try:
            for action in self._actions:
                if action is HANG:
                    self._fired.set()
                    self._released.wait()
                    if self._closed:
                        return DROP
                elif callable(action):
                    action(request)
                else:
                    return action
            return None
        finally:
            self._fired.set()


class Faults:
    def __init__(self, endpoints=ROUTES):
        self._endpoints = endpoints
        self._lock = threading.Lock()
        self._rules = []

    def add(
        self,
        *actions,
        endpoint=None,
        method=None,
        path=None,
        where=None,
        nth=1,
        times=1,
        when="before",
    ):
        """From the `nth` matching call on, `times` times (None: always), run `actions` in order.

        An action is a Reply or DROP, which ends the call, or HANG or a function of the request,
        after which it goes on. `when` is "before" or "after" the call takes effect.
        """
        assert when in ("before", "after"), when
        assert endpoint is None or endpoint in self._endpoints, f"no endpoint is named {endpoint}"
        for action in actions:
            assert action is DROP or action is HANG or isinstance(action, Reply) or callable(action)

        def matches(request):
            return (
                endpoint in (None, request.endpoint)
                and (method is None or re.fullmatch(method, request.method))
                and (path is None or re.search(path, request.path))
                and (where is None or where(request))
            )

        rule = Rule(actions, matches, nth, times, when)
        with self._lock:
            self._rules.append(rule)
        return rule

    def clear(self):
        """Remove every rule. Calls that hang carry on."""
        with self._lock:
            for rule in self._rules:
                rule.remove()

    def close(self):
        with self._lock:
            for rule in self._rules:
                rule.close()

    def apply(self, request, answer):
        """The outcome of a call: a Reply, or DROP. Of several rules due, the oldest fires."""
        with self._lock:
            due = [rule for rule in self._rules if rule.is_due(request)]
            if due:
                due[0].claim()
        if not due:
            return answer(request)
        if due[0].when == "before":
            return due[0].fire(request) or answer(request)
        reply = answer(request)
        return due[0].fire(request) or reply
