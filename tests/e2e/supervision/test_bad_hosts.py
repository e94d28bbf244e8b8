"""`rent`, `launch` and a replacement judge a host by one rule, and never for the job's faults."""

import json

import pytest

from doubles.vast import BROKEN_HOSTS, MISSING_IMAGES
from support.spot import offer_machines

BAD = {**BROKEN_HOSTS, "dead-ports": {"dead_direct": True, "dead_proxy": True}}
HASTE = ["--node-timeout", 3]


def banned(dtrain):
    path = dtrain.home / "bad-hosts.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    return [entry for value in stored.values() if isinstance(value, list) for entry in value]


def rented(vast):
    return [instance.offer for instance in vast.instances.values()]


@pytest.mark.parametrize("shape", BAD)
def test_launch_rents_a_bad_host_once_and_rent_then_avoids_it(dtrain, vast, shape):
    bad = vast.add_offer(dph_base=0.30, **BAD[shape])
    good = vast.add_offer(dph_base=0.31)
    dtrain("launch", *HASTE, "--", "true")
    dtrain("rent")
    assert rented(vast) == [bad, good, good]


@pytest.mark.parametrize("shape", ["error-stopped", "silent-stopped", "dead-ports"])
def test_a_replacement_takes_a_bad_host_once(run, dtrain, vast, shape):
    run.launch(1, *HASTE, offers=1)
    (first,) = vast.live()
    run.wait_for_copy()
    first.offer.behaviour.gone = True
    bad = vast.add_offer(dph_base=0.10, min_bid=0.05, **BAD[shape])
    good = vast.add_offer(min_bid=0.15)
    run.delete(first)
    run.wait_for_starts(2)
    run.finish()
    assert rented(vast) == [first.offer, bad, good]


def test_bids_that_are_stopped_without_a_word_are_not_tried_for_ever(dtrain, vast):
    offer_machines(vast, 12, **BROKEN_HOSTS["silent-stopped"])
    dtrain("launch", "--spot", "--", "true", code=1)
    assert len(set(rented(vast))) == len(rented(vast)) < 12
    assert not banned(dtrain) and not vast.ledger.open()


def test_hosts_that_all_fail_alike_are_not_to_blame(dtrain, vast):
    offer_machines(vast, 12, **BROKEN_HOSTS["error-running"])
    assert "OCI runtime" in dtrain("launch", "--", "true", code=1).stderr
    assert not banned(dtrain) and not vast.ledger.open()


@pytest.mark.parametrize("shape", ["running", "no-repository"])
def test_a_missing_image_costs_one_machine(dtrain, vast, shape):
    offer_machines(vast, 3, **MISSING_IMAGES[shape])
    vast.settings.missing_images = {"me/typo"}
    assert "cannot be pulled" in dtrain("launch", "--image", "me/typo", "--", "true", code=1).stderr
    assert len(vast.instances) == 1 and not banned(dtrain) and not vast.ledger.open()


def test_a_setup_that_fails_costs_one_machine(dtrain, vast):
    offer_machines(vast, 3)
    done = dtrain("launch", "--setup", "echo no wheel; false", "--", "true", code=1)
    assert "no wheel" in done.stdout + done.stderr
    assert len(vast.instances) == 1 and not banned(dtrain) and not vast.ledger.open()


def test_data_that_no_machine_can_take_costs_two(dtrain, vast):
    offer_machines(vast, 6)
    dtrain.write("set/file", "data")
    said = dtrain("launch", "--data", "set:/proc/set", "--", "true", code=1).stderr
    assert "/proc/set" in said
    assert len(vast.instances) <= 2 and not banned(dtrain) and not vast.ledger.open()


def test_a_healthy_start_shows_no_refused_connection(dtrain, vast):
    offer_machines(vast, 4, sshd_delay=5)
    launch = dtrain("launch", "-n", 2, "--", "true")
    rent = dtrain("rent", "--wait")
    assert "waiting for" in launch.stderr and "waiting for" in rent.stderr
    assert "refused" not in launch.stdout + launch.stderr + rent.stderr
