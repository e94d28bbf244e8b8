"""The RunPod double, with pods that are only records."""

from doubles.runpod import DROP, FakeRunPod, too_many_requests


class Rig:
    flags = ["--provider", "runpod"]
    order = []

    def __init__(self, dtrain):
        self._dtrain = dtrain
        self._strangers = 0
        self.runpod = FakeRunPod(dtrain.folder / "runpod", real_pods=False)

    def __enter__(self):
        self._dtrain.use_runpod(self.runpod.__enter__())
        self.stock = self.runpod.add_stock()
        return self

    def __exit__(self, *exception):
        self.runpod.__exit__(*exception)

    def spoil_credentials(self):
        self._dtrain.env["RUNPOD_API_KEY"] = "rpa_" + "0" * 40

    def throttle(self, times):
        self.runpod.faults.add(too_many_requests(), times=times)

    def exhaust(self):
        self.stock.free = 0
        self.stock.listed_when_sold_out = True

    def lose_next_create_reply(self):
        self.runpod.faults.add(DROP, endpoint="create", when="after")

    def crowd(self):
        self.runpod.settings.page_size = 2
        self.runpod.settings.short_pages = True
        for _ in range(3):
            self.runpod.add_stranger()
            self._strangers += 1

    def made(self):
        return len(self.runpod.pods) - self._strangers

    def alive(self):
        return len(self.runpod.ledger.open())
