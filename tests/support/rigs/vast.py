"""The vast.ai double, with instances that are only records."""

from doubles.vast import FakeVast, faults
from doubles.vast.wire import too_frequent


class Rig:
    flags = ["--provider", "vast"]
    order = []

    def __init__(self, dtrain):
        self._dtrain = dtrain
        self.vast = FakeVast(dtrain.folder / "vast", real_instances=False, repeat_rentals=True)

    def __enter__(self):
        self.vast.__enter__()
        self._dtrain.use_vast(self.vast)
        self.vast.add_offer()
        self._strangers = 0
        return self

    def __exit__(self, *exception):
        self.vast.__exit__(*exception)

    def spoil_credentials(self):
        self._dtrain.env["VAST_API_KEY"] = "0" * 64

    def throttle(self, times):
        self.vast.faults.add(too_frequent("detail", 1, None), times=times)

    def exhaust(self):
        self.vast.offers.clear()

    def lose_next_create_reply(self):
        self.vast.faults.add(faults.DROP, endpoint="create", when="after")

    def crowd(self):
        self.vast.settings.page_size = 2
        for _ in range(3):
            self.vast.add_instance()
            self._strangers += 1

    def made(self):
        return len(self.vast.instances) - self._strangers

    def alive(self):
        return len(self.vast.ledger.open())
