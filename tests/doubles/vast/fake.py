"""The double as a test sees it."""

import contextlib
import http.client
import json
import time
from pathlib import Path

from doubles.vast.api import Api, route
from doubles.vast.faults import Faults, server_error
from doubles.vast.market import Market
from doubles.vast.network import Internet, Loopback
from doubles.vast.rental import Rental
from doubles.vast.server import Server, parse_body
from doubles.vast.settings import Settings
from doubles.vast.wire import Reply


class FakeVast:
    """A context manager. Further keywords are Settings, which may also be changed at any time.

    Instances see the `shared` folders read-only, and have `python_bin` on PATH in interactive
    shells only. Their files stay under `folder` after they are destroyed.
    """

    def __init__(self, folder, shared=(), real_instances=True, python_bin=None, **settings):
        self.folder = Path(folder)
        self.settings = Settings(**settings)
        self.faults = Faults()
        self.requests = []
        self._shared = shared
        self._real_instances = real_instances
        self._python_bin = python_bin

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            network = Internet() if self._real_instances else Loopback()
            cleanup.callback(network.close)
            market = Market(self.settings, network, self.folder, self._shared, self._python_bin)
            cleanup.callback(market.close)
            self._market = market
            self._api = Api(market)
            self._server = Server(network.api_socket(), network.api_address, self._respond)
            cleanup.callback(self._server.close)
            cleanup.callback(self.faults.close)
            self._cleanup = cleanup.pop_all()
        self.url = "http://{}:{}".format(*self._server.address)
        self.api_key = self._api.auth.api_key
        self.network = network
        self.internet = network.switch
        self.laptop = network.laptop
        self.enter = self.laptop.enter if self.laptop else []
        self.ledger = market.ledger
        self.offers = market.offers
        self.instances = market.instances
        self.account_keys = market.account_keys
        return self

    def __exit__(self, *exception):
        self._cleanup.close()
        self._raise_crash()

    @property
    def env(self):
        """The variables that point a client at the double, which is no image registry."""
        return {
            "VAST_URL": self.url,
            "VAST_API_KEY": self.api_key,
            "DTRAIN_REGISTRY_URL": "http://127.0.0.1:1",
        }

    @property
    def rows_found(self):
        """What searches have used of the quota."""
        return self._api.limits.rows_found

    def add_offer(self, **overrides):
        """Keywords are an offer's fields or its host's Behaviour."""
        with self._market.lock:
            offer = self._market.new_offer(overrides)
            self.offers[offer.id] = offer
        return offer

    def plug(self, host):
        """Give a machine of the user's own a public address, and return that."""
        address = self.network.new_address()
        self.internet.plug(host.network, f"{address}/16")
        return address

    def add_instance(self, label=None, running=True, **offer_overrides):
        """Someone else's instance in the account: only a record, and not in the ledger."""
        with self._market.lock:
            offer = self._market.new_offer(offer_overrides)
            rental = Rental("ubuntu:24.04", label=label, runtype="ssh_direc ssh_proxy")
            instance = self._market.new_instance(offer, rental, billed=False)
            if running:
                instance.start()
                self.wait_running(instance.id)
        return instance

    def live(self):
        """The instances that are not destroyed, strangers' included."""
        with self._market.lock:
            return self._market.live()

    def calls(self, endpoint):
        return [request for request in self.requests if request.endpoint == endpoint]

    def call(self, method, target, body=None, key=...):
        """One API call from the laptop, with the account's key unless `key` is another or None."""
        key = self.api_key if key is ... else key
        headers = {"Content-Type": "application/json"}
        if key is not None:
            headers["Authorization"] = f"Bearer {key}"
        with contextlib.closing(http.client.HTTPConnection(*self._server.address)) as connection:
            connection.sock = self.laptop_socket()
            connection.sock.settimeout(30)
            connection.sock.connect(self._server.address)
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return Reply(response.status, parse_body(response.read()), dict(response.headers))

    def laptop_socket(self):
        return self._market.network.client_socket()

    def wait_until(self, condition, timeout=30):
        """Return the condition's first true value. It is tried at each API call or state change."""
        with self._market.lock:
            value = self._market.lock.wait_for(lambda: self._raise_crash() or condition(), timeout)
        assert value, f"still waiting after {timeout} s"
        return value

    def wait_running(self, instance_id, timeout=30):
        """Return the instance once its sshd listens. Its onstart may still be running."""
        self.wait_until(lambda: self.instances[instance_id].ready, timeout)
        return self.instances[instance_id]

    def release(self, instance_id):
        """Let an instance of a `held` offer finish loading."""
        with self._market.lock:
            self.instances[instance_id].update(held=False)

    def preempt(self, instance_id, min_bid=None):
        """Outbid it. A raised bid wins it back, if that reaches the offer's floor or `min_bid`."""
        with self._market.lock:
            instance = self.instances[instance_id]
            assert not instance.destroyed, f"{instance_id} is already destroyed"
            if min_bid is not None:
                instance.offer.fields["min_bid"] = min_bid
            instance.preempt()

    def resume(self, instance_id):
        """Boot a stopped instance again in the background. False if it has been destroyed."""
        with self._market.lock:
            instance = self.instances[instance_id]
            if not instance.destroyed:
                instance.start()
            return not instance.destroyed

    def set_offline(self, instance_id, offline=True):
        """The host loses its link and the API says so. Its processes live on."""
        with self._market.lock:
            instance = self.instances[instance_id]
            if instance.router:
                instance.router.configure(online=not offline)
            instance.update(offline=offline)

    def exhaust_credit(self):
        """At zero credit every instance stops."""
        with self._market.lock:
            for instance in self._market.live():
                instance.stop()
            self.settings.credit = self.ledger.accrued()

    def expire(self, instance_id):
        """Its end date has come: it stops, and cannot be started."""
        with self._market.lock:
            instance = self.instances[instance_id]
            instance.offer.fields["end_date"] = time.time() - 1
            instance.offer.behaviour.unavailable = True
            instance.stop()

    def rewrite_authorized_keys(self, instance_id):
        """Drop every key that did not come through the API."""
        with self._market.lock:
            instance = self.instances[instance_id]
            instance.container.replace_keys(instance.ssh_keys)

    def new_session_key(self):
        return self._api.auth.new_session_key()

    def expire_session_keys(self):
        self._api.auth.expire_session_keys()

    def _respond(self, request):
        request.endpoint, _ = route(request.method, request.path)
        self.requests.append(request)
        self._wake_waiters()
        try:
            return self.faults.apply(request, self._api.answer)
        except BaseException as crash:  # pytest.fail() in a callback is no Exception.
            self._market.crashes.append(crash)
            return server_error()
        finally:
            self._wake_waiters()

    def _wake_waiters(self):
        with self._market.lock:
            self._market.lock.notify_all()

    def _raise_crash(self):
        if self._market.crashes:
            raise self._market.crashes.pop(0)
