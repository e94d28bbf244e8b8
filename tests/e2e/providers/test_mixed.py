"""One search, and one cluster, across vast.ai, RunPod and hosts of the user's own."""

import re

import pytest

from doubles.runpod import FakeRunPod
from doubles.vast import FakeVast, faults
from support import TINY_MODEL, final_weights, leave_order, wait_for
from support.spot import copy_example, order, undisturbed_weights

BOTH = ["--provider", "vast,runpod"]
TRAINING = [*TINY_MODEL, "--steps", 200, "--save-every", 10, "--log-every", 5]
DOWN = faults.server_error(503)
REFUSED = faults.Reply(400, {"success": False, "detail": "Bad request"})  # so it is not repeated
NEARBY = "US-TX-3"  # as vast's offers are in Texas


@pytest.fixture
def markets(dtrain):
    """Both, with machines that are only records."""
    with (
        FakeVast(dtrain.folder / "vast", real_instances=False) as vast,
        FakeRunPod(dtrain.folder / "runpod", beside=vast, real_pods=False) as runpod,
    ):
        dtrain.use_vast(vast)
        dtrain.use_runpod(runpod)
        yield vast, runpod


def providers(rows):
    return [row["provider"] for row in rows]


def other_laptop(dtrain, without=()):
    other = dtrain.sibling("other").like(dtrain)
    for name in without:
        del other.env[name]
    return other


def test_offers_are_ranked_by_what_the_job_would_cost(dtrain, markets):
    vast, runpod = markets
    vast.add_offer(dph_base=0.30, inet_up_cost=0.01, inet_down_cost=0.01)
    vast.add_offer(dph_base=0.20, inet_up_cost=0.2, inet_down_cost=0.2)
    runpod.add_stock(price=0.50)

    rows = dtrain.json("search", "--provider", "any")
    assert providers(rows) == ["vast", "runpod", "vast"]
    assert rows[2]["price_per_hour"] < rows[0]["price_per_hour"]
    assert [row["job_cost"] for row in rows] == sorted(row["job_cost"] for row in rows)
    assert re.match(r"PROVIDER +ID .* \$/JOB", dtrain("search", *BOTH).stdout)

    # Over a week the downloads matter little, and with gradients the traffic matters most.
    week = dtrain.json("search", *BOTH, "--max-hours", 168)
    assert providers(week) == ["vast", "vast", "runpod"] and week[0]["id"] == rows[2]["id"]
    assert providers(dtrain.json("search", *BOTH, "-n", 2, "--params", "124M"))[0] == "runpod"


def test_the_providers_are_asked_side_by_side(dtrain, markets):
    vast, runpod = markets
    vast.add_offer()
    runpod.add_stock()
    held = [
        vast.faults.add(faults.HANG, endpoint="search"),
        runpod.faults.add(faults.HANG, endpoint="catalogue"),
    ]
    search = dtrain.start("search", *BOTH)
    for rule in held:
        rule.wait()
    for rule in held:
        rule.release()
    assert "runpod" in search.finish()


def test_any_means_those_that_have_keys_and_the_only_key_chooses_the_default(dtrain, markets):
    vast, runpod = markets
    vast.add_offer()
    runpod.add_stock()
    del dtrain.env["VAST_API_KEY"]
    assert providers(dtrain.json("search", "--provider", "any")) == ["runpod"]
    assert providers(dtrain.json("search")) == ["runpod"]


@pytest.mark.parametrize("written", ["vast,runpod", " vast , runpod ", "[vast, runpod]", "any"])
def test_a_job_file_names_several(dtrain, markets, written):
    vast, runpod = markets
    vast.add_offer(dph_base=0.6)
    runpod.add_stock(price=0.7, data_centre=NEARBY)
    dtrain.write("train.py", "")
    dtrain.write("dtrain.yaml", f"provider: {written}\r\nscript: train.py\r\nnodes: 2\r\n")
    assert sorted(providers(dtrain.json("launch", "--dry-run"))) == ["runpod", "vast"]


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("vast,runpd", "--provider runpod"),
        ("vast,", "unknown provider ''"),
        ("vast,slurm", "cannot share one"),
        ("vast,local", "cannot be reached from other machines"),
    ],
)
def test_a_list_that_cannot_work_is_explained(dtrain, names, complaint):
    assert complaint in dtrain("rent", "--provider", names, code=2).stderr


def test_one_that_is_down_is_named_and_passed_over(dtrain, markets):
    vast, runpod = markets
    vast.add_offer(dph_base=0.1)
    runpod.add_stock()
    vast.faults.add(DOWN, times=None)
    found = dtrain("search", *BOTH)
    assert "vast is passed over" in found.stderr and "vast" not in found.stdout
    assert "vast is passed over" in dtrain("rent", *BOTH).stderr
    assert len(runpod.live()) == 1
    dtrain("destroy", "--discard")

    runpod.faults.add(DOWN, times=None)
    assert "no provider could be searched" in dtrain("search", *BOTH, code=1).stderr


def test_one_that_refuses_to_rent_leaves_the_job_to_the_other(dtrain, markets):
    vast, runpod = markets
    vast.add_offer(dph_base=0.6)
    runpod.add_stock(price=0.5)
    runpod.settings.has_credit = False
    assert "runpod is passed over" in dtrain("rent", *BOTH).stderr
    assert len(vast.live()) == 1 and not runpod.live()


def test_a_price_on_demand_competes_with_bids(dtrain, markets):
    vast, runpod = markets
    vast.add_offer(min_bid=0.4, dph_base=0.9)
    runpod.add_stock(price=0.3)
    rows = dtrain.json("search", *BOTH, "--spot")
    assert [(row["provider"], row["bid"] is None) for row in rows] == [
        ("runpod", True),
        ("vast", False),
    ]


def test_nodes_are_rented_close_to_each_other(dtrain, markets):
    vast, runpod = markets
    vast.add_offer(dph_base=0.30, geolocation="Bucharest, RO")
    vast.add_offer(dph_base=0.42, geolocation="Tokyo, JP")
    runpod.add_stock(price=0.44, data_centre="US-TX-3")
    runpod.add_stock(price=0.48, data_centre="EU-RO-1")
    chosen = dtrain.json("rent", *BOTH, "-n", 2, "--dry-run")
    assert [row["location"] for row in chosen] == ["Bucharest, RO", "EU-RO-1, RO"]


def rent_one_at_each(dtrain, vast, runpod):
    vast.add_offer(dph_base=0.4)
    runpod.add_stock(price=0.5, data_centre=NEARBY)
    return dtrain.json("rent", *BOTH, "-n", 2)["nodes"]


def test_another_laptop_sees_and_destroys_the_whole_cluster(dtrain, markets):
    vast, runpod = markets
    assert providers(rent_one_at_each(dtrain, vast, runpod)) == ["vast", "runpod"]
    other = other_laptop(dtrain)
    assert providers(other.json("status", "--all")["clusters"]) == ["vast", "runpod"]
    assert other.json("destroy", "--provider", "vast", "--discard")["remaining"] == []
    assert not vast.ledger.open() and not runpod.ledger.open()


def test_a_laptop_without_one_of_the_keys_says_what_it_has_left(dtrain, markets):
    vast, runpod = markets
    rent_one_at_each(dtrain, vast, runpod)
    said = other_laptop(dtrain, without=["RUNPOD_API_KEY"])("destroy", "--discard", code=1).stderr
    assert "MAY STILL BE BILLING: listing runpod machines" in said
    assert not vast.ledger.open() and runpod.ledger.open()


def test_an_outage_is_never_an_empty_listing_and_keeps_no_other_billing(dtrain, markets):
    vast, runpod = markets
    rent_one_at_each(dtrain, vast, runpod)
    outage = vast.faults.add(REFUSED, times=None)
    assert "listing vast machines" in dtrain("status", "--json", code=1).stderr
    assert "listing vast machines" in dtrain("status", "--all", code=1).stderr
    assert "listing vast machines" in dtrain("rent", "--provider", "runpod", code=1).stderr
    assert "MAY STILL BE BILLING" in dtrain("destroy", "--discard", code=1).stderr
    assert vast.ledger.open() and not runpod.ledger.open()
    outage.remove()
    dtrain("destroy", "--discard")
    assert not vast.ledger.open()


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("fault", [REFUSED, faults.DROP], ids=["refused", "dropped"])
@pytest.mark.parametrize("side", [0, 1], ids=["vast", "runpod"])
def test_whichever_call_of_a_mixed_rent_fails_nothing_leaks(dtrain, markets, side, fault, when):
    vast, runpod = markets
    if fault is REFUSED and when == "after":
        fault = faults.server_error()  # A refusal says that nothing was done.
    runpod.add_stock(price=0.5, data_centre=NEARBY)
    failed = 0
    while True:
        if not any(
            offer.id not in {one.offer.id for one in vast.live()} for offer in vast.offers.values()
        ):
            vast.add_offer(dph_base=0.4)
        rule = markets[side].faults.add(fault, nth=failed + 1, when=when)
        done = dtrain("rent", *BOTH, "-n", 2, code=None)
        rule.remove()
        rented = len(vast.live()) + len(runpod.live())
        assert rented == (2 if done.returncode == 0 else 0), done.stderr
        if rented:
            assert len(dtrain.json("destroy", "--discard")["destroyed"]) == 2
        assert not vast.ledger.open() and not runpod.ledger.open()
        if not rule.fired:
            break
        failed += 1
    assert failed >= 4


@pytest.mark.torch
def test_three_providers_train_together_and_a_replacement_comes_from_another(
    dtrain, vast, runpod, box
):
    copy_example(dtrain)
    weights = undisturbed_weights(dtrain, 3, TRAINING)
    vast.add_offer(min_bid=0.15)
    runpod.add_stock()
    flags = ["--provider", "vast,runpod,ssh", box.login, "-n", 3, "--spot", "--budget", 5]
    job = ["--checkpoint-dir", "ckpt", "--settle", "300ms", "--script", "paced.py"]
    launch = dtrain.start("launch", *flags, "--output", "../out", *job, "--", *TRAINING)
    wait_for(lambda: re.search(r"committed checkpoint \S+: ckpt", launch.said()), "a save", 180)
    assert providers(dtrain.json("status")["nodes"]) == ["ssh", "vast", "runpod"]
    assert re.search(r"NODE +PROVIDER", dtrain("status").stdout)

    (machine,) = vast.live()
    vast.preempt(machine.id, min_bid=50)
    launch.wait_to_say("resumed from step", 3, patience=180)
    assert "on demand from runpod" in launch.said() and len(runpod.live()) == 2
    for pod in runpod.live():
        order(pod, "hurry")
    leave_order(box.path("/home/user/workspace"), "hurry")
    launch.finish()

    log = (dtrain.folder / "out/all-ranks.log").read_text()
    assert final_weights(log, ranks=3) == weights
    assert not vast.ledger.open() and not runpod.ledger.open() and not runpod.templates
    assert dtrain.json("status", "--all")["clusters"] == []
    cost = dtrain.json("cost")
    billed = vast.ledger.accrued() + runpod.ledger.accrued()
    assert cost["machines"] == 4 and cost["dollars"]["rent"] == pytest.approx(billed, rel=0.35)


def test_a_job_fails_over_while_its_provider_is_down(dtrain, vast, runpod, run):
    runpod.add_stock(price=0.3)
    run.launch(2, *BOTH, "--max-price", 1, "--node-timeout", 3, offers=2)
    (index,) = (worker["node"] for worker in dtrain.workers() if worker["rank"] == 1)
    member = run.machine(index)
    run.wait_for_copy()
    outage = vast.faults.add(DOWN, times=None)
    vast.preempt(member.id)
    assert min(run.wait_for_starts(4)[2:]) > 0
    assert "lost nodes are replaced elsewhere" in run.process.said()
    outage.remove()
    order(runpod.live()[0], "finish")
    wait_for(lambda: member not in vast.live(), "the lost machine to be given back")
    run.finish()
    assert not runpod.ledger.open()


def test_a_host_of_ones_own_that_goes_is_replaced_and_left_alone(dtrain, vast, box, run):
    dtrain("rent", "--provider", "ssh", box.login)
    run.launch(2, "--provider", "vast", "--node-timeout", 3, offers=2)
    assert len(vast.live()) == 1
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a copy")
    box.stop()
    assert min(run.wait_for_starts(4)[2:]) > 0
    run.finish()
    assert providers(dtrain.json("status", "--all")["clusters"]) == ["ssh"]


def test_a_host_of_ones_own_is_not_treated_as_a_rented_one(dtrain, vast, box):
    vast.add_offer()
    dtrain.write(
        "train.sh",
        """echo private >/tmp/from-$RANK; echo $RANK >kept-$RANK; "$DTRAIN_AGENT" commit
        [ -e once ] || { touch once; "$DTRAIN_AGENT" commit; exit 1; }""",
    )
    flags = ["--provider", "vast,ssh", box.login, "-n", 2, "--output", "../out"]
    done = dtrain("launch", *flags, "--script", "train.sh")
    (own,) = (path.name[-1] for path in box.path("/tmp").glob("from-*"))
    home = {path.name for path in (dtrain.folder / "out").rglob("*") if path.is_file()}
    assert {"kept-0", "kept-1", f"from-{1 - int(own)}"} <= home, done.stderr
    assert f"from-{own}" not in home and "sitecustomize.py" not in home


def test_a_sweep_takes_machines_from_both(dtrain, vast, runpod):
    vast.add_offer(dph_base=0.4)
    runpod.add_stock(price=0.5, data_centre=NEARBY)
    dtrain.write("trial.sh", "echo $1 >result.txt")
    dtrain(
        "sweep",
        *BOTH,
        "-n",
        2,
        "--grid",
        "x=1,2,3",
        "-o",
        "out",
        "--script",
        "trial.sh",
        "--",
        "{x}",
    )
    assert sorted(path.read_text() for path in dtrain.project.glob("out/*/result.txt")) == [
        "1\n",
        "2\n",
        "3\n",
    ]
    assert len(vast.instances) == len(runpod.pods) == 1
    assert not vast.ledger.open() and not runpod.ledger.open()


def test_a_replacement_goes_to_a_fast_link_as_the_others_wait(dtrain, vast, run):
    run.launch(3, "--max-price", 1, "--node-timeout", 3, offers=3)
    vast.add_offer(min_bid=0.13, inet_down=100)
    fast = vast.add_offer(min_bid=0.15, inet_down=2000)
    run.wait_for_copy()
    vast.preempt(run.machine(2).id, min_bid=50)
    run.wait_for_starts(6)
    assert run.machine(2).offer is fast
    assert re.search(r"advice +with a loss every \S+, save about every", run.finish())


def test_a_host_that_has_the_image_is_preferred(dtrain, vast, run):
    run.launch(1, offers=1)
    (used,) = vast.offers.values()
    run.finish()
    vast.add_offer(min_bid=0.149)
    assert [row["id"] for row in dtrain.json("rent", "--spot", "--dry-run")] == [str(used.id)]
    other_image = dtrain.json("rent", "--spot", "--image", "ubuntu:24.04", "--dry-run")
    assert other_image[0]["id"] != str(used.id)
