"""A supervised job on the vast double, while machines are taken away."""

import re
import signal
import subprocess

import pytest

from support import wait_for
from support.spot import offer_machines, order


@pytest.mark.parametrize("slots", [[0], [2], [0, 2]], ids=["lead", "member", "two"])
def test_only_the_lost_nodes_are_replaced(run, vast, slots):
    run.launch(3, "--setup", "echo once >>setups")
    before = [run.machine(slot) for slot in range(3)]
    saved = run.wait_for_copy()
    for slot in slots:
        vast.preempt(before[slot].id)
    assert min(run.wait_for_starts(6)[3:]) >= saved
    for slot, machine in enumerate(before):
        assert (run.machine(slot) is machine) == (slot not in slots)
        assert run.machine(slot).host.path("/workspace/setups").read_text() == "once\n"
    assert re.fullmatch(r"dtrain1:.*-2-\w+:used", run.machine(slots[0]).label)
    receipt = run.finish()
    assert f"{3 + len(slots)}, with {len(slots)} preemption" in receipt
    assert "less than on demand" in receipt


def test_a_blip_and_the_laptops_own_outage_restart_nothing(run, vast):
    run.launch(2, "--node-timeout", 8)
    run.machine(1).router.configure(online=False)
    listings = len(vast.calls("list"))
    wait_for(lambda: len(vast.calls("list")) >= listings + 2, "the provider to be asked")
    run.machine(1).router.configure(online=True)

    vast.laptop.firewall("table ip out { chain in { type filter hook input priority 0; drop; }; }")
    log = run.machine(0).host.path("/workspace/counter.log")
    saves = log.read_text().count("saved")
    wait_for(lambda: log.read_text().count("saved") > saves + 12, "longer than the node timeout")
    vast.laptop.firewall("")
    assert "attempt 2" not in run.finish()
    assert len(vast.instances) == 2


def test_a_silent_node_is_replaced(run, vast):
    run.launch(3, "--node-timeout", 4)
    run.wait_for_copy()
    old = run.machine(2)
    old.router.configure(online=False)
    run.wait_for_starts(6)
    assert "the lead has lost touch with it" in run.process.said() and old.destroyed
    run.finish()


def test_a_lone_node_is_won_back(run, vast):
    run.launch(1, "--max-price", 0.3)
    machine = run.machine(0)
    vast.preempt(machine.id, min_bid=0.25)
    assert run.wait_for_starts(2)[1] > 0
    assert 0.25 <= machine.bid <= 0.3 and len(vast.instances) == 1
    run.finish()


def test_too_dear_to_win_back_it_stays_stopped_until_the_job_has_passed_it(run, vast):
    run.launch(1, "--max-price", 0.3, "--node-timeout", 3)
    saved = run.wait_for_copy()
    machine = run.machine(0)
    vast.preempt(machine.id, min_bid=5)
    run.process.wait_to_say(r"stopped, at \$[\d.]+ a day: it may hold up to \w+ of work")
    assert run.wait_for_starts(2)[1] >= saved
    assert "sending this laptop's checkpoint" in run.process.said()
    vast.wait_until(lambda: machine.destroyed, 60)
    run.finish()


def test_logs_fetch_wait_and_stop_pass_over_a_replaced_node_that_is_kept(run, dtrain, vast):
    # With one save in each attempt, the job never passes what the lost node may hold.
    run.launch(1, "--max-price", 0.3, "--node-timeout", 3, script=["--saves", 1])
    run.wait_for_copy()
    lost = run.machine(0)
    vast.preempt(lost.id, min_bid=5)
    run.wait_for_starts(2)

    logs = dtrain("logs")
    assert len(re.findall("starts at", logs.stdout)) == 2
    assert f"node 0 ({lost.id}) is no longer part of the job" in logs.stderr
    dtrain("fetch", "ckpt/last", "early")
    assert list((dtrain.project / "early").rglob("last"))
    run.process.kill()  # so that the nodes alone say how it ended
    order(run.machine(0), "finish")
    assert "succeeded" in dtrain("wait").stdout
    assert "succeeded" in dtrain("stop").stdout
    assert not lost.destroyed


def test_the_laptops_copy_restores_a_job_that_lost_every_node(run, vast):
    run.launch(2)
    saved = run.wait_for_copy()
    for machine in vast.live():
        run.delete(machine)
    assert min(run.wait_for_starts(4)[2:]) >= saved
    run.finish()


def test_a_range_trains_on_while_short_and_grows_back(run, vast):
    run.launch("1:2", offers=2, script=["--save-on-term"])
    vast.preempt(run.machine(1).id, min_bid=50)
    run.process.wait_to_say("rank 0 of 1 starts")
    offer_machines(vast, 1)
    run.process.wait_to_say("rank 1 of 2 starts", 2)
    said = run.finish()
    assert "pausing the job: more nodes are joining" in said
    assert re.search(r"saved (\d+)\n(.*rank 1.*\n)*.*rank 0 of 2 starts at \1 ", said), (
        "work was lost"
    )


def test_a_spare_steps_in_without_waiting_for_the_provider(run, vast):
    run.launch(2, "--spare", 1, offers=3)
    wait_for(
        lambda: (
            len(vast.live()) == 3
            and all(one.host.path("/workspace/counter.py").exists() for one in vast.live())
        )
    )
    member = run.machine(run.dtrain.workers()[0]["node"])
    vast.preempt(member.id, min_bid=50)
    run.wait_for_starts(4)
    assert len(vast.instances) == 3
    run.finish()


def test_on_demand_after_ends_the_wait_for_spot(run, vast):
    run.launch(2, "--on-demand-after", 2, offers=2)
    vast.preempt(run.machine(1).id, min_bid=50)
    run.wait_for_starts(4)
    assert run.machine(1).bid is None and run.machine(0).bid
    run.finish()


def test_an_unhealthy_gpu_replaces_its_node(run, vast):
    run.launch(2)
    sick = run.machine(1)
    sick.container.set_gpus([{"remapped_rows.failure": "Yes"}])
    run.wait_for_starts(4)
    assert sick.destroyed and "GPU 0 is unhealthy" in run.process.said()
    assert "0 preemptions and 1 other loss" in run.finish()


def test_a_node_with_no_room_to_restore_is_replaced_and_is_no_preemption(run, vast):
    run.launch(2, "--max-restarts", 1)
    full = run.machine(1)
    full.host.run("mount -t tmpfs -o nr_inodes=1 full /workspace/ckpt")
    order(run.machine(0), "crash")
    assert min(run.wait_for_starts(4)[2:]) > 0
    said = run.finish()
    assert re.search(rf"destroying node 1 \({full.id}\): cannot restore .* No space left", said)
    assert "0 preemptions and 1 other loss" in said


def test_without_a_supervisor_an_outbid_lead_that_returns_resumes_the_job(run, dtrain, vast):
    run.launch(2, "--node-timeout", 3)
    saved = run.wait_for_copy()
    run.process.kill()
    lead = run.machine(0)
    vast.preempt(lead.id)
    vast.resume(lead.id)
    log = run.machine(1).host.path("/workspace/counter.log")
    wait_for(lambda: log.read_text().count("starts at") == 2)
    assert int(re.findall(r"starts at (\d+)", log.read_text())[1]) >= saved


@pytest.mark.sanitized
def test_another_laptop_takes_the_job_up_and_one_supervisor_rents(run, dtrain, vast):
    run.launch(2, "--secret", "HOME")
    other, second = run.supervise_elsewhere()
    second.wait_to_say("another supervisor has this job")
    second.wait_to_say("starts at", 2)
    vast.preempt(run.machine(1).id)
    run.wait_for_starts(4)
    assert len(vast.instances) == 3

    run.process.send_signal(signal.SIGTERM)
    run.process.finish(143)
    run.process = second
    starts = len(run.wait_for_starts(4))
    vast.preempt(run.machine(0).id)
    assert min(run.wait_for_starts(starts + 2)[starts:]) > 0
    run.finish()
    assert (other.project / "out/result.txt").exists()


def test_ctrl_c_while_renting_releases_the_machines(dtrain, vast):
    offer_machines(vast, 2, held=True)
    launch = dtrain.start("launch", "-n", 2, "--", "true")
    vast.wait_until(lambda: len(vast.live()) == 2)
    launch.send_signal(signal.SIGINT)
    launch.wait(60)
    assert launch.returncode and not vast.ledger.open()


def test_a_host_that_will_not_start_is_replaced(dtrain, vast):
    vast.add_offer(dph_base=0.1, fatal_message="OCI runtime create failed: could not start")
    offer_machines(vast, 1, dph_base=0.12)
    assert "hello" in dtrain("launch", "--", "echo", "hello").stdout
    assert len(vast.instances) == 2 and not vast.ledger.open()


@pytest.mark.parametrize("nodes", [1, 2])
def test_logs_and_wait_follow_the_job_onto_new_machines(run, dtrain, vast, nodes):
    run.launch(nodes)
    run.wait_for_copy()
    following, waiting = dtrain.start("logs", "-f"), dtrain.start("wait")
    following.wait_to_say("starts at", nodes)
    waiting.wait_to_say("waiting for job")
    run.delete(run.machine(0))
    following.wait_to_say("starts at", 2 * nodes)
    run.finish()
    said = following.finish()
    assert (said.count("starts at"), said.count("is done")) == (2 * nodes, nodes)
    assert "succeeded, attempt 2" in waiting.finish()


@pytest.mark.parametrize("is_replacement", [False, True])
def test_a_slow_reader_gets_the_whole_log_of_a_machine_that_was_destroyed_meanwhile(
    run, dtrain, vast, is_replacement
):
    count = 3_000_000  # more than the sockets hold
    offer_machines(vast, 2)
    script = f"echo 0; until [ -e finish ]; do sleep 0.05; done; seq {count}"
    run.process = dtrain.start("launch", "--quiet", "--spot", "--", "sh", "-c", script)
    run.process.wait_to_say("attempt 1: starting")
    with subprocess.Popen(
        dtrain.command(["logs", "-f", "--raw"]), env=dtrain.env, stdout=subprocess.PIPE
    ) as reader:
        assert reader.stdout.readline() == b"0\n"
        if is_replacement:
            run.delete(run.machine(0))
            assert reader.stdout.readline() == b"0\n"
        order(run.machine(0), "finish")
        run.process.finish()
        rest = reader.stdout.read().split()
    assert reader.returncode == 0
    assert list(map(int, rest)) == list(range(1, count + 1))


def test_a_job_that_was_finished_elsewhere_is_not_trained_again(run, dtrain, vast):
    run.launch(1)
    run.wait_for_copy()
    run.process.kill()
    _, run.process = run.supervise_elsewhere()
    run.process.wait_to_say("supervising job")
    run.finish()
    assert "finished or destroyed from elsewhere" in dtrain("supervise", code=1).stderr
    assert len(vast.instances) == 1


def test_a_job_that_ends_with_no_node_left_leaves_the_laptops_checkpoint(run, dtrain, vast):
    dtrain.write("out/ckpt.committed/last", "of an earlier run")
    run.launch(1, "--output", "out", "--max-hours", 15 / 3600, offers=1)
    saved = run.wait_for_copy()
    run.machine(0).offer.behaviour.gone = True
    run.delete(run.machine(0))
    assert "the last whole checkpoint is in" in run.process.finish(code=1)
    assert int((dtrain.project / "out/ckpt.committed/last").read_text().split()[0]) >= saved


def test_bad_replacements_do_not_end_a_job_that_has_enough_nodes(run, vast):
    run.launch("1:2", offers=2)
    offer_machines(vast, 8, fatal_message="OCI runtime create failed: could not start")
    vast.preempt(run.machine(1).id, min_bid=50)
    run.process.wait_to_say("destroying node 1 .*: OCI runtime create failed", 7)
    run.process.wait_to_say("saved", run.process.said().count("saved") + 2)
    run.finish()


def test_a_mended_job_keeps_its_setup_its_size_and_its_checkpoint(run, dtrain, vast):
    run.launch(1, "--spare", 1, "--setup", "touch installed")
    saved = run.wait_for_copy()
    dtrain("deploy", "--replace", *dtrain.counter("--saves", 0, settle=None))
    run.process.wait_to_say("supervising job")
    run.wait_for_starts(2)
    for machine in vast.live():
        run.delete(machine)
    assert run.wait_for_starts(3)[2] >= saved
    assert any(machine.host.path("/workspace/installed").exists() for machine in vast.live())
    assert "of 2" not in run.finish()
