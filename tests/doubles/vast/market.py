"""The service's state: its offers and the account's instances, under one lock."""

import itertools
import threading

from doubles.vast.container import Container
from doubles.vast.instance import Instance
from doubles.vast.ledger import Ledger
from doubles.vast.offers import Offer
from real import mounts


class Market:
    def __init__(self, settings, network, folder, shared, python_bin):
        self.settings = settings
        self.network = network
        self.lock = threading.Condition()
        self.ledger = Ledger()
        self.offers = {}
        self.instances = {}  # The destroyed ones too.
        self.account_keys = []
        self.crashes = []  # Exceptions from other threads, for the test's own thread to raise.
        self._folder = folder
        self._shared = shared
        self._python_bin = python_bin
        self._offer_ids = itertools.count(31400001)
        self._instance_ids = itertools.count(41500001)
        self._threads = []

    def credit(self):
        return self.settings.credit - self.ledger.accrued()

    def live(self):
        return [instance for instance in self.instances.values() if not instance.destroyed]

    def on_offer(self):
        taken = set() if self.settings.repeat_rentals else {one.offer for one in self.live()}
        return [offer for offer in self.offers.values() if offer not in taken]

    def new_offer(self, overrides):
        return Offer(next(self._offer_ids), self.network.new_address(), overrides)

    def new_instance(self, offer, rental, billed=True):
        """A stopped instance. Only a billed one gets a container, and only on an Internet."""
        ledger = self.ledger if billed else None
        instance = Instance(self, next(self._instance_ids), offer, rental, ledger)
        self.instances[instance.id] = instance
        if billed and self.network.switch:
            self._give_container(instance)
        for key in self.account_keys:
            instance.attach(key)
        return instance

    def in_background(self, function, *arguments):
        def run():
            try:
                function(*arguments)
            except Exception as crash:
                with self.lock:
                    self.crashes.append(crash)
                    self.lock.notify_all()

        thread = threading.Thread(target=run, daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def close(self):
        with self.lock:
            for instance in self.live():
                instance.tear_down()
        for thread in self._threads:
            thread.join()

    def _give_container(self, instance):
        behaviour = instance.offer.behaviour
        root = self._folder / str(instance.id)
        if behaviour.real_disk_mib:
            mounts.add_disk(root, behaviour.real_disk_mib)
        container = instance.container = Container(
            root,
            f"c{instance.id}",
            self.network,
            instance.placement,
            instance.proxy_port,
            self._shared,
        )
        container.furnish(instance.rental.onstart, instance.offer.gpus(), self._python_bin)
        container.set_login_variables(behaviour.login_variables or {})
        for path, text in (behaviour.image_programs or {}).items():
            container.host.write(path, text, 0o755)
        container.replace_keys([])
        container.router.configure(
            direct=not behaviour.dead_direct,
            proxy=not behaviour.dead_proxy and instance.rental.runtype != "args",
        )
