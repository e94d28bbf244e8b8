"""launch --supervisor: a machine that stays on sees the job through."""

import json
import os
import re
import secrets
import signal
import subprocess
from pathlib import Path

import pytest

from support import DTRAIN, TINY_MODEL, final_weights, processes_with, results_in, wait_for
from support.rigs.aws import Rig
from support.spot import copy_example, offer_machines, order, undisturbed_weights

TRAINING = [*TINY_MODEL, "--steps", 300, "--save-every", 10, "--log-every", 5]
OWN_TABLE = "# backups\n0 3 * * * true\n"


def shut_laptop(dtrain):
    for process in dtrain.background:
        process.kill()
        process.wait()
    for log in dtrain.home.glob("clusters/*/run/supervisor.log"):
        wait_for(lambda log=log: subprocess.run(["fuser", "-ks", log]).returncode, "the follower")


def work_folder(box):
    (folder,) = box.path("/home/user/.dtrain/supervisors").glob("*/work")
    return folder


def said_at(box):
    return (work_folder(box) / "supervisor.log").read_text()


def files_with(folder, text):
    found = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True)
    return found.stdout.split()


def boot_with_cron(box):
    """Its /run does not outlast a reboot, and cron keeps there that it has run @reboot."""
    box.stop()
    for name in ("crond.reboot", "crond.pid"):
        box.path(f"/run/{name}").unlink(missing_ok=True)
    box.start("cron -f")
    wait_for(lambda: box.path("/run/crond.pid").exists(), "cron")


def give_cron(box):
    group = os.stat("/usr/bin/crontab").st_gid
    box.append("/etc/group", f"crontab:x:{group}:\n")
    box.write(
        "/etc/pam.d/cron",
        "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
    )
    box.write("/var/spool/cron/crontabs/user", OWN_TABLE, 0o600, "user")
    os.chown(box.path("/var/spool/cron/crontabs"), 0, group)
    box.path("/var/spool/cron/crontabs").chmod(0o1730)
    box.path("/var/run").symlink_to("/run")
    boot_with_cron(box)


def crontab_of(box):
    return box.run("crontab -u user -l").stdout


@pytest.mark.torch
def test_the_lead_is_lost_with_the_laptop_shut_and_the_weights_are_the_same(dtrain, vast, box, run):
    copy_example(dtrain)
    weights = undisturbed_weights(dtrain, 2, TRAINING)
    offer_machines(vast, 3)
    flags = ["-n", 2, "--spot", "--supervisor", box.login, "--output", "../out"]
    job = ["--checkpoint-dir", "ckpt", "--settle", "300ms", "--script", "paced.py"]
    launch = dtrain.start("launch", *flags, *job, "--", *TRAINING)
    launch.wait_to_say("committed checkpoint", 1, patience=180)
    assert "your vast key" in launch.said() and "step 1/300" in launch.out.read_text()
    lead = run.machine(next(one["node"] for one in dtrain.workers() if one["rank"] == 0))
    shut_laptop(dtrain)

    vast.preempt(lead.id, min_bid=50)
    wait_for(lambda: said_at(box).count("resumed from step") == 2, "a new lead", patience=180)
    for machine in vast.live():
        assert not files_with(machine.host.path("/root"), vast.api_key)
        order(machine, "hurry")
    wait_for(lambda: not vast.ledger.open(), "the end of the bill", patience=180)
    wait_for(lambda: not files_with(box.path("/home/user"), vast.api_key), "the keys to go")
    assert not (dtrain.folder / "out").exists()

    assert "has succeeded, and its results are in" in dtrain("runs").stderr
    assert final_weights((dtrain.folder / "out/all-ranks.log").read_text(), ranks=2) == weights
    assert (
        results_in(dtrain.folder / "out/ckpt")
        and (dtrain.folder / "out/dtrain-run/run.json").exists()
    )
    assert dtrain.json("cost")["preemptions"] == 1 and "step 1/300" in dtrain("logs").stdout
    assert not box.path("/home/user/.dtrain").exists()
    dtrain("wait")


@pytest.mark.static
def test_it_needs_nothing_installed_and_outlives_a_reboot(dtrain, vast, box, run):
    give_cron(box)

    def hide_what_dtrain_needs():
        needed = re.findall(
            r"=> (\S+(?:curl|archive|yaml|cjson|protobuf|sodium)\S*)",
            subprocess.check_output(["ldd", DTRAIN], text=True),
        )
        for path in [*needed, "/usr/bin/ssh"]:
            assert box.run(f"mount --bind /dev/null {Path(path).resolve()}").returncode == 0

    hide_what_dtrain_needs()
    dtrain.write("corpus/a.txt", "words")
    check = ["--data", "corpus", "--setup", "grep words corpus/a.txt"]
    run.launch(1, "--supervisor", box.login, "--output", "out", *check, offers=2)
    assert "cron starts it again" in run.process.said() and "@reboot" in crontab_of(box)
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a copy")
    shut_laptop(dtrain)

    box.stop()
    run.delete(vast.live()[0])
    boot_with_cron(box)
    hide_what_dtrain_needs()
    wait_for(lambda: len(re.findall("starts at", said_at(box))) == 2, "a replacement")
    assert int(re.findall(r"starts at (\d+)", said_at(box))[1]) > 0
    order(vast.live()[0], "finish")
    wait_for(lambda: crontab_of(box) == OWN_TABLE, "the crontab as it was")
    assert not (work_folder(box) / "keys").exists() and not vast.ledger.open()

    dtrain("wait")
    assert "result.txt" in results_in(dtrain.project / "out")


def test_a_launch_that_stays_open_ends_as_any_does(dtrain, vast, box):
    offer_machines(vast, 1)
    dtrain.write("job.sh", "mkdir .cache; echo $TOKEN >.cache/kept; echo trained; exit 7")
    dtrain.env["TOKEN"] = secrets.token_hex(8)
    flags = ["--supervisor", box.login, "--max-restarts", 0, "--secret", "TOKEN", "--json"]
    done = dtrain("launch", *flags, "--results", ".cache/kept", "--script", "job.sh", code=7)
    receipt = json.loads(done.stdout)
    assert receipt["state"] == "failed" and "trained" in done.stderr and "1 secret" in done.stderr
    assert Path(receipt["folder"], ".cache/kept").read_text() == dtrain.env["TOKEN"] + "\n"
    assert not vast.ledger.open() and not box.path("/home/user/.dtrain").exists()
    assert box.run("pgrep dtrain").stdout == ""


def test_stop_and_resume_work_as_ever(dtrain, vast, box):
    offer_machines(vast, 2)
    dtrain("launch", "-d", "--supervisor", box.login, "--name", "night", *dtrain.counter())
    dtrain.wait_for_log("saved 40")
    dtrain("stop")
    assert not vast.ledger.open() and not box.path("/home/user/.dtrain").exists()
    resumed = dtrain.start("resume", "night")
    assert int(resumed.wait_to_say(r"starts at (\d+)")[0]) >= 40
    assert "has taken the job over" in resumed.said()
    assert "destroyed 1 node" in dtrain("destroy", "--yes").stdout
    resumed.finish(code=1)
    assert not vast.ledger.open() and not box.path("/home/user/.dtrain").exists()


def test_destroy_ends_a_job_whose_machines_are_still_booting(dtrain, vast, box):
    offer_machines(vast, 3, held=True)
    dtrain("launch", "-d", "--supervisor", box.login, *dtrain.counter())
    dtrain("destroy", "--discard")
    assert len(vast.instances) == 1 and not vast.ledger.open()
    assert not box.path("/home/user/.dtrain").exists()


def test_a_job_is_taken_back_from_a_supervisor_that_has_gone(dtrain, vast, box, run):
    run.launch(1, "--supervisor", box.login, offers=1)
    box.stop()
    run.process.wait_to_say("supervise --take-back")
    run.process.send_signal(signal.SIGTERM)
    run.process.finish(code=143)
    run.process = dtrain.start("supervise", "--take-back", "--output", "out")
    run.process.wait_to_say("supervising job")
    assert "may still have your keys" in run.finish()
    assert "result.txt" in results_in(dtrain.project / "out")


def test_a_marketplaces_host_gets_no_key(dtrain, vast, box):
    (rented,) = dtrain.rent_vast(vast, 1)
    offer_machines(vast, 1)
    job = ["--cluster", "job", *dtrain.counter()]
    box.write("/etc/environment", "RUNPOD_POD_ID=abc\n")
    for name in ("vast", "runpod", f"root@{rented.address}:{rented.public_port(22)}", box.login):
        assert "could read your keys" in dtrain("launch", "--supervisor", name, *job, code=2).stderr
    assert len(vast.instances) == 1 and not files_with(rented.host.path("/root"), vast.api_key)
    assert not box.path("/home/user/.dtrain").exists()


def test_nothing_is_rented_for_a_supervisor_that_could_not_do_its_work(dtrain, vast, box):
    offer_machines(vast, 1)
    job = ["--supervisor", box.login, *dtrain.counter()]
    assert "local nodes" in dtrain("launch", "--provider", "local", *job, code=2).stderr
    assert "your vast key" in dtrain("launch", "--dry-run", *job).stderr
    box.network.run(f"ip route add unreachable {vast.network.api_address}")
    assert "trying dtrain there" in dtrain("launch", *job, code=1).stderr
    assert not vast.instances and not box.path("/home/user/.dtrain").exists()
    assert not processes_with(f"{dtrain.home}")


def test_a_rented_supervisor_counts_in_the_budget_and_ends_with_the_job(dtrain, seaweed):
    with Rig(dtrain, seaweed) as rig:
        aws = rig.aws
        dtrain("aws", "setup", "--bucket", f"dtrain-{secrets.token_hex(4)}")
        flags = ["--provider", "aws", "g4dn.xlarge", "--supervisor", "aws", "--budget", 5]
        launch = dtrain.start(
            "launch", *flags, "--idle-timeout", 20, "-o", "out", *dtrain.counter()
        )
        launch.wait_to_say("committed checkpoint", patience=120)
        stand_in, node = aws.instances
        assert stand_in.fields["InstanceType"] == "t3.nano"
        assert "IamInstanceProfile.Name" not in stand_in.fields
        assert not files_with(node.home(""), aws.env["AWS_SECRET_ACCESS_KEY"])
        shut_laptop(dtrain)

        node.home("workspace/finish").touch()
        wait_for(lambda: stand_in.state == "off", "the supervisor to stop itself", patience=120)
        assert node.state == "terminated"
        assert not files_with(stand_in.home(""), aws.env["AWS_SECRET_ACCESS_KEY"])

        dtrain("status")
        assert "result.txt" in results_in(dtrain.project / "out") and not aws.alive()
        run = json.loads((dtrain.project / "out/dtrain-run/run.json").read_text())
        (bill,) = (machine for machine in run["machines"] if machine["id"] == "supervisor")
        assert 0 < bill["dollars"] < dtrain.json("cost")["dollars"]["total"]
