"""Many nodes, and large volumes. tests/bench/scale.py times the same."""

import contextlib
import re
import shutil

import pytest

from bench import scale
from real.terminal import Terminal
from support import DTRAIN

NODES = 256


@pytest.mark.alone
@pytest.mark.static
def test_256_agents_run_a_job_within_the_usual_limit_on_descriptors(dtrain):
    dtrain.enter = scale.DESCRIPTORS
    dtrain.rent_local(NODES)
    said = dtrain.deploy_shell("echo $RANK/$WORLD_SIZE").stderr
    assert "network: plain" in said and "calls back" not in said
    ranks = re.findall(r"^\[rank \d+\] (.*)", dtrain.finished_logs(), re.M)
    assert sorted(ranks) == sorted(f"{rank}/{NODES}" for rank in range(NODES))

    shutil.rmtree(dtrain.home / "clusters/default/routes")
    assert [node["state"] for node in dtrain.json("status")["nodes"]] == ["ready"] * NODES

    with contextlib.closing(Terminal(dtrain)) as terminal:
        terminal.run(f"{DTRAIN} top")
        terminal.wait_to_show("256 local nodes", r"^ +0 +- CPU .* ok", r"\d+/256$")
        terminal("send-keys", *["NPage"] * 30)
        terminal.wait_to_show(r"^ +255 +- CPU .* ok", r"256/256$")


@pytest.mark.static
@pytest.mark.parametrize(
    ("work", "usual"),
    [(scale.flood_logs, 100_000), (scale.send_files, 1000), (scale.keep_checkpoint, 10)],
    ids=["log lines", "files", "checkpoint"],
)
def test_ten_times_the_volume_takes_hardly_more_memory(work, usual):
    before, after = (scale.peaks_under(work, amount) for amount in (usual, 10 * usual))
    assert all(large - small < 5 << 20 for small, large in zip(before, after, strict=True))
