"""The service's state: its stock and the account's pods and templates, under one lock."""

import threading

from doubles.runpod.pod import Pod
from doubles.vast.ledger import Ledger


class Cloud:
    def __init__(self, settings, network, folder, shared, python_bin):
        self.settings = settings
        self.network = network
        self.folder = folder
        self.shared = shared
        self.python_bin = python_bin
        self.lock = threading.Condition()
        self.ledger = Ledger()
        self.stocks = []
        self.pods = {}  # The deleted ones too, oldest first.
        self.templates = {}
        self.account_keys = []
        self.crashes = []  # Exceptions from other threads, for the test's own thread to raise.
        self._threads = []

    def live(self):
        return [pod for pod in self.pods.values() if not pod.destroyed]

    def has_room(self, stock, gpus):
        taken = sum(pod.gpus for pod in self.live() if pod.stock is stock and pod.holds_gpus)
        return gpus <= min(stock.free - taken, stock.most_in_a_pod)

    def new_pod(self, request, stock, is_billed=True):
        pod = Pod(self, request, stock, is_billed)
        self.pods[pod.id] = pod
        pod.start()
        return pod

    def part_neighbours(self, data_centre):
        neighbours = [pod for pod in self.live() if pod.router and pod.data_centre == data_centre]
        for pod in neighbours:
            pod.router.configure(blocked=[one.address for one in neighbours if one is not pod])

    def in_background(self, function, *arguments):
        self._threads.append(threading.Thread(target=self._guard, args=(function, arguments)))
        self._threads[-1].start()

    def close(self):
        with self.lock:
            for pod in self.live():
                pod.tear_down()
        for thread in self._threads:
            thread.join()

    def _guard(self, function, arguments):
        try:
            function(*arguments)
        except Exception as crash:
            self.crashes.append(crash)
