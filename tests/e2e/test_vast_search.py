"""What the vast provider asks before it rents, and how sparingly."""

import time

import pytest

from doubles.vast import FakeVast
from doubles.vast.limits import search_quota_exceeded
from support import wait_for

DAY = 86400


@pytest.fixture
def vast(dtrain):
    with FakeVast(dtrain.folder / "vast", real_instances=False) as vast:
        dtrain.use_vast(vast)
        yield vast


def add_market(vast, count, price=0.1, **fields):
    return [vast.add_offer(dph_base=price + n / 10000, **fields) for n in range(count)]


def planned(dtrain, *arguments):
    return [int(offer["id"]) for offer in dtrain.json("rent", "--dry-run", *arguments)]


def test_a_search_takes_few_rows_unless_many_nodes_are_wanted(dtrain, vast):
    offers = add_market(vast, 300)
    assert [int(offer["id"]) for offer in dtrain.json("search")] == [o.id for o in offers[:32]]
    assert vast.rows_found == 32
    assert planned(dtrain, "-n", 64) == [offer.id for offer in offers[:64]]
    assert vast.rows_found == 32 + 128
    assert len(dtrain.json("search", "-n", 16)) == 64


def test_a_short_list_does_not_hide_good_offers_behind_useless_ones(dtrain, vast):
    bad = add_market(vast, 33, granted_disk=20)
    for _ in bad:
        if len(vast.instances) < len(bad):
            dtrain("rent", code=1)
    assert {instance.offer for instance in vast.instances.values()} == set(bad)
    add_market(vast, 40, 0.11, compute_cap=1200, cuda_max_good=12.8)
    one_host = add_market(vast, 40, 0.12, machine_id=7)
    unwanted, other = add_market(vast, 2, 0.13)
    query = f"machine_id notin [{unwanted.fields['machine_id']}]"
    assert planned(dtrain, "-n", 2, query) == [one_host[0].id, other.id]


@pytest.mark.parametrize("shape", ["error", "detail", "text"])
def test_a_spent_quota_is_not_asked_again(dtrain, vast, shape):
    refusal = search_quota_exceeded(shape, int(time.time()) + 5 * 3600 + 1800)
    vast.faults.add(refusal, endpoint="search", times=None)
    assert "search quota is used up, for another 5h" in dtrain("search", code=1).stderr
    assert len(vast.calls("search")) == 1


def test_a_supervisor_spares_the_quota_and_waits_for_its_return(dtrain, vast):
    add_market(vast, 300, held=True)
    launch = dtrain.start("launch", "--spot", "--", "true")
    wait_for(lambda: vast.rows_found > 32)
    assert vast.rows_found == 32 + 4, "the receipt needs only one price"
    refusal = search_quota_exceeded()
    refusal.headers["Retry-After"] = 5
    rule = vast.faults.add(refusal, endpoint="search")
    vast.preempt(vast.live()[0].id)
    wait_for(lambda: len(vast.instances) == 2)
    searches = vast.calls("search")
    refused = searches.index(rule.wait())
    assert searches[refused + 1].time - searches[refused].time >= 5
    assert "search quota is used up" in launch.err.read_text()
    launch.kill()


def test_a_rental_outlasts_the_job(dtrain, vast):
    minutes, hours, days, week, month = (
        vast.add_offer(dph_base=0.1 + n / 100, duration=length * DAY).id
        for n, length in enumerate([0.02, 0.5, 4, 8, 40])
    )

    def launched(*arguments):
        shown = dtrain("launch", "--dry-run", *arguments, "--", "true").stdout
        return int(shown.splitlines()[1].split()[0])

    assert planned(dtrain) == [week]
    assert [launched("--max-hours", limit) for limit in (10, 240, 9999)] == [days, month, month]
    assert planned(dtrain, "duration=any") == planned(dtrain, hours) == [hours]
    assert planned(dtrain, "duration>1") == [days]
    assert "would end within two hours" in dtrain("rent", minutes, code=1).stderr
    refused = dtrain("launch", hours, "--max-hours", 20, "--", "true", code=1)
    assert "before --max-hours" in refused.stderr
    endless = vast.add_offer(duration=None).id
    assert planned(dtrain, endless) == [endless]
    assert not vast.calls("create")
