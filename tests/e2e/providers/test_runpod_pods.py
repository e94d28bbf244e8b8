"""Jobs on pods that run their start command, and lose their container's disk at every stop."""

import re
import signal
from pathlib import Path

import pytest

from real.ssh_host import make_key
from soak import processes
from support import TALKER, results_in, wait_for
from support.spot import Run, order

STATE = "/workspace/.dtrain/home/nodes/runpod"
# It installs on the container's disk, and counts its runs on the volume.
SETUP = "mkdir -p /opt/tool && touch /opt/tool/installed && echo ran >>/workspace/.dtrain/setups"


def rent(dtrain, runpod, *flags, **stock):
    runpod.add_stock(**stock)
    dtrain("rent", "--wait", *flags)
    return runpod.live()[0]


def setups(pod):
    return len(pod.host.path("/workspace/.dtrain/setups").read_text().split())


def gpus_bill(runpod):
    return any(charge.gpu for charge in runpod.ledger.open())


def launch_counter(dtrain, *flags):
    launch = dtrain.start("launch", *flags, *dtrain.counter())
    launch.wait_to_say("committed checkpoint")
    return launch


def finish(launch, runpod):
    for pod in runpod.live():
        order(pod, "finish")
    said = launch.finish()
    assert not runpod.ledger.open() and not runpod.templates
    return said


def test_a_rented_pod_serves_each_command_and_no_key_is_where_it_could_leak(dtrain, runpod):
    pod = rent(dtrain, runpod, "--gpus", 2)
    assert dtrain("ssh", "--", "pwd; nvidia-smi -L | wc -l").stdout.split() == ["/workspace", "2"]
    assert "all answering" in dtrain("doctor").stdout
    dtrain.env["COPY"] = runpod.api_key
    script = "env >worker.env; touch started; until [ -e finish ]; do sleep 0.1; done"
    assert "is not sent" in dtrain.deploy_shell(script, "--secret", "COPY").stderr
    wait_for(pod.host.path("/workspace/started").exists)

    # The host's init, and the loop that would restart the container, are RunPod's own.
    for pid in processes.descendants(pod.host.pid):
        try:
            words, variables = (
                Path(f"/proc/{pid}/{x}").read_bytes() for x in ("cmdline", "environ")
            )
        except OSError:
            continue
        assert pod.api_key.encode() not in words
        is_runpods = b"the start command has ended" in words or words == b"cat\0"
        assert is_runpods or pod.api_key.encode() not in variables, words
    files = {path: path.read_bytes() for path in pod.host.root.rglob("*") if is_plain_file(path)}
    assert [path for path, data in files.items() if runpod.api_key.encode() in data] == []
    holders = [path for path, data in files.items() if pod.api_key.encode() in data]
    assert holders == [pod.host.path("/root/.dtrain-pod/key")]
    assert holders[0].stat().st_mode & 0o777 == 0o600

    order(pod, "finish")
    dtrain("wait")
    dtrain("destroy", "--output", "out")
    fetched = {path.name: path for path in (dtrain.project / "out").rglob("*")}
    assert f"RUNPOD_POD_ID={pod.id}" in fetched["worker.env"].read_text()
    assert not {"host-key", "identity", "dtrain-agent"} & fetched.keys()
    assert pod.boots == 1 and not runpod.calls("edit")
    assert not runpod.ledger.open() and not runpod.templates


def is_plain_file(path):
    return not path.is_symlink() and path.is_file()


def log_of(pod):
    return pod.host.path("/workspace/counter.log").read_text()


def lead_and_member(runpod):
    wait_for(lambda: all("starts at" in log_of(pod) for pod in runpod.live()), "both workers")
    return sorted(runpod.live(), key=lambda pod: "rank 0 of 2" not in log_of(pod))


def test_a_reset_lead_sets_up_again_and_its_job_goes_on_through_its_new_ports(dtrain, runpod):
    runpod.add_stock()
    launch = launch_counter(dtrain, "-n", 2, "--setup", SETUP)
    lead, member = lead_and_member(runpod)
    old_port = lead.public_port(7071)
    runpod.reset(lead)
    starts = launch.wait_to_say(r"rank 0 of 2 starts at (\d+)", 2)
    assert int(starts[1]) > 0
    assert lead.host.path("/opt/tool/installed").exists()
    assert (setups(lead), setups(member)) == (2, 1)
    assert lead.public_port(7071) != old_port and len(runpod.pods) == 2
    launch.wait_to_say("the restart has erased")
    finish(launch, runpod)


def test_a_job_that_has_found_its_reset_member_again_is_not_restarted(dtrain, runpod):
    """The member dials the lead, so the job trains on before the laptop learns of the new ports."""
    runpod.add_stock()
    launch = dtrain.start("launch", "-n", 2, *dtrain.counter("--saves", 1, "--narrate"))
    launch.wait_to_say("committed checkpoint")
    lead, member = lead_and_member(runpod)
    launch.send_signal(signal.SIGSTOP)
    runpod.reset(member)
    wait_for(lambda: "saved 40" in log_of(lead), "the last save of the second attempt")
    launch.send_signal(signal.SIGCONT)

    # The member's lines can only come through its new ports. A hundred steps take five seconds.
    launch.wait_to_say(r"\[rank 1\] attempt 2 counts")
    step = int(re.findall(r"counts (\d+)", log_of(lead))[-1]) + 100
    launch.wait_to_say(rf"\[rank 1\] attempt \d counts {step} ")
    assert "attempt 3" not in finish(launch, runpod)


def test_saves_outside_the_workspace_come_back_after_a_reset(dtrain, runpod):
    runpod.add_stock()
    dtrain.counter()
    command = "DTRAIN_CHECKPOINT_DIR=/root/saves exec python3 counter.py --saves 2"
    launch = dtrain.start(
        "launch", "--settle", "300ms", "--output", "out", "--", "sh", "-c", command
    )
    launch.wait_to_say("committed checkpoint")
    runpod.reset(runpod.live()[0])
    assert int(launch.wait_to_say(r"starts at (\d+)", 2)[1]) > 0
    finish(launch, runpod)
    names = {Path(name).name for name in results_in(dtrain.project / "out")}
    assert {name for name in names if not name.endswith(".log")} == {"last", "result.txt"}


def test_setup_is_repeated_only_on_a_new_disk(dtrain, runpod):
    pod = rent(dtrain, runpod)

    def run_job():
        dtrain.deploy_shell("test -e /opt/tool/installed", "--setup", SETUP)
        dtrain("wait")
        return setups(pod)

    assert run_job() == 1
    pod.host.run("pkill -x dtrain-agent")
    assert run_job() == 1
    runpod.reset(pod)
    wait_for(lambda: dtrain("ssh", "--", "true", code=None).returncode == 0)
    assert run_job() == 2


def test_another_laptop_starts_a_stopped_pod_for_its_files(dtrain, runpod):
    other = dtrain.sibling("other").like(dtrain)
    other.env["HOME"] = str(other.folder)
    (other.folder / ".ssh").mkdir()
    runpod.account_keys.append(make_key(other.folder / ".ssh/id_ed25519").strip())
    pod = rent(dtrain, runpod)
    dtrain("deploy", *dtrain.counter("--steps", 40))
    dtrain("wait")
    runpod.stop(pod)
    other("fetch", "--output", "first")
    assert next((other.project / "first").rglob("result.txt")).read_text() == "40\n"
    assert pod.status == "EXITED"
    other("destroy", "--output", "second")
    assert next((other.project / "second").rglob("ckpt/last")).read_text().startswith("40\n")
    assert pod.boots == 3 and not runpod.ledger.open()


@pytest.mark.parametrize("works_at", ["rest", "graphql"])
def test_a_pod_that_is_left_alone_stops_itself_and_is_not_trained_again(dtrain, runpod, works_at):
    runpod.settings.pod_key_works_at = {works_at}
    runpod.add_stock()
    launch = launch_counter(dtrain, "--idle-timeout", 3, "--output", "out")
    launch.kill()
    launch.wait()
    [pod] = runpod.live()
    order(pod, "finish")
    runpod.wait_until(lambda: not gpus_bill(runpod))
    log = pod.host.path(f"{STATE}/release.log").read_text()
    assert ("GraphQL is asked" in log) == (works_at == "graphql")
    assert (":over:" in pod.name) == (works_at == "rest")
    steps = pod.host.path("/workspace/result.txt").read_text()
    dtrain("supervise")
    assert next((dtrain.project / "out").rglob("result.txt")).read_text() == steps
    assert len(runpod.pods) == 1 and not runpod.ledger.open()


def test_a_pod_that_nobody_calls_deletes_itself_even_without_curl(dtrain, runpod):
    runpod.settings.pod_key_works_at = {"graphql"}
    runpod.add_stock(held=True, image_lacks=("/usr/bin/curl",), apt_fails=True)
    launch = dtrain.start("launch", "--idle-timeout", 3, "--", "true")
    [pod] = runpod.wait_until(runpod.live)
    launch.kill()
    launch.wait()
    runpod.release(pod)
    runpod.wait_until(lambda: pod.destroyed)
    assert [request.key for request in runpod.calls("graphql")] == [pod.api_key]
    assert "the start command has ended" not in pod.host.log()


@pytest.mark.parametrize("stopper", ["pod", "laptop"])
def test_results_outside_the_workspace_outlast_a_stop(dtrain, runpod, stopper):
    pod = rent(dtrain, runpod)
    dtrain.deploy_shell("mkdir /output && echo weights >/output/model && echo done >summary")
    dtrain("wait")
    if stopper == "pod":
        pod.host.run(f"sh {STATE}/release stop")
        runpod.wait_until(lambda: not gpus_bill(runpod))
    else:
        dtrain.write("blocked", "a file where the results should go")
        assert "stopped but not" in dtrain("destroy", "--output", "blocked/out", code=1).stderr
    assert pod.status == "EXITED" and not pod.host.path("/output").exists()
    dtrain("fetch", "--output", "part", "summary")
    dtrain("destroy", "--output", "out")
    [model] = (dtrain.project / "out").glob("before-stop-*/outside-workspace/output/model")
    assert model.read_text() == "weights\n" and pod.destroyed


def test_a_pod_does_not_stop_itself_while_that_would_erase_results(dtrain, runpod):
    pod = rent(dtrain, runpod)
    dtrain.deploy_shell("echo weights >/root/model")
    dtrain("wait")
    pod.host.run(f"mkdir {STATE}/earlier && mount -t tmpfs -o size=4k none {STATE}/earlier")
    pod.host.run(f"cat /dev/zero >{STATE}/earlier/filler")
    release = pod.host.run(f"sh {STATE}/release stop")
    assert "STILL BILLS" in release.stdout and "No space left" in release.stderr
    assert pod.status == "RUNNING"


def test_a_release_that_is_refused_twice_says_so(dtrain, runpod):
    runpod.settings.pod_key_works_at = set()
    pod = rent(dtrain, runpod)
    release = pod.host.run(f"sh {STATE}/release stop")
    assert release.returncode == 1 and "STILL BILLS" in release.stdout
    assert "Unauthorized" in release.stderr and pod.api_key not in release.stdout + release.stderr


def test_an_image_that_cannot_be_pulled_is_named_and_rented_once(dtrain, runpod):
    runpod.add_stock()
    runpod.settings.missing_images.add("me/private:1")
    said = dtrain("launch", "--image", "me/private:1", "--", "true", code=1).stderr
    assert "cannot be pulled" in said and "pull access denied" in said
    assert len(runpod.pods) == 1 and not runpod.ledger.open()


def test_a_pod_that_its_host_cannot_start_is_replaced(dtrain, runpod):
    stock = runpod.add_stock(start_error="error starting container: OCI runtime create failed")
    runpod.faults.add(lambda _: setattr(stock, "start_error", None), endpoint="destroy")
    assert "OCI runtime" in dtrain("rent", "--wait").stderr
    assert [pod.destroyed for pod in runpod.pods.values()] == [True, False]


def test_a_pod_that_never_starts_is_given_back_at_the_timeout(dtrain, runpod):
    runpod.add_stock(held=True)
    assert "not there after" in dtrain("rent", "--wait", "--boot-timeout", 2, code=1).stderr
    assert len(runpod.pods) == 1 and not runpod.ledger.open() and not runpod.templates


def test_nobody_waits_for_a_deleted_pod(dtrain, runpod):
    runpod.add_stock(held=True)
    dtrain("rent", "-n", 2)
    deploy = dtrain.start("deploy", "--", "true")
    deploy.wait_to_say("waiting for node 1")
    runpod.delete(runpod.live()[1])
    assert "has been deleted" in deploy.finish(1)


def test_a_deleted_pod_is_replaced_and_the_job_resumes(dtrain, runpod):
    runpod.add_stock()
    launch = launch_counter(dtrain, "-n", 2, "--region", "RO", "--node-timeout", 3)
    Run(dtrain, runpod).wait_for_whole_copy()  # Either pod may lead, and hold the only save.
    runpod.delete(runpod.live()[1])
    assert int(launch.wait_to_say(r"rank 0 of 2 starts at (\d+)", 2)[1]) > 0
    assert len(runpod.pods) == 3
    finish(launch, runpod)


def test_a_sweep_runs_on_pods(dtrain, runpod):
    runpod.add_stock()
    command = ["--", "sh", "-c", "echo {x} >x.txt"]
    dtrain("sweep", "-n", 2, "--grid", "x=1,2,3", "--output", "out", *command)
    found = sorted(path.read_text() for path in (dtrain.project / "out").rglob("x.txt"))
    assert found == ["1\n", "2\n", "3\n"]
    assert not runpod.ledger.open() and not runpod.templates


def test_two_pods_that_cannot_dial_each_other_fail_clearly_and_are_given_back(dtrain, runpod):
    runpod.settings.neighbours_can_dial = False
    runpod.add_stock()
    said = dtrain("launch", "-n", 2, "--script", TALKER, "--", "echo", code=1).stderr
    assert re.search(r"ending the job: node \d has no route to node \d at 198\.18", said)
    assert len(runpod.pods) == 2 and not runpod.ledger.open() and not runpod.templates


@pytest.mark.parametrize(
    "flags", [[], ["--check", "off", "--node-timeout", 3]], ids=["checked", "unchecked"]
)
def test_a_pod_that_cannot_dial_its_neighbour_moves_to_another_data_centre(dtrain, runpod, flags):
    runpod.settings.neighbours_can_dial = False
    runpod.add_stock(data_centre="EU-CZ-1")
    runpod.add_stock(data_centre="EU-RO-1")
    done = dtrain("launch", "-n", 2, *flags, "--script", TALKER, "--", "echo")
    assert "intact: True" in done.stdout and "EU-CZ-1 cannot reach each other" in done.stderr
    assert [pod.data_centre for pod in runpod.pods.values()] == ["EU-CZ-1"] * 2 + ["EU-RO-1"]
    assert not runpod.ledger.open()


def test_a_replacement_that_cannot_dial_its_neighbour_moves_too(dtrain, runpod):
    runpod.settings.neighbours_can_dial = False
    home = runpod.add_stock(data_centre="EU-CZ-1", free=1)
    runpod.add_stock(data_centre="EU-RO-1")
    launch = launch_counter(dtrain, "-n", 2, "--node-timeout", 3)
    (away,) = (pod for pod in runpod.live() if pod.data_centre == "EU-RO-1")
    home.free = 64
    runpod.delete(away)
    launch.wait_to_say("starts at", 4, patience=120)
    assert "EU-CZ-1 cannot reach each other" in finish(launch, runpod)


def test_two_such_pods_are_relayed_by_a_third_node(dtrain, runpod):
    rent(dtrain, runpod, "-n", 3)
    _, second, third = runpod.live()
    second.router.configure(blocked=[third.address])
    dtrain("deploy", "--script", TALKER, "--", "echo")
    assert "intact: True" in dtrain.finished_logs()
    assert "so node 0 relays" in dtrain("logs").stderr


def test_a_laptop_with_an_unknown_ssh_key_is_told_why_and_destroys_nothing(dtrain, runpod):
    pod = rent(dtrain, runpod)
    dtrain("run", "touch work")
    other = dtrain.sibling("other").like(dtrain)
    other.env["DTRAIN_SSH_KEY"] = str(other.folder / "key")
    make_key(other.folder / "key")
    deploy = other.start("deploy", "--", "true")
    deploy.wait_to_say("RunPod cannot add one")
    deploy.kill()
    assert "stopped but not destroyed" in other("destroy", code=1).stderr
    assert pod.status == "EXITED" and pod.host.path("/workspace/work").exists()
