"""Checkpoints that the agents keep among themselves, with no supervisor."""

import os
import re
import signal

import pytest

from support import is_alive, leave_order, wait_for


def versions(dtrain, node):
    return sorted(path.name for path in (dtrain.state(node) / "checkpoints/versions").glob("*"))


def wait_for_commit(dtrain, times=1):
    wait_for(lambda: len(dtrain.events("checkpoint")) >= times, "a committed checkpoint")


def starts(dtrain, rank=0):
    return [
        int(step)
        for step in re.findall(rf"rank {rank} of \d+ starts at (\d+)", dtrain("logs").stdout)
    ]


def wait_for_start(dtrain, times, rank=0):
    return wait_for(lambda: starts(dtrain, rank)[times - 1 :], f"start {times}")[0]


def order(dtrain, what, node=0):
    leave_order(dtrain.workspace(node), what)


def kill_rank(dtrain, rank):
    os.kill(dtrain.workers()[rank]["pid"], signal.SIGKILL)


def finish(dtrain, nodes):
    for node in range(nodes):
        order(dtrain, "finish", node)
    return dtrain.finished_logs()


@pytest.mark.parametrize(
    ("style", "files"), [("in-place", 1), ("rename", 1), ("folder", 3), ("shards", 3)]
)
def test_a_torn_save_is_set_aside_and_every_node_gets_the_last_whole_one(dtrain, style, files):
    dtrain.rent_local(3)
    dtrain("deploy", "--max-restarts", 1, *dtrain.counter("--style", style))
    wait_for_commit(dtrain)
    order(dtrain, "tear")
    dtrain.wait_for_log("stuck in a save")
    saved = [int(step) for step in re.findall(r"rank 0\] saved (\d+)", dtrain("logs").stdout)]
    kill_rank(dtrain, 0)
    steps = {wait_for_start(dtrain, 2, rank) for rank in range(3)}
    assert len(steps) == 1 and steps <= set(saved)
    assert finish(dtrain, 3).count(f"starts at {steps.pop()} from {files} files") == 3
    assert [path for path in (dtrain.workspace(0) / "ckpt.torn").rglob("*") if path.is_file()]


def test_a_folder_that_is_written_slowly_counts_only_once_it_is_whole(dtrain):
    dtrain.rent_local(2)
    slowly = ["--style", "folder", "--part-pause", 1, "--save-every", 100]
    dtrain("deploy", "--max-restarts", 1, *dtrain.counter(*slowly, settle="2s"))
    dtrain.wait_for_log("wrote optimizer.bin of 200")
    kill_rank(dtrain, 0)
    assert wait_for_start(dtrain, 2) == 100
    assert "3 files" in dtrain.events("checkpoint")[0]


@pytest.mark.parametrize("style", ["rename", "in-place", "shards"])
def test_a_script_that_saves_more_often_than_the_settle_time_gets_versions(dtrain, style):
    dtrain.rent_local(2)
    dtrain("deploy", *dtrain.counter("--style", style, "--save-every", 8, settle="2s"))
    wait_for_commit(dtrain)


def test_an_explicit_commit_is_the_only_one_with_settling_off(dtrain):
    dtrain.rent_local(2)
    dtrain("deploy", "--max-restarts", 1, *dtrain.counter("--commit", "--saves", 2, settle="off"))
    dtrain.wait_for_log("committed 40")
    (dtrain.workspace(0) / "ckpt/last").write_text("60\n.\n60\n")
    kill_rank(dtrain, 0)
    assert wait_for_start(dtrain, 2, rank=1) == 40


def test_commit_outside_a_job_says_so(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell('"$DTRAIN_AGENT" commit', "--max-restarts", 0, code=None)
    assert "--checkpoint-dir" in dtrain("wait", code=1).stderr


def test_a_worker_that_saves_when_its_machine_is_warned_loses_nothing(dtrain):
    nodes = dtrain.rent_local(2)
    dtrain("deploy", *dtrain.counter("--save-on-term", "--saves", 0, settle="1h"))
    wait_for_start(dtrain, 1)
    wait_for_start(dtrain, 1, rank=1)
    os.kill(nodes[0]["agent"]["pid"], signal.SIGTERM)
    wait_for(lambda: versions(dtrain, 1), "a copy on the other node")
    wait_for(lambda: dtrain("run", "true", code=None).returncode == 0)  # starts the agent again
    step = wait_for_start(dtrain, 2, rank=1)
    assert f"saved {step}" in dtrain("logs").stdout
    assert dtrain.json("status")["job"]["restarts"] == 0


@pytest.mark.parametrize("first", [0, 1], ids=["lead", "member"])
def test_the_last_agent_to_go_waits_for_nobody_to_take_its_checkpoint(dtrain, first):
    agents = [node["agent"]["pid"] for node in dtrain.rent_local(2)]
    patient = ["--grace", "1h", "--node-timeout", "1h"]
    dtrain("deploy", *patient, *dtrain.counter("--save-on-term"))
    wait_for_commit(dtrain)
    os.kill(agents.pop(first), signal.SIGKILL)
    os.kill(agents[0], signal.SIGTERM)
    wait_for(lambda: not is_alive(agents[0]), "the other agent to leave")


def test_resume_args_are_added_only_after_a_restore(dtrain):
    dtrain.rent_local(1)
    flags = ["--resume-args", "--resume {checkpoint}", "--max-restarts", 1]
    dtrain("deploy", *flags, *dtrain.counter("--style", "folder", "--saves", 1))
    wait_for_commit(dtrain)
    order(dtrain, "crash")
    assert wait_for_start(dtrain, 2) == 20
    told = re.findall(r"told to resume from (.*)", finish(dtrain, 1))
    assert told == [str(dtrain.workspace(0) / "ckpt/checkpoint-20")]


def test_after_a_success_the_next_job_is_told_to_resume_start_afresh_or_take_a_seed(dtrain):
    dtrain.rent_local(2)
    for flags, start in (([], 0), (["--resume"], 5), (["--fresh"], 0)):
        dtrain("deploy", *flags, *dtrain.counter("--steps", start + 5))
        assert dtrain.finished_logs().count(f"starts at {start} from") == 2
    refusal = dtrain("deploy", *dtrain.counter("--steps", 9), code=1).stderr
    assert "--resume" in refusal and "--fresh" in refusal
    (old,) = dtrain.workspace(0).glob("ckpt.old-*")
    assert (old / "last").read_text().startswith("10\n")

    seed = dtrain.folder / "seed"
    seed.mkdir()
    (seed / "last").write_text("700\n.\n700\n")
    dtrain("deploy", "--resume-from", seed, *dtrain.counter("--steps", 701))
    assert dtrain.finished_logs().count("starts at 700 from") == 2


def test_a_new_checkpoint_forgives_restarts_and_a_bug_is_not_forgiven(dtrain):
    dtrain.rent_local(1)
    dtrain("deploy", "--max-restarts", 1, *dtrain.counter("--saves", 1))
    for attempt in (1, 2, 3):
        wait_for_commit(dtrain, attempt)
        order(dtrain, "crash")
        assert wait_for_start(dtrain, attempt + 1) == 20 * attempt
    dtrain("deploy", "--replace", "--max-restarts", 1, *dtrain.counter("--saves", 0))
    for attempt in (1, 2):
        wait_for_start(dtrain, attempt)
        order(dtrain, "crash")
    assert "RuntimeError: a bug in the script" in dtrain("wait", code=1).stderr


def test_only_so_many_versions_are_kept_and_unchanged_files_are_stored_once(dtrain):
    dtrain.rent_local(2)
    script = """head -c 3000000 /dev/zero >ckpt/frozen
        for step in 1 2 3 4 5; do echo $step >ckpt/last; "$DTRAIN_AGENT" commit; done"""
    flags = ["--checkpoint-dir", "ckpt", "--settle", "off", "--keep-checkpoints", 2, "--budget", 1]
    dtrain.deploy_shell(
        f"[ $RANK = 0 ] && {{ {script}; }}; while [ ! -e finish ]; do sleep 0.1; done", *flags
    )
    for node in (0, 1):
        wait_for(lambda node=node: [name[-1] for name in versions(dtrain, node)] == ["4", "5"])
    for node in (0, 1):
        contents = dtrain.state(node) / "checkpoints/contents"
        wait_for(lambda contents=contents: len(list(contents.iterdir())) in (2, 3))
    finish(dtrain, 2)
    assert 3e6 < dtrain.json("cost")["checkpoint_traffic_bytes"] / 2 < 3.1e6  # out, and in


def test_a_hang_is_examined_and_restarted(dtrain):
    dtrain.rent_local(2)
    dtrain("deploy", "--hang-timeout", 3, "--max-restarts", 1, *dtrain.counter("--saves", 1))
    wait_for_commit(dtrain)
    order(dtrain, "hang", 0)
    order(dtrain, "hang", 1)
    assert wait_for_start(dtrain, 2) == 20
    logs = dtrain("logs")
    assert re.search(r"rank 0 is .*its last line: saved 20", logs.stderr)
    assert re.search(r'File ".*counter.py", line \d+', logs.stdout)


def test_silent_work_is_no_hang(dtrain):
    dtrain.rent_local(1)
    busy = "import time\nwhile time.process_time() < 8: pass"
    dtrain.deploy_python(busy, "--hang-timeout", 3, "--max-restarts", 0)
    assert dtrain.json("wait")["job"]["attempt"] == 1


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--checkpoint-dir", "../elsewhere"], "a folder of its own in the workspace"),
        (["--fresh", "--resume"], "only one of"),
        (["--resume-from", "."], "needs a folder"),
        (["--checkpoint-dir", "c", "--resume-args", "'open"], "--resume-args"),
        (["--checkpoint-dir", "c", "--keep-checkpoints", 0], "from 1 to"),
        (["--budget", 0], "above 0"),
    ],
)
def test_bad_flags_are_refused(dtrain, flags, complaint):
    dtrain.rent_local(1)
    assert complaint in dtrain.deploy_shell("true", *flags, code=2).stderr


def test_shards_stay_of_one_step_from_job_to_job_and_when_fetched(dtrain):
    dtrain.rent_local(2)
    for steps in (5, 10, 15):
        dtrain("deploy", "--resume", *dtrain.counter("--style", "shards", "--steps", steps))
        assert dtrain.finished_logs().count(f"starts at {steps - 5} from") == 2
        dtrain("fetch", "ckpt", f"out-{steps}")
        shards = list((dtrain.project / f"out-{steps}").rglob("shard-*"))
        assert [shard.read_text().split()[0] for shard in shards] == [str(steps)] * 2


def run_saver(dtrain, script, *flags, settle="1s"):
    """The script runs in the first attempt. The second lists what it was given."""
    second = 'cd ckpt; find . -mindepth 1 | sort | xargs; echo "given $DTRAIN_CHECKPOINT"'
    both = f'if [ "$TORCHELASTIC_RESTART_COUNT" = 0 ]; then {script}; exit 1; else {second}; fi'
    dtrain.rent_local(1)
    dtrain.deploy_shell(
        both, "--checkpoint-dir", "ckpt", "--settle", settle, "--max-restarts", 1, *flags
    )


@pytest.mark.parametrize("logger", ["while sleep 0.1; do echo line; done", "echo line; sleep 1000"])
def test_a_log_by_any_name_does_not_hold_a_version_up(dtrain, logger):
    run_saver(dtrain, f"({logger}) >ckpt/rank0.txt & printf w >ckpt/model.pt; sleep 1000")
    wait_for_commit(dtrain)
    kill_rank(dtrain, 0)
    assert "./model.pt" in dtrain.finished_logs()


def test_a_busy_side_file_does_not_shorten_the_settling_of_others(dtrain):
    busy = "while sleep 0.3; do date +%N >ckpt/progress.json; done &"
    slow = "mkdir ckpt/step-1; for part in a b c d; do printf w >ckpt/step-1/$part; sleep 0.7; done"
    run_saver(dtrain, f"{busy} sleep 5; {slow}", settle="2s")
    dtrain("wait")
    counts = re.findall(r"committed checkpoint .*\((\d+) files?,", dtrain("logs").stderr)
    assert counts and set(counts) <= {"1", "5"}


def test_links_empty_folders_and_lightnings_file_survive_a_restore(dtrain):
    script = """printf w >ckpt/last.ckpt; echo a >ckpt/hparams.yaml; mkdir ckpt/plots ckpt/step-2
        ln -s "$DTRAIN_CHECKPOINT_DIR/last.ckpt" ckpt/best; "$DTRAIN_AGENT" commit"""
    run_saver(dtrain, script)
    log = dtrain.finished_logs()
    assert "./best ./hparams.yaml ./last.ckpt ./plots\n" in log and "/ckpt/last.ckpt\n" in log


def test_a_rewritten_settings_file_is_no_new_checkpoint(dtrain):
    dtrain.rent_local(1)
    script = 'date +%N >ckpt/config.json; "$DTRAIN_AGENT" commit; exit 1'
    dtrain.deploy_shell(script, "--checkpoint-dir", "ckpt", "--max-restarts", 1, code=None)
    assert dtrain.json("wait", code=1)["job"]["attempt"] == 2


def test_a_save_that_a_clean_exit_cuts_short_is_not_kept(dtrain):
    dtrain.rent_local(1)
    dtrain("deploy", *dtrain.counter("--style", "in-place", "--leave-on-term"))
    wait_for_commit(dtrain)
    order(dtrain, "tear")
    dtrain.wait_for_log("stuck in a save")
    dtrain("deploy", "--replace", *dtrain.counter("--style", "in-place"))
    assert wait_for_start(dtrain, 1) > 0


def test_a_damaged_copy_gives_way_to_the_version_before(dtrain):
    dtrain.rent_local(3)
    dtrain("deploy", "--max-restarts", 1, *dtrain.counter("--commit", "--saves", 2, settle="off"))

    def newest_copies():
        contents = dtrain.home.glob("clusters/*/local/*/state/checkpoints/contents/" + "?" * 64)
        return [path for path in contents if path.read_text().endswith("40\n")]

    wait_for(lambda: len(newest_copies()) == 2)
    for copy in newest_copies():
        copy.write_text(copy.read_text().replace(".", "!"))
    kill_rank(dtrain, 0)
    assert wait_for_start(dtrain, 2, rank=2) == 20


def test_a_broken_copy_goes_on_where_it_was(dtrain, vast):
    lead, member = dtrain.rent_vast(vast, 2)
    lead.router.run("tc qdisc add dev eth0 root tbf rate 40mbit burst 64k latency 50ms")
    save = 'head -c 30000000 /dev/urandom >ckpt/model; "$DTRAIN_AGENT" commit'
    script = (
        f"[ $RANK$DTRAIN_ATTEMPT != 01 ] || {{ {save}; }}; [ $DTRAIN_ATTEMPT != 1 ] || sleep 1000"
    )
    dtrain.deploy_shell(script, "--checkpoint-dir", "ckpt", "--check", "off")
    contents = member.host.path("/root/.dtrain/nodes/vast/checkpoints/contents")
    wait_for(lambda: any(part.stat().st_size > 15e6 for part in contents.glob("*.partial")))
    vast.preempt(member.id)
    vast.resume(member.id)
    vast.wait_running(member.id)
    wait_for(member.host.path("/workspace/ckpt/model").exists)
    assert dtrain.json("status")["nodes"][0]["host"]["sent_bytes"] < 40e6


def test_copies_give_way_before_the_disk_is_full(dtrain, vast):
    dtrain.rent_vast(vast, 1)
    cache = "/root/.dtrain/nodes/vast/checkpoints"
    script = f"""mount -t tmpfs -o size=10m small {cache}
        for size in 3 3 3 3 8; do
            head -c ${{size}}M /dev/urandom >ckpt/model; "$DTRAIN_AGENT" commit && echo kept
        done; true"""
    dtrain.deploy_shell(script, "--checkpoint-dir", "ckpt", "--keep-checkpoints", 5)
    wait_for(lambda: "checkpoints are NOT being kept: a copy of 8" in dtrain("logs").stderr)
    dtrain.wait_for_log("nothing was committed")
    assert dtrain("logs").stdout.count("kept") == 4
