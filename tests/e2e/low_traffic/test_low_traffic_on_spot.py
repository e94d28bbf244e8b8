"""--low-traffic under `launch` on the vast double, and what is said to those who go without it."""

import contextlib
import re

import pytest

from real.browser import Browser
from real.terminal import Terminal
from support import DTRAIN, wait_for
from support.low_traffic import are_equal, rounds_in, shown, write_pushes
from support.spot import offer_machines
from support.watching import Dashboard

RESUMING = """
    import time
    wrap(Rows())
    step = 0
    if os.path.exists("ckpt/last.pt"):
        saved = torch.load("ckpt/last.pt")
        model.load_state_dict(saved["model"])
        step = saved["step"]
    print(f"starts at {step} on {WORLD_SIZE}")
    is_finished = torch.zeros(1)
    while not is_finished:
        train()
        step += 1
        time.sleep(0.004)
        if step % 10 == 0:
            print(f"step {step} loss 1.0")
        if step % 200 == 0:
            if RANK == 0:
                os.makedirs("ckpt", exist_ok=True)
                torch.save({"model": model.state_dict(), "step": step}, "ckpt/new")
                os.replace("ckpt/new", "ckpt/last.pt")
            is_finished += os.path.exists("finish")
            dist.all_reduce(is_finished)
    dist.destroy_process_group()
    show("end")
"""


def rounds_of(dtrain):
    return (dtrain.json("status")["job"] or {}).get("low_traffic")


@pytest.mark.torch
def test_it_goes_on_through_a_preemption_and_shows_what_it_saves(dtrain, vast, run):
    write_pushes(dtrain, RESUMING)
    offer_machines(vast, 3)
    flags = ["-n", 2, "--spot", "--low-traffic", "--check", "off", "--output", "out"]
    keeping = ["--checkpoint-dir", "ckpt", "--settle", "200ms", "--env", "OMP_NUM_THREADS=1"]
    run.process = dtrain.start("launch", *flags, *keeping, "--script", "train.py")
    run.process.wait_to_say("step 1200 ", patience=180)
    run.wait_for_whole_copy()
    before = rounds_of(dtrain)
    assert re.search(
        r"^low traffic: round \d+, every \d+ steps, waiting \d+% of the time, drift \S+%, ",
        dtrain("status").stdout,
        re.M,
    )
    with contextlib.closing(Terminal(dtrain)) as terminal:
        terminal.run(" ".join(map(str, [*dtrain.enter, DTRAIN, "top"])))
        terminal.wait_to_show(r"^round \d+  steps in each \d+  waiting \d+%  drift \S+%", "^NODE")
    with contextlib.closing(Browser(dtrain.folder / "browser", vast.laptop)) as browser:
        browser.open(Dashboard(dtrain).url)
        (notes,) = wait_for(lambda: list(filter(None, browser.texts("#round small"))), "the tile")
        assert re.fullmatch(r"every \d+ steps · waiting \d+% · drift \S+%", notes)

    vast.preempt(run.machine(0).id)
    resumed_at = run.wait_for_starts(4)[-1]
    assert resumed_at >= 200
    run.process.wait_to_say(f"starts at {resumed_at} (?s:.*)step {resumed_at + 50} ")
    said = run.finish()

    assert are_equal(shown(said, "end"), ranks=2)
    assert rounds_in(said) > before["round"]
    receipt = dtrain.json("cost")["low_traffic"]
    assert receipt["ddp_bytes"] > receipt["sent_bytes"] > 0 and receipt["dollars_saved"] > 0
    assert re.search(r"low traffic \S+ \S+ sent, where DDP would have sent .*; that saved \$", said)


@pytest.mark.torch
def test_exact_ddp_that_is_slower_than_one_node_and_dearer_raises_an_alert(dtrain, vast, run):
    loop = """
        module = Rows()
        module.more = nn.Parameter(torch.zeros(250_000))
        module.forward = lambda push: module.rows.sum() + module.more.sum()
        wrap(module)
        train(10**9)
    """
    write_pushes(dtrain, loop)
    for machine in dtrain.rent_vast(vast, 2, inet_up_cost=0.5, inet_down_cost=0.5):
        machine.router.run("tc qdisc add dev eth0 root tbf rate 50mbit burst 32k latency 100ms")
    dtrain("deploy", "--check", "off", "--env", "OMP_NUM_THREADS=1", "--script", "train.py")
    (alert,) = wait_for(lambda: dtrain.events("alert"), "the alert")
    found = re.fullmatch(
        r"(\d+)% of each step of (\S+) s is spent waiting for the network, so one node alone would "
        r"train (\S+) times as fast as these 2\. Traffic costs \$(\S+) an hour, and the machines "
        r"\$(\S+)\. To send far less, at a small cost in loss, run `dtrain (.*)`",
        alert,
    )
    share, step_s, gain, traffic, rent = map(float, found.groups()[:5])
    assert share > 55 and step_s >= 0.15 and gain > 1.1  # a megabyte takes 0.16 s
    assert rent < traffic < 2 * 50e6 / 8 * 3600 / 1e9 * 1.1
    assert dtrain.json("status")["job"]["network_wait_share"] == pytest.approx(share / 100, abs=0.2)

    dtrain(*found[6].split())
    assert wait_for(lambda: rounds_of(dtrain), "the rounds")["round"] > 0


def test_params_says_before_renting_that_one_machine_is_the_better_buy(dtrain, vast):
    dtrain.write("train.py", "")
    for _ in range(4):
        vast.add_offer(inet_up=100, inet_down=200, inet_up_cost=0.02, inet_down_cost=0.01)
    vast.add_offer(num_gpus=4, dph_base=1.6)
    vast.add_offer(num_gpus=4, dph_base=0.9, gpu_name="RTX 3060")
    launch = ["launch", "-n", 4, "--gpus", 1, "--dry-run", "--script", "train.py", "--params"]

    said = dtrain(*launch, "124M").stderr
    assert "744 MB a step, which takes at least 60 s and costs $89.28 for 1,000 steps" in said
    assert "these 4 nodes are slower than one unless a step computes for over 20 s" in said
    assert re.search(r"traffic costs \$5\.3\d an hour, and the machines \$1\.\d\d; --low-t", said)
    (advice,) = re.findall(r"4x RTX 4090, at \$1\.6.* is the better buy.* give (.*)", said)
    assert advice == "-n 1 --gpus 4 --gpu 'RTX 4090'"

    said = dtrain(*launch, "124M", "--low-traffic").stderr
    assert "with --low-traffic: each node sends and receives 3.95 MB a step" in said
    assert "slower than one" not in said
    assert "warning" not in dtrain(*launch, "1K").stderr
    assert "such as 124M" in dtrain(*launch, "big", code=2).stderr
    assert not vast.instances
