"""What the vast provider asks before it rents, and how sparingly."""

import contextlib
import time

import pytest

from doubles.registry import Registry
from doubles.vast import FakeVast
from doubles.vast.limits import search_quota_exceeded
from doubles.web import Reply
from support import wait_for

pytestmark = pytest.mark.quick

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


@pytest.mark.slow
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


DIGEST = "sha256:" + "ab" * 32


@pytest.fixture
def registry(dtrain, vast):
    vast.add_offer()
    public = {"me/torch": {"v1.0-RC", DIGEST}, "library/ubuntu": {"24.04"}}
    with contextlib.closing(Registry(public)) as registry:
        dtrain.env.update(registry.env)
        yield registry


@pytest.mark.parametrize("tokens", [True, False])
def test_an_image_that_its_registry_denies_is_refused_before_renting(
    dtrain, vast, registry, tokens
):
    registry.tokens = tokens
    for image in (
        *("me/torch:v1.0-RC", "docker.io/ubuntu:24.04", "example.com:5000/me/torch:v1.0-RC"),
        *(f"me/torch:old@{DIGEST}", "me/torch", "me/torch:@vastai-automatic-tag"),
    ):
        registry.requests.clear()
        assert "warning" not in dtrain("rent", "--dry-run", "--image", image).stderr, image
        assert len(registry.requests) == (3 if tokens else 1)
    for image in ("me/torch:v1.1", "ubuntu:24.4", f"me/torch@{DIGEST[:-1]}c"):
        assert f"has no image {image}" in dtrain("rent", "--image", image, code=1).stderr
    refused = dtrain("launch", "--image", "ghcr.io/me/torch:2", "--", "true", code=1)
    assert "ghcr.io has no image" in refused.stderr
    if not tokens:
        assert "has no image" in dtrain("rent", "--image", "me/typo", code=1).stderr
    assert not vast.calls("create")
    assert not any(vast.api_key in str(request.headers) for request in registry.requests)


def test_a_registry_that_will_not_say_refuses_nothing(dtrain, registry):
    def said():
        return dtrain("rent", "--dry-run", "--image", "me/private:1").stderr

    for registry.hides in (False, True):
        assert "has no public image me/private:1" in said()
    for registry.outage in (Reply(503), Reply(429), Reply(404, b"a proxy's page")):
        assert "warning" not in said()
    dtrain.env["DTRAIN_REGISTRY_URL"] = "http://127.0.0.1:1"
    assert "warning" not in said()


def test_what_is_no_images_name_is_refused_unasked(dtrain, registry):
    for image in (
        "Me/Torch",
        "me/torch: 1",
        "https://example.com/me",
        "me:word@example.com/me",
        "me/",
    ):
        assert "not the name of an image" in dtrain("rent", "--image", image, code=2).stderr
    assert not registry.requests


def test_status_shows_when_a_rental_ends_and_warns_in_time(dtrain, vast):
    offer = vast.add_offer()
    dtrain("rent")
    dtrain.env["TZ"] = "UTC"
    shown = dtrain("status")
    assert time.strftime("%Y-%m-%d %H:%M", time.gmtime(offer.fields["end_date"])) in shown.stdout
    assert "rental" not in shown.stderr
    assert dtrain.json("status")["nodes"][0]["ends_at"] == int(offer.fields["end_date"])
    offer.fields["end_date"] = time.time() + 5.5 * 3600
    assert "its rental ends in 5h" in dtrain("status").stderr
    vast.expire(vast.wait_running(vast.live()[0].id).id)
    assert "its rental has ended" in dtrain("status").stderr
