"""A worker fails after a save that its node had no room to copy."""

import re

import pytest

from spot import Run, offer_machines

VAULT = "/root/.dtrain/nodes/vast/checkpoints"
TOO_LARGE = "{ echo new; head -c 12M /dev/zero; }"
CUT_SHORT = r"{ printf 'PK\3\4\n'; head -c 12M /dev/zero; }"


def launch(dtrain, vast, nodes, second_save, full_rank=0):
    offer_machines(vast, nodes + 1)
    script = f"""[ $DTRAIN_ATTEMPT = 1 ] || {{ echo "loaded $(head -n 1 "$1")"; exit; }}
        [ $RANK != {full_rank} ] || mount -t tmpfs -o size=10m small {VAULT}
        if [ $RANK = 1 ]; then
            trap 'head -c $(({full_rank} * 12))M /dev/zero >samples.png; exit' TERM
            echo ready; sleep 1000 & wait
        fi
        until [ -e go ]; do sleep 0.05; done; rm go
        echo old >model.pt; "$DTRAIN_AGENT" commit
        {second_save}; exit 1"""
    flags = ["-n", nodes, "--check", "off", "--output", "out", "--resume-args", "{checkpoint}"]
    process = dtrain.start("launch", *flags, "--", "sh", "-c", script, "sh")
    process.wait_to_say("ready" if nodes > 1 else "attempt 1: starting")
    Run(dtrain, vast).machine(0).host.write("/workspace/go", "")
    return process


@pytest.mark.parametrize(
    "nodes, save, loaded",
    [(1, TOO_LARGE, ["new"]), (1, CUT_SHORT, ["old"]), (2, TOO_LARGE, ["old", "old"])],
)
def test_every_rank_goes_on_from_one_whole_save(dtrain, vast, nodes, save, loaded):
    said = launch(dtrain, vast, nodes, f"{save} >model.pt").finish()
    assert "checkpoints are NOT being kept" in said
    assert re.findall(r"\] loaded (.*)", said) == loaded


@pytest.mark.parametrize("full_rank", [0, 1])
def test_several_nodes_fail_rather_than_give_up_much_work(dtrain, vast, full_rank):
    save = f"{TOO_LARGE} >model.pt; touch -d '1 hour' model.pt"
    said = launch(dtrain, vast, 2, save, full_rank).finish(1)
    assert "the newest save, model.pt, cannot be given to the other nodes" in said
    assert "--resume-from" in said and "] loaded" not in said
    assert (dtrain.project / "out/model.pt").read_bytes().startswith(b"new\n")
    assert not vast.live()
