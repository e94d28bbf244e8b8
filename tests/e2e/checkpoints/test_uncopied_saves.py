"""An attempt ends after a save that could not be copied, as a node had no room."""

import os
import re
import signal

import pytest

from soak import processes
from support.spot import offer_machines

CACHE = "/root/.dtrain/nodes/vast/checkpoints"
TOO_LARGE = "{ echo new; head -c 12M /dev/zero; }"
CUT_SHORT = r"{ printf 'PK\3\4\n'; head -c 12M /dev/zero; }"


def launch(run, nodes, then, full_rank=0):
    """Rank 0 commits one save, and goes on with `then`. Rank 1 writes a large file at `go`."""
    offer_machines(run.vast, nodes + 1)
    script = f"""[ $DTRAIN_ATTEMPT = 1 ] || {{ echo "loaded $(head -n 1 "$1")"; exit; }}
        if [ $RANK = {full_rank} ]; then
            (cd {CACHE}; mount -t tmpfs -o size=10m small {CACHE}; cp -a . {CACHE})
        fi
        echo ready; until [ -e go ]; do sleep 0.05; done; rm go
        [ $RANK = 0 ] || {{ {TOO_LARGE} >samples.png; echo sampled; exec sleep 1000; }}
        echo old >model.pt; "$DTRAIN_AGENT" commit; {then}"""
    flags = ["-n", nodes, "--check", "off", "--output", "out", "--resume-args", "{checkpoint}"]
    run.process = run.dtrain.start("launch", *flags, "--", "sh", "-c", script, "sh")
    run.process.wait_to_say(r"\] ready", nodes)
    run.machine(0).host.write("/workspace/go", "")


@pytest.mark.parametrize(
    "nodes, save, loaded",
    [(1, TOO_LARGE, ["new"]), (1, CUT_SHORT, ["old"]), (2, TOO_LARGE, ["old", "old"])],
)
@pytest.mark.parametrize("clock", ["1 hour", "1 hour ago"])
def test_every_rank_goes_on_from_one_whole_save(run, nodes, save, loaded, clock):
    launch(run, nodes, f"{save} >model.pt; touch -d '{clock}' model.pt; exit 1")
    said = run.process.finish()
    assert "checkpoints are NOT being kept" in said
    assert re.findall(r"\] loaded (.*)", said) == loaded


def lose_the_leads_agent_after_an_hours_work(run, full_rank):
    """An agent that was restarted goes by the files' times, which spares the test the hour."""
    save = f"{TOO_LARGE} >model.pt; touch -d '1 hour' model.pt"
    wait = "echo committed; until [ -e go ]; do sleep 0.05; done"
    launch(run, 2, f"{wait}; {save}; echo saved; sleep 1000", full_rank)
    run.process.wait_to_say(r"\] committed\n")
    for slot, says in [(1, "sampled"), (0, "saved")]:
        run.machine(slot).host.write("/workspace/go", "")
        run.process.wait_to_say(rf"\] {says}\n")
    os.kill(processes.running(run.machine(0), "dtrain-agent serve")[0], signal.SIGKILL)


def test_several_nodes_fail_rather_than_give_up_much_work(run, dtrain, vast):
    lose_the_leads_agent_after_an_hours_work(run, full_rank=0)
    said = run.process.finish(1)
    assert "cannot give the newest save, model.pt, to the other nodes" in said
    assert "--resume-from" in said and "] loaded" not in said
    assert (dtrain.project / "out/model.pt").read_bytes().startswith(b"new\n")
    assert not vast.live()


def test_a_full_node_is_replaced_if_another_can_give_the_save(run):
    lose_the_leads_agent_after_an_hours_work(run, full_rank=1)
    assert re.findall(r"\] loaded (.*)", run.process.finish()) == ["new", "new"]
