"""The double as a test sees it."""

import contextlib
import http.client
import json
import os
import secrets
import time
from pathlib import Path

from doubles.runpod.api import ROUTES, Api, route
from doubles.runpod.cloud import Cloud
from doubles.runpod.settings import Settings, Stock
from doubles.vast.faults import Faults, server_error
from doubles.vast.network import Internet, Loopback
from doubles.vast.server import Server, parse_body
from doubles.vast.wire import Reply


class FakeRunPod:
    """A context manager. Further keywords are Settings, which may also be changed at any time.

    `beside` is a FakeVast, entered first and left last, whose network and laptop this one joins.
    Pods see the `shared` folders read-only, and their image has `python_bin` on its PATH.
    """

    def __init__(self, folder, beside=None, real_pods=True, shared=(), python_bin=None, **settings):
        self.settings = Settings(**settings)
        self.faults = Faults(ROUTES)
        self.requests = []
        self._beside = beside
        self._new_network = Internet if real_pods else Loopback
        self._furnishing = (Path(folder), shared, python_bin)
        self._exchanges = []

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.network = network = self._beside.network if self._beside else self._new_network()
            if not self._beside:
                cleanup.callback(network.close)
            self._cloud = cloud = Cloud(self.settings, network, *self._furnishing)
            cleanup.callback(cloud.close)
            self._api = Api(cloud)
            self._server = Server(network.api_socket(), network.api_address, self._respond)
            cleanup.callback(self._server.close)
            cleanup.callback(self.faults.close)
            self._cleanup = cleanup.pop_all()
        self.url = "http://{}:{}".format(*self._server.address)
        self.api_key = self._api.api_key
        self.enter = network.laptop.enter if network.laptop else []
        self.ledger = cloud.ledger
        self.stocks = cloud.stocks
        self.pods = cloud.pods
        self.templates = cloud.templates
        self.account_keys = cloud.account_keys
        return self

    def __exit__(self, *exception):
        self._cleanup.close()
        if folder := os.environ.get("RUNPOD_EXCHANGES"):  # for scripts/check-runpod-schema
            Path(folder, secrets.token_hex(8)).write_text(json.dumps(self._exchanges))
        self._raise_crash()

    @property
    def env(self):
        """The variables that point a client at the double."""
        return {"RUNPOD_API_BASE_URL": self.url, "RUNPOD_API_KEY": self.api_key}

    def add_stock(self, **fields):
        """Keywords are those of Stock."""
        self.stocks.append(Stock(**fields))
        return self.stocks[-1]

    def add_stranger(self, name="notebook", **request):
        """A pod in the account that dtrain did not rent: only a record, and not in the ledger."""
        request = {"name": name, "image": "ubuntu:24.04", "gpu": {}, **request}
        with self._cloud.lock:
            return self._cloud.new_pod(request, Stock(), is_billed=False)

    def live(self):
        """The pods that are not deleted, oldest first, strangers' included."""
        with self._cloud.lock:
            return self._cloud.live()

    def calls(self, endpoint):
        return [request for request in self.requests if request.endpoint == endpoint]

    def call(self, method, target, body=None, key=None):
        """One API call from the laptop, with the account's key unless `key` is another."""
        connection = http.client.HTTPConnection(*self._server.address)
        with contextlib.closing(connection):
            connection.sock = self.network.client_socket()
            connection.sock.connect(self._server.address)
            authorization = {"Authorization": f"Bearer {key or self.api_key}"}
            connection.request(method, target, body and json.dumps(body), authorization)
            response = connection.getresponse()
            return Reply(response.status, parse_body(response.read()))

    def wait_until(self, condition, timeout=60):
        """Return the condition's first true value."""
        deadline = time.monotonic() + timeout
        with self._cloud.lock:
            while not (value := self._raise_crash() or condition()):
                assert time.monotonic() < deadline, f"still waiting after {timeout} s"
                self._cloud.lock.wait(0.1)
        return value

    def release(self, pod):
        """Let a pod of `held` stock finish pulling its image."""
        with self._cloud.lock:
            pod.held = False
            self._cloud.lock.notify_all()

    def stop(self, pod, status="EXITED"):
        """As its owner might in the console, or with "ERROR" as a failure would."""
        with self._cloud.lock:
            pod.stop(status)

    def reset(self, pod):
        """As after its host's maintenance: a new container disk, and new ports."""
        with self._cloud.lock:
            pod.reset()

    def delete(self, pod):
        """With its volume, as when the balance reaches zero."""
        with self._cloud.lock:
            pod.destroy()

    def _respond(self, request):
        request.endpoint, _ = route(request.method, request.path)
        self.requests.append(request)
        try:
            return self.faults.apply(request, self._answer)
        except BaseException as crash:  # pytest.fail() in a callback is no Exception.
            self._cloud.crashes.append(crash)
            return server_error()

    def _answer(self, request):
        reply = self._api.answer(request)
        self._exchanges.append(
            {
                "method": request.method,
                "path": request.path,
                "query": request.query,
                "body": request.body,
                "is_from_dtrain": "user-agent" in request.headers,  # call() sends none
                "status": reply.status,
                "type": reply.encode()[0]["Content-Type"],
                "reply": reply.body,
            }
        )
        return reply

    def _raise_crash(self):
        if self._cloud.crashes:
            raise self._cloud.crashes.pop(0)
