"""What every provider with an API must survive. A subclass gives the fixture `rig`."""

from support import wait_for


class EveryProvider:
    """Subclasses say how one node is made, listed and ended."""

    def test_bad_credentials_are_named_and_nothing_is_made(self, dtrain, rig):
        rig.spoil_credentials()
        refusal = self.create(dtrain, rig, code=1).stderr
        assert any(word in refusal.lower() for word in ("refused", "denied")), refusal
        assert "try: " in refusal
        assert rig.made() == 0
        assert dtrain("status", "--json", *rig.flags, code=1).stdout == ""

    def test_a_rate_limit_is_waited_out(self, dtrain, rig):
        rig.throttle(2)
        self.create(dtrain, rig)
        rig.throttle(2)
        assert self.listed(dtrain, rig) == rig.made() == 1

    def test_a_lost_create_reply_makes_one(self, dtrain, rig):
        rig.lose_next_create_reply()
        self.create(dtrain, rig)
        assert self.listed(dtrain, rig) == rig.alive() == rig.made() == 1

    def test_ours_is_found_on_a_later_page_and_can_be_ended_twice(self, dtrain, rig):
        rig.crowd()
        self.create(dtrain, rig)
        rig.crowd()
        assert self.listed(dtrain.sibling("other").like(dtrain), rig) == 1
        both = [dtrain.start(*self.ending, *rig.flags) for _ in range(2)]
        for process in both:
            process.finish()
        dtrain(*self.ending, *rig.flags)
        assert (rig.made(), rig.alive(), self.listed(dtrain, rig)) == (1, 0, 0)


class EveryJobProvider(EveryProvider):
    ending = ["stop"]

    def create(self, dtrain, rig, code=0):
        return dtrain("launch", "-d", *rig.flags, *rig.order, "--", "sleep", "600", code=code)

    def listed(self, dtrain, rig):
        status = dtrain.json("status", *rig.flags)
        return int(status["job"]["state"] not in ("stopped", "failed", "succeeded"))

    def test_with_no_capacity_it_says_why_and_can_be_stopped(self, dtrain, rig):
        rig.exhaust()
        self.create(dtrain, rig)

        def shows_the_reason():  # a queue may reword it between two looks
            reason = dtrain.json("status")["queue"]["reason"]
            return reason and reason in dtrain("status").stdout

        wait_for(shows_the_reason, "the queue's reason in status")
        assert dtrain.json("status")["job"]["state"] in ("waiting", "failed")
        dtrain("stop")
        assert rig.alive() == 0

    def test_a_launch_that_is_left_fails_and_says_what_goes_on(self, dtrain, rig):
        launch = dtrain.start(
            "launch", *rig.flags, *rig.order, "--", "sh", "-c", "echo up; sleep 600"
        )
        launch.wait_to_say(r"\] up")
        launch.terminate()
        launch.finish(143)
        last = launch.err.read_text().splitlines()[-1]
        assert "`dtrain stop" in last
        assert ("STILL BILLING" in last) == bool({"vertex", "oci"} & set(rig.flags))
        dtrain("stop")

    def test_a_dry_run_sends_nothing_and_shows_no_token(self, dtrain, rig):
        shown = dtrain("launch", "--dry-run", *rig.flags, *rig.order, "--", "echo", "a b").stdout
        assert "--journal" in shown and "a b" in shown and "***" in shown
        assert rig.made() == 0


class EveryMachineProvider(EveryProvider):
    ending = ["destroy"]

    def create(self, dtrain, rig, code=0):
        return dtrain("rent", *rig.flags, *rig.order, code=code)

    def listed(self, dtrain, rig):
        clusters = dtrain.json("status", "--all", *rig.flags)["clusters"]
        return sum(entry["nodes"] for entry in clusters if entry["cluster"] == "default")

    def test_with_no_capacity_it_says_so_and_nothing_bills(self, dtrain, rig):
        rig.exhaust()
        assert "try: " in self.create(dtrain, rig, code=1).stderr
        assert rig.alive() == 0
