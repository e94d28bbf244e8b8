"""Sweeps on the vast double, while machines are taken away and the laptop is shut."""

import json
import re

import pytest

from support import sweeps, wait_for
from support.spot import offer_machines

GATE = "/root/.cache/gate"
ARGUMENTS = ["--lr", "{lr}", "--seed", "{seed}", "--gate", GATE]


def running(vast):
    return [machine for machine in vast.live() if machine.ready]


def let_pass(machine, count=None):
    sweeps.let_pass(machine.host.path(GATE), count)


def on_node(machine, pattern):
    return list(machine.host.path("/workspace/.dtrain/sweeps").glob(f"*/trial-*/{pattern}"))


def waiting_at_gate(machine):
    saves = on_node(machine, "workspace/ckpt/last")
    return {
        int(save.parents[2].name.removeprefix("trial-"))
        for save in saves
        if not (save.parents[1] / "result.json").exists()
    }


def wait_for_copies(dtrain, machine, count=2):
    def copied():
        held = waiting_at_gate(machine)
        return held if len(held) == count and held <= sweeps.saves_on_laptop(dtrain) else None

    return wait_for(copied, "the laptop's copies of the node's saves")


def run_to_the_end(sweep, vast, code=0):
    """Every machine that comes up finds its gate open."""
    opened = set()

    def has_ended():
        for machine in set(running(vast)) - opened:
            if machine.host.path("/workspace/trial.py").exists():
                let_pass(machine)
                opened.add(machine)
        return sweep.poll() is not None

    wait_for(has_ended, "the sweep's end", patience=180)
    sweep.finish(code)
    assert not vast.ledger.open() and not vast.live()
    return json.loads(sweep.out.read_text())


def start(dtrain, *flags):
    flags = ["--spot", "--max-price", 0.5, "--json", "-o", "out", *flags]
    return dtrain.start("sweep", *flags, *sweeps.script(dtrain, *ARGUMENTS))


@pytest.mark.sanitized
def test_24_trials_outlast_three_preemptions_a_killed_supervisor_and_a_divergence(dtrain, vast):
    offer_machines(vast, 8, num_gpus=2)
    rows = [f"{lr},{seed}" for lr in (0.01, 0.02, 0.05, 0.1) for seed in range(6)]
    rows[13] = f"{sweeps.DIVERGING_LR},1"
    dtrain.write("trials.csv", "\n".join(["lr,seed", *rows]))
    flags = ["-n", 3, "--gpus", 2, "--budget", 10, "--trials", "trials.csv"]
    flags += ["--best", "val_loss:min"]
    first = start(dtrain, *flags)
    first.wait_to_say(r"trial-\d+ starts on GPU [01]", 6)

    # One machine is priced out in the middle of two trials.
    lost = running(vast)[0]
    moved = wait_for_copies(dtrain, lost)
    vast.preempt(lost.id, min_bid=50)
    for machine in running(vast):
        let_pass(machine, 2)
    first.wait_to_say(r"\[4/24\]")
    wait_for(lambda: sum(len(waiting_at_gate(one)) for one in running(vast)) == 6, "a successor")

    # With no supervisor the nodes go on, and one is outbid with results that only it has.
    first.kill()
    first.wait()
    for machine in running(vast):
        let_pass(machine, 2)
    for machine in running(vast):
        wait_for(lambda machine=machine: len(on_node(machine, "results")) >= 2, "unfetched trials")
    hoarder = running(vast)[0]
    vast.preempt(hoarder.id, min_bid=0.2)
    second = start(dtrain, *flags)
    second.wait_to_say(r"\[10/24\]")

    # The third loses its disk too.
    lost = next(machine for machine in running(vast) if machine is not hoarder)
    moved |= wait_for_copies(dtrain, lost)
    vast.preempt(lost.id, min_bid=50)
    second.wait_to_say(rf"\({lost.id}\) was preempted")
    vast.call("DELETE", f"/api/v0/instances/{lost.id}/")

    ended = run_to_the_end(second, vast, code=1)
    trials = {trial["id"]: trial for trial in ended["trials"]}
    names = [f"trial-{number:03}" for number in range(1, 25)]
    out = dtrain.project / "out"
    assert sorted(trials) == names and ended["preemptions"] == 3
    assert sorted(path.name for path in out.glob("[!.]*")) == ["dtrain-run", *names, "trials.csv"]
    diverged = trials.pop("trial-014")
    assert diverged["state"] == "failed" and "diverged" in diverged["cause"]
    for trial in trials.values():
        sweeps.assert_trained_once_through(trial)
    for name in {f"trial-{number:03}" for number in moved} & trials.keys():
        assert sweeps.result(trials[name])["after"] == 5 and trials[name]["moves"]
    timeline = (out / "dtrain-run/timeline.txt").read_text()
    assert sorted(re.findall(r"(trial-\d+) (?:succeeded|failed)", timeline)) == names
    assert [row["id"] for row in sweeps.table(out)] == [trial["id"] for trial in ended["trials"]]
    assert ended["trials"][0]["params"] == {"lr": "0.1", "seed": "0"}
    assert 0 < sum(trial["dollars"] for trial in ended["trials"]) <= ended["dollars"]["total"]


@pytest.mark.parametrize("way_back", ["sweep", "destroy"])
def test_nodes_work_through_their_share_alone_and_then_end_their_bill(dtrain, vast, way_back):
    offer_machines(vast, 2)
    flags = ["-n", 2, "--idle-timeout", 5, "--grid", "lr=0.1", "--grid", "seed=0,1,2,3,4,5"]
    first = start(dtrain, *flags)
    first.wait_to_say("starts on GPU 0", 2)
    first.kill()
    first.wait()
    for machine in vast.live():
        let_pass(machine)
    vast.wait_until(lambda: not any(charge.gpu for charge in vast.ledger.open()), 90)
    assert sum(len(on_node(machine, "results")) for machine in vast.live()) == 6

    if way_back == "destroy":
        assert len(dtrain.json("destroy", "--yes")["destroyed"]) == 2
    ended = run_to_the_end(start(dtrain, *flags), vast)
    for trial in ended["trials"]:
        sweeps.assert_trained_once_through(trial)
    assert [trial["moves"] for trial in ended["trials"]] == [0] * 6
    assert len(vast.instances) == 2 and not dtrain.json("cost")["preemptions"]


def test_another_laptop_fetches_what_the_first_has_not(dtrain, vast, run):
    offer_machines(vast, 1)
    first = start(dtrain, "--grid", "lr=0.1", "--grid", "seed=0,1,2")
    first.wait_to_say("starts on GPU 0")
    (machine,) = vast.live()
    let_pass(machine, 1)
    first.wait_to_say(r"\[1/3\]")
    wait_for(lambda: not on_node(machine, "results"), "the node to hear that it is home")
    first.terminate()
    first.finish(143)
    other, second = run.supervise_elsewhere()
    let_pass(machine)
    second.finish()
    rows = sweeps.table(other.project / "out")
    assert [row["state"] for row in rows] == ["elsewhere", "succeeded", "succeeded"]
    found = [path.parent.name for path in dtrain.folder.glob("**/out/*/result.json")]
    assert sorted(found) == ["trial-001", "trial-002", "trial-003"] and not vast.ledger.open()


def test_machines_go_as_the_queue_drains(dtrain, vast):
    offer_machines(vast, 4)
    sweep = start(dtrain, "-n", 4, "--grid", "lr=0.1", "--grid", "seed=0,1")
    sweep.wait_to_say("starts on GPU 0", 2)
    early, late = vast.live()
    let_pass(early)
    vast.wait_until(lambda: early.destroyed, 60)
    assert not late.destroyed and len(list(dtrain.project.glob("out/*/result.json"))) == 1
    run_to_the_end(sweep, vast)
    assert len(vast.instances) == 2
    assert "is lost" not in dtrain("logs").stderr


def test_one_budget_stops_it_and_the_same_command_goes_on_from_the_saves(dtrain, vast):
    offer_machines(vast, 4, dph_base=120, min_bid=100)
    grid = ["-n", 2, "--max-price", 125, "--grace", 2, "--idle-timeout", 10]
    grid += ["--grid", "lr=0.1", "--grid", "seed=0,1,2"]
    first = start(dtrain, "--budget", 2.7, *grid)
    assert "the budget is spent" in first.finish(1)
    assert not vast.ledger.open() and vast.ledger.accrued() <= 2.7
    states = [trial["state"] for trial in json.loads(first.out.read_text())["trials"]]
    assert sorted(states) == ["queued", "stopped", "stopped"]

    ended = run_to_the_end(start(dtrain, *grid), vast)
    for trial in ended["trials"]:
        sweeps.assert_trained_once_through(trial)
    assert sorted(sweeps.result(trial)["after"] for trial in ended["trials"]) == [0, 5, 5]
