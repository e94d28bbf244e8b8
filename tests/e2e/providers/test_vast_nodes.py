"""The vast provider against the double's real instances, each behind its own NAT."""

import base64
import json
import re
import shutil
import subprocess
import time

import pytest

from real import vast_cli
from support import (
    EXAMPLE,
    TINY_MODEL,
    final_weights,
    wait_for,
)


def results_of_destroy(dtrain):
    return dtrain.project / dtrain.json("destroy")["folders"][0]


@pytest.mark.torch
def test_the_example_trains_on_one_rented_node(dtrain, vast):
    offer = vast.add_offer()
    dtrain("rent", offer.id)
    dtrain("deploy", "--script", EXAMPLE / "train.py", "--", *TINY_MODEL, "--steps", 60)
    log = dtrain.finished_logs()
    losses = [float(loss) for loss in re.findall(r"loss=(\S+)", log)]
    assert losses[-1] < losses[0] - 1
    assert (
        final_weights(log, ranks=1) in vast.live()[0].host.path("/workspace/train.log").read_text()
    )
    assert (results_of_destroy(dtrain) / "ckpt/latest.pt").exists()
    assert vast.ledger.open() == []


def test_barrier_and_logs_cross_nat_and_need_no_local_state(dtrain, vast):
    for gpus in (1, 2):
        vast.add_offer(num_gpus=gpus, dph_base=0.1 * gpus)
    nodes = dtrain.json("rent", "-n", 2, "--wait")["nodes"]
    assert [(len(node["gpus"]), node["agent"]["route"]) for node in nodes] == [
        (1, "direct"),
        (2, "direct"),
    ]
    script = (
        "echo $RANK/$WORLD_SIZE in $CONTAINER_ID$CONTAINER_API_KEY | tee result-$RANK; sleep 1000"
    )
    dtrain.deploy_shell(script)
    first, second = (instance.id for instance in vast.live())

    def forgetting(*arguments):
        shutil.rmtree(dtrain.home)
        return dtrain(*arguments).stdout

    dtrain.wait_for_log("/3", times=3)
    assert json.loads(forgetting("status", "--json"))["job"]["state"] == "running"
    assert forgetting("ps").count("running") == 4
    assert sorted(forgetting("logs", "--raw").splitlines()) == [
        f"0/3 in {first}",
        f"1/3 in {second}",
        f"2/3 in {second}",
    ]
    assert forgetting("destroy") == "destroyed 2 nodes\n"
    assert len(list(dtrain.project.glob("dtrain-results/*/result-*"))) == 3
    assert vast.ledger.open() == []


def test_the_account_key_reaches_no_node_argv_or_output(dtrain, vast):
    vast.add_offer()
    dtrain.write(".env", f"VAST_API_KEY={vast.api_key}\nOTHER=passed-on\n")
    dtrain.write("notes.txt", f"my key: {vast.api_key}")
    dtrain.write(".dtrainignore", "!notes.txt")  # which sends any other credential
    runs = [dtrain("rent", "--wait"), dtrain.deploy_shell("true", "--env-file", ".env", code=1)]
    assert "notes.txt holds your account's key" in runs[-1].stderr
    dtrain.write(".dtrainignore", "notes.txt")
    runs.append(dtrain.deploy_shell("env > seen; sleep 1000", "--env-file", ".env"))
    assert "VAST_API_KEY is not sent" in runs[-1].stderr
    follower = dtrain.start("run", "echo up; sleep 1000")
    wait_for(follower.out.read_text)
    command_lines = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
    runs += [dtrain(*words) for words in (["run", "env"], ["status"], ["doctor"], ["destroy"])]

    (instance,) = vast.instances.values()
    assert "OTHER=passed-on" in instance.host.path("/workspace/seen").read_text()
    saved = instance.host.path("/root/.dtrain/nodes/vast/instance.v1").read_text()
    assert f"CONTAINER_API_KEY={instance.api_key}" in saved
    assert f"CONTAINER_ID={instance.id}" in saved
    assert f"VAST_TCP_PORT_7071={instance.public_port(7071)}" in saved
    sent = json.dumps([(call.target, call.body) for call in vast.requests])
    assert vast.api_key not in command_lines + sent + "".join(r.stdout + r.stderr for r in runs)
    search = ["grep", "-rlF", "-f", "-", instance.host.root, dtrain.home]
    assert subprocess.run(search, input=vast.api_key, text=True).returncode == 1


def test_the_python_of_vasts_own_images_is_found_without_their_entrypoint(dtrain, vast):
    programs = {
        "/venv/main/bin/python": '#!/bin/sh\necho "the one with torch, in $CONDA_PREFIX"\n',
        "/venv/main/bin/activate": "[[ ${BASH_SOURCE[0]} ]] && export CONDA_PREFIX=/venv/main\n",
    }
    vast.add_offer(image_programs=programs)
    dtrain("rent", "--image", "vastai/pytorch")
    dtrain.deploy_python("")
    assert dtrain.finished_logs("--raw") == "the one with torch, in /venv/main\n"


def test_a_host_that_lists_the_account_with_its_instances_key_finds_no_secret(dtrain, vast):
    vast.add_offer()
    vast.add_offer()
    dtrain.env["HF_TOKEN"] = "hush-token"
    dtrain.write(".env", "FROM_FILE=hush-file\n")
    flags = ["--secret", "HF_TOKEN", "--env", "A=hush-env", "--env-file", ".env"]
    flags += ["--setup", ": hush-setup", "--budget", 5]
    launch = dtrain.start(
        "launch", "-n", 2, *flags, "--", "sh", "-c", "echo up$RANK; sleep 1000 # hush"
    )
    launch.wait_to_say("up1")
    own, other = vast.live()
    rows = vast.call("GET", "/api/v1/instances/", key=own.api_key).body["instances"]
    assert [row["id"] for row in rows] == [own.id, other.id]
    for row in rows:
        variables = dict(row["extra_env"])
        want = "".join(variables.pop(name) for name in [*variables] if "_WANT1_" in name)
        seen = json.dumps(row) + base64.urlsafe_b64decode(want + "==").decode()
        private_key = (dtrain.folder / ".ssh/id_ed25519").read_text().splitlines()[4]
        for secret in ("hush", vast.api_key, own.api_key, other.api_key, private_key):
            assert secret not in seen
        assert variables.keys() == {
            *("-p 7070:7070", "-p 7071:7071", "PIP_BREAK_SYSTEM_PACKAGES", "DTRAIN_RENTAL_END")
        }
    launch.kill()


def test_a_supervised_job_saves_and_moves_before_its_rental_ends(dtrain, vast):
    vast.add_offer(dph_base=0.30, end_date=time.time() + 1200)
    vast.add_offer(dph_base=0.31)
    dtrain("rent")
    (ending,) = vast.live()
    script = """[ -e work ] && exec cat work
        trap 'echo saved at the end >work; exit 143' TERM
        echo training; while sleep 0.1; do :; done"""
    deployed = dtrain.deploy_shell(script, "--checkpoint-dir", ".")
    assert "its rental ends in" in deployed.stderr
    dtrain.wait_for_log("training")
    said = dtrain.start("supervise", "--output", "out").finish()
    assert "its rental is about to end" in said
    assert (dtrain.project / "out/work").read_text() == "saved at the end\n"
    successor = [*vast.instances.values()][1]
    assert successor.host.path("/workspace/work").read_text() == "saved at the end\n"
    assert ending.intended_status == "stopped"


def test_fetch_does_not_say_that_the_disk_of_an_ended_rental_is_kept(dtrain, vast):
    (instance,) = dtrain.rent_vast(vast, 1)
    dtrain.deploy_shell("touch result")
    vast.expire(instance.id)
    said = dtrain("fetch", code=1).stderr
    assert "its disk will be deleted" in said and "again later" not in said


def test_a_restarted_container_starts_its_agent_and_the_job_goes_on(dtrain, vast):
    vast.add_offer()
    dtrain("rent", "--spot")
    dtrain.deploy_shell("echo attempt $DTRAIN_ATTEMPT; [ $DTRAIN_ATTEMPT = 2 ] || sleep 1000")
    dtrain.wait_for_log("attempt 1")
    (instance,) = vast.live()
    vast.preempt(instance.id)
    assert dtrain.json("status")["nodes"][0]["state"] == "stopped"
    vast.resume(instance.id)
    wait_for(lambda: "attempt 2" in instance.host.path("/workspace/job.log").read_text())
    vast.rewrite_authorized_keys(instance.id)
    shutil.rmtree(dtrain.home)
    assert dtrain.finished_logs("--raw") == "attempt 1\nattempt 2\n"
    assert results_of_destroy(dtrain).is_dir()


def test_an_unreachable_node_that_has_run_a_job_is_stopped_unless_discarded(dtrain, vast):
    vast.add_offer()
    dtrain("rent")
    dtrain.deploy_shell("touch result")
    (instance,) = vast.live()
    instance.host.run("pkill -KILL sshd; pkill -KILL dtrain-agent")
    assert "stopped but not destroyed (its disk STILL BILLS)" in dtrain("destroy", code=1).stderr
    (charge,) = vast.ledger.open()
    assert charge.gpu == 0 and charge.disk > 0
    dtrain("destroy", "--discard")
    assert vast.ledger.open() == []


def test_a_slow_pull_is_waited_for_and_a_bad_host_is_replaced(dtrain, vast):
    slow = vast.add_offer(dph_base=0.30, held=True)
    bad = vast.add_offer(dph_base=0.31, held=True, fatal_message="no space left on device")
    spare = vast.add_offer(dph_base=0.32)
    dtrain("rent", "-n", 2)
    assert [node["state"] for node in dtrain.json("status")["nodes"]] == ["booting"] * 2
    by_offer = {instance.offer: instance for instance in vast.live()}
    shutil.rmtree(dtrain.home)

    deploy = dtrain.start("deploy", "--", "true")
    wait_for(lambda: deploy.err.read_text().count("Downloading") >= 2)
    vast.release(by_offer[bad].id)
    wait_for(lambda: by_offer[bad].destroyed and len(vast.live()) == 2)
    vast.release(by_offer[slow].id)
    assert deploy.wait() == 0, deploy.err.read_text()
    assert "no space left on device" in deploy.err.read_text()
    assert {instance.offer for instance in vast.live()} == {slow, spare}
    assert [node["index"] for node in dtrain.json("status")["nodes"]] == [0, 1]
    dtrain("wait")


def test_an_interrupted_rent_keeps_a_machine_that_is_already_in_use(dtrain, vast):
    first = vast.add_offer(dph_base=0.30)
    vast.add_offer(dph_base=0.31, held=True)
    rent = dtrain.start("rent", "-n", 2, "--wait")
    wait_for(lambda: "waiting for node 1" in rent.err.read_text())
    dtrain.deploy_shell("touch result", "--node", 0)
    rent.terminate()
    assert rent.wait() == 1 and "in use already, so it is kept" in rent.err.read_text()
    assert [instance.offer for instance in vast.live()] == [first]


def test_dead_direct_ports_fall_back_to_the_proxy(dtrain, vast):
    vast.add_offer(dead_direct=True)
    (node,) = dtrain.json("rent", "--wait")["nodes"]
    assert node["agent"]["route"] == "tunnel"
    assert f"-p {vast.live()[0].proxy_port} " in node["ssh"]
    dtrain.deploy_shell("echo through the proxy")
    assert dtrain.finished_logs("--raw") == "through the proxy\n"
    assert dtrain("ssh", "--", "pwd").stdout.endswith("/workspace\n")


def test_a_host_on_which_nothing_answers_is_replaced(dtrain, vast):
    vast.add_offer(dph_base=0.30, dead_direct=True, dead_proxy=True)
    good = vast.add_offer(dph_base=0.31)
    dtrain("rent")
    assert "none of its ports answers" in dtrain.deploy_shell("true", "--node-timeout", 3).stderr
    assert [instance.offer for instance in vast.live()] == [good]


def test_our_requests_match_the_official_clis(dtrain, vast):
    if reason := vast_cli.unavailable():
        pytest.skip(reason)
    offer = vast.add_offer(held=True)
    query = "gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090] dph<0.5 driver_version>=535.86.05"
    dtrain("rent", "--spot", "--bid", 0.2, query)
    dtrain("destroy")
    ours = {call.endpoint: call for call in vast.requests}
    create = ours["create"].body

    cli = vast_cli.OfficialCli(vast, dtrain.folder / "official")
    cli.run("search", "offers", query, "--type", "bid", "--storage", "100", "-o", "dph_total")
    env = " ".join(key if key[0] == "-" else f"-e {key}={v}" for key, v in create["env"].items())
    cli.run(
        *("create", "instance", str(offer.id), "--image", create["image"], "--disk", "100"),
        *("--bid_price", "0.2", "--label", create["label"], "--ssh", "--direct", "--env", env),
        *("--onstart-cmd", create["onstart"], "--cancel-unavail"),
    )
    instance = str(vast.live()[0].id)
    cli.run("attach", "ssh", instance, ours["attach_key"].body["ssh_key"])
    cli.run("show", "instances", "--raw")
    cli.run("destroy", "instance", instance, "-y")
    theirs = {call.endpoint: call for call in vast.requests}

    def shape(call):
        return (
            call.method,
            re.sub(r"\d{4,}", "ID", call.path),
            call.query,
            call.headers["authorization"],
        )

    for endpoint in ("search", "create", "attach_key", "list", "destroy"):
        assert ours[endpoint] is not theirs[endpoint]
        assert shape(ours[endpoint]) == shape(theirs[endpoint])
    for endpoint in ("attach_key", "destroy"):
        assert ours[endpoint].body == theirs[endpoint].body
    their_create = theirs["create"].body
    assert {key: their_create[key] for key in create} == create
    assert not any(value for key, value in their_create.items() if key not in create)
    their_search = {**theirs["search"].body, "dph_total": {"lt": 0.5}}  # they send it as text
    assert theirs["search"].body["dph_total"] == {"lt": "0.5"}
    assert {key: ours["search"].body[key] for key in their_search} == their_search
