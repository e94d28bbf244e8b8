"""`dtrain doctor --live`, against the doubles of vast.ai and of the GPUs."""

import contextlib
import re
import signal

import pytest

from doubles import gpu_libraries
from doubles.vast import FakeVast, faults
from doubles.vast.wire import error
from real.terminal import Terminal


@pytest.fixture
def market(dtrain, namespaces):
    """Returns the double, and what an offer needs for its NCCL to work."""
    libraries = dtrain.folder / "libraries"
    working = {"login_variables": gpu_libraries.install(libraries)}
    with FakeVast(dtrain.folder / "vast", shared=[libraries]) as vast:
        dtrain.use_vast(vast)
        yield vast, working
        dtrain.enter = []


def results(findings):
    return {finding["check"]: finding["result"] for finding in findings}


def report_of(dtrain):
    [path] = dtrain.project.iterdir()
    return path.read_text()


def test_it_tries_the_two_cheapest_and_leaves_only_a_report(dtrain, market):
    vast, working = market
    vast.add_offer(dph_base=0.4, **working)
    cheapest = {vast.add_offer(dph_base=0.1, boot_delay=1, **working).id for _ in range(2)}
    found = results(dtrain.json("doctor", "--live", "-y"))
    for step in ["rent", "nccl", "restore", "stop", "fetch", "destroy", "report"]:
        assert found[step] == "ok"
    assert {instance.offer.id for instance in vast.instances.values()} == cheapest
    assert vast.ledger.open() == []
    report = report_of(dtrain)
    assert "code: 2 files" in report  # its own job, and nothing of the user's
    assert "summed over 2 GPUs through the mesh" in report and '"network":"mesh"' in report
    for private in [dtrain.env["VAST_API_KEY"], str(dtrain.folder), "$100"]:
        assert private not in report


def test_a_failed_step_is_reported_without_the_key_that_the_provider_quotes(dtrain, vast):
    for _ in range(2):
        vast.add_offer(dph_base=0.1)
    key = dtrain.env["VAST_API_KEY"]
    vast.faults.add(error(400, "invalid_args", f"no for {key}"), endpoint="manage", times=None)
    found = results(dtrain.json("doctor", "--live", "-y", code=1))
    assert (found["nccl"], found["restore"], found["destroy"]) == ("problem", "problem", "ok")
    assert "no for ***" in report_of(dtrain) and key not in report_of(dtrain)
    assert vast.ledger.open() == []


@pytest.mark.parametrize(
    "trouble", [{"gone": True}, {"fatal_message": "OCI runtime create failed", "boot_delay": 2}]
)
def test_it_rents_nothing_but_what_the_cap_was_reckoned_for(dtrain, vast, trouble):
    vast.add_offer(dph_base=0.1)
    vast.add_offer(dph_base=0.1, **trouble)
    substitute = vast.add_offer(dph_base=0.13)
    found = results(dtrain.json("doctor", "--live", "-y", code=1))
    assert (found["rent"], found["destroy"]) == ("problem", "ok")
    assert substitute.id not in {instance.offer.id for instance in vast.instances.values()}
    assert vast.ledger.open() == []


def test_ctrl_c_destroys_and_a_destroy_that_fails_says_what_to_type(dtrain, vast):
    for _ in range(2):
        vast.add_offer(dph_base=0.1)
    doctor = dtrain.start("doctor", "--live", "-y")
    doctor.wait_to_say("waiting for the machines to stop")
    refusal = vast.faults.add(faults.AUTH_404, endpoint="destroy", times=None)
    doctor.send_signal(signal.SIGINT)
    said = doctor.finish(code=1)
    assert "MACHINES MAY STILL BE BILLING" in said and len(vast.ledger.open()) > 0
    refusal.remove()
    dtrain(*re.search(r"try: dtrain (destroy .*)", said)[1].split(), "-y")
    assert vast.ledger.open() == []


def test_it_spends_nothing_unasked_or_over_the_cap(dtrain, vast):
    for _ in range(2):
        vast.add_offer(dph_base=0.1, inet_down_cost=0.04)
    refusal = dtrain("doctor", "--live", "-y", code=1).stderr
    assert "more than the cap of 50 cents" in refusal
    budget = re.search(r"--budget ([\d.]+)", refusal)[1]
    assert float(budget) > 0.8  # 10 GB of image for each
    assert "-y" in dtrain("doctor", "--live", "--budget", budget, code=2).stderr
    with contextlib.closing(Terminal(dtrain, columns=200, rows=40)) as terminal:
        terminal.run(f"{dtrain.program} doctor --live --budget 1")
        terminal.wait_to_show("at most 100 cents", r"Rent\?")
        terminal.run("n")
        terminal.wait_to_show("nothing was rented")
    assert "only for --live" in dtrain("doctor", "--budget", 1, code=2).stderr
    assert "rents none" in dtrain("doctor", "--live", "--provider", "local", code=2).stderr
    assert not vast.instances and not list(dtrain.project.iterdir())
