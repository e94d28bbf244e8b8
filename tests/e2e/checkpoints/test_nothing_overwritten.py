"""The user's files, and the record of what was spent and lost, survive what dtrain does."""

import os
import re
import shlex
import shutil
import signal

import pytest

from real import mounts
from support import files_in, is_alive, processes_with, wait_for
from support.spot import offer_machines, order

SCRIPT = """
    import logging, os, subprocess, time

    def await_(condition):
        while not condition():
            time.sleep(0.01)

    def say(line, log="train.log"):
        print(line, flush=True)
        await_(lambda: os.path.exists(log) and line in open(log).read())
"""


def logs_in(dtrain):
    found = files_in(dtrain.workspace(0))
    return {name: text.decode() for name, text in found.items() if ".log" in name}


def run_script(dtrain, *lines, flags=()):
    dtrain.deploy_python(SCRIPT + "".join(f"    {line}\n" for line in lines), *flags)
    dtrain("wait")


WAYS_TO_WRITE = {
    "w": "open('train.log', 'w').write('own\\n')",
    "a": "open('train.log', 'a').write('own\\n')",
    "handler": "logging.basicConfig(filename='train.log', format='%(msg)s'); logging.error('own')",
    "tee": "subprocess.run('echo own | tee train.log >/dev/null', shell=True)",
    "rename": "open('new', 'w').write('own\\n'); os.rename('new', 'train.log')",
    "remove": "subprocess.run('rm -f train.log; echo own >>train.log', shell=True)",
}


@pytest.mark.parametrize("way", WAYS_TO_WRITE)
@pytest.mark.parametrize("first", ["say('early')", "print('early', flush=True)"])
def test_a_script_takes_the_logs_name_whenever_it_likes(dtrain, way, first):
    dtrain.rent_local(1)
    run_script(dtrain, first, WAYS_TO_WRITE[way], "print('late')")
    assert logs_in(dtrain) == {"train.log": "own\n", "train.dtrain.log": "early\nlate\n"}


def test_a_script_that_writes_the_lines_that_it_printed_keeps_them_all(dtrain):
    dtrain.rent_local(1)
    run_script(dtrain, "say('one')", "open('train.log', 'w').write('one\\ntwo\\n')")
    assert logs_in(dtrain) == {"train.log": "one\ntwo\n", "train.dtrain.log": "one\n"}


@pytest.mark.parametrize("mode", "wa")
def test_a_log_that_is_opened_in_a_flood_of_output_has_only_its_own_lines(dtrain, mode):
    dtrain.rent_local(1)
    run_script(
        dtrain,
        "for i in range(20000): print(i, flush=True)",
        f"own = open('train.log', '{mode}', buffering=1)",
        "for i in range(20000, 40000): print(i, flush=True); print('own', i, file=own)",
    )
    logs = logs_in(dtrain)
    assert logs["train.log"].splitlines() == [f"own {i}" for i in range(20000, 40000)]
    assert logs["train.dtrain.log"].splitlines() == [str(i) for i in range(40000)]


def test_a_silent_script_gets_its_file_while_it_runs(dtrain):
    dtrain.rent_local(1)
    run_script(
        dtrain,
        "say('early')",
        "own = open('train.log', 'a', buffering=1); own.write('one\\n')",
        "await_(lambda: open('train.log').read() == 'one\\n'); own.write('two\\n')",
    )
    assert logs_in(dtrain) == {"train.log": "one\ntwo\n", "train.dtrain.log": "early\n"}


def test_a_log_that_the_script_holds_open_is_not_rotated_from_under_it(dtrain):
    dtrain.rent_local(1)
    run_script(
        dtrain,
        "say('early'); own = open('train.log', 'a')",
        "for i in range(3000): print('x' * 1000)",
        "own.write('own')",
        flags=["--log-limit", "1MiB"],
    )
    logs = logs_in(dtrain)
    assert logs["train.log"] == "own" and "train.log.1" not in logs


def test_later_jobs_rotate_only_dtrains_log(dtrain):
    dtrain.rent_local(1)
    run_script(dtrain, "open('train.log', 'w').write('own')", "print('first')")
    run_script(dtrain, "print('second')")
    assert logs_in(dtrain) == {
        "train.log": "own",
        "train.dtrain.log": "second\n",
        "train.dtrain.log.1": "first\n",
    }


def test_the_scripts_older_log_is_not_rotated_over(dtrain):
    dtrain.rent_local(1)
    run_script(dtrain, "open('train.log.1', 'w').write('own')", "print('first')")
    run_script(dtrain, "print('second')")
    assert logs_in(dtrain) == {
        "train.log": "second\n",
        "train.log.1": "own",
        "train.dtrain.log.1": "first\n",
    }


def kill_agent(dtrain):
    (agent,) = processes_with(f"^dtrain-agent serve --state {dtrain.state(0)}")
    os.kill(agent, signal.SIGKILL)
    wait_for(lambda: not is_alive(agent))


@pytest.mark.parametrize("own", [{}, {"job.log": "own\n"}])
def test_a_restarted_agent_knows_which_log_is_its_own(dtrain, own):
    dtrain.rent_local(1)
    script = "echo attempt $DTRAIN_ATTEMPT; [ $DTRAIN_ATTEMPT = 2 ] || sleep 600"
    dtrain.deploy_shell(f"echo own >job.log; {script}" if own else script, "--max-restarts", 1)
    name = "job.dtrain.log" if own else "job.log"
    log = dtrain.workspace(0) / name
    wait_for(lambda: log.exists() and log.read_text())
    kill_agent(dtrain)
    dtrain("wait")
    assert logs_in(dtrain) == {**own, name: "attempt 1\nattempt 2\n"}


def launch_shell(dtrain, script, *flags, code=0):
    flags = ["--provider", "local", "-o", "out", *flags]
    return dtrain("launch", *flags, "--", "sh", "-c", script, code=code)


def moved_aside(folder):
    return {name: text for one in folder.glob("earlier-*") for name, text in files_in(one).items()}


def test_a_second_run_into_a_folder_keeps_the_firsts_results(dtrain):
    out = dtrain.project / "out"
    launch_shell(dtrain, "mkdir m; echo 1 >m/model; echo 1 >only; echo first")
    said = launch_shell(dtrain, "mkdir m; echo 2 >m/model; echo second").stderr
    (aside,) = out.glob("earlier-*")
    assert str(aside) in said
    assert (out / "m/model").read_text() == "2\n" and (out / "only").exists()
    assert "second" in (out / "all-ranks.log").read_text()
    assert (aside / "m/model").read_text() == "1\n"
    assert "first" in (aside / "all-ranks.log").read_text()


@pytest.mark.parametrize("command", ["fetch", "destroy"])
def test_the_users_files_are_moved_out_of_the_results_way(dtrain, command):
    dtrain.rent_local(1)
    dtrain.deploy_shell("mkdir folder; for f in file folder/in was-folder; do echo new >$f; done")
    dtrain("wait")
    own = ["file", "folder", "was-folder/in", "all-ranks.log"]
    for name in [*own, "apart"]:
        dtrain.write(f"out/{name}", "own")
    dtrain(command, "-o", "out")
    out = dtrain.project / "out"
    assert moved_aside(out) == dict.fromkeys(own, b"own")
    assert {name for name in files_in(out) if not name.startswith("earlier-")} == {
        "file", "folder/in", "was-folder", "apart", "all-ranks.log", "job.log"
    }  # fmt: skip


def test_a_run_updates_its_own_files_but_not_one_that_the_user_has_edited(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo $RANK | tee rows notes; ln -s rows last")
    dtrain("wait")
    out = dtrain.project / "out"
    dtrain("fetch", "-o", "out")
    dtrain("run", "echo more >>rows; ln -sf notes last")
    for flags in [["--node", 0], ["--node", 1], ["--node", 0], []]:
        dtrain("fetch", "-o", "out", *flags)
    assert (out / "node-1/rows").read_text() == "1\nmore\n" and not moved_aside(out)
    (out / "notes").write_text("edited")
    dtrain("fetch", "-o", "out")
    assert moved_aside(out) == {"notes": b"edited"}


def test_a_job_that_replaces_another_updates_the_runs_results(dtrain):
    launch_shell(dtrain, "echo 1 >model; exit 1", "--max-restarts", 0, "--keep", "5m", code=1)
    dtrain("deploy", "--replace", "--", "sh", "-c", "echo 22 >model")
    wait_for(lambda: dtrain.json("cost")["state"] == "succeeded" and dtrain.events("released"))
    assert (dtrain.project / "out/model").read_text() == "22\n"
    assert not moved_aside(dtrain.project / "out")


def test_a_named_path_replaces_what_is_there(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo new >model")
    dtrain("wait")
    dtrain.write("out/model", "old")
    dtrain("fetch", "model", "out")
    assert files_in(dtrain.project / "out") == {"model": b"new\n"}


def test_a_result_keeps_the_name_of_the_merged_log(dtrain):
    launch_shell(dtrain, "echo own >all-ranks.log; echo said")
    assert (dtrain.project / "out/all-ranks.log").read_text() == "own\n"
    assert "said" in (dtrain.project / "out/dtrain-all-ranks.log").read_text()


def paste(dtrain, said):
    """Run the commands of the last hint."""
    hint = re.findall(r"try: (.*)", said)[-1]
    for command in re.findall(r"`dtrain (.*?)`", hint):
        dtrain(*shlex.split(command))


@pytest.fixture
def small_out(dtrain, namespaces):
    with mounts.private():
        mounts.add_disk(dtrain.project / "out", 8)
        yield dtrain.project / "out"


def write_mebibytes(count, *names):
    return "; ".join(f"head -c {count * 2**20} /dev/urandom >{name}" for name in names)


def test_results_that_do_not_fit_the_disk_stay_on_a_stopped_machine(dtrain, small_out):
    (small_out / "filler").write_bytes(bytes(4 * 2**20))
    said = launch_shell(dtrain, write_mebibytes(3, "a", "b"), code=1).stderr
    assert re.search(r"stopped but not destroyed.* need 6\.\d M", said)
    assert "more than the disk has free" in dtrain("destroy", "-o", "out", code=1).stderr
    assert os.listdir(small_out) == ["filler"]
    (small_out / "filler").unlink()
    paste(dtrain, said)
    assert (small_out / "b").stat().st_size == 3 * 2**20 and not dtrain.workspace(0).exists()


def test_what_is_already_in_the_folder_needs_no_room(dtrain, small_out):
    dtrain.rent_local(2)
    dtrain.deploy_shell("for f in a b c; do head -c 2000000 /dev/zero >$f; done")
    dtrain("wait")
    dtrain("fetch", "-o", "out")
    dtrain("run", "touch a b")
    dtrain("destroy", "-o", "out")


def test_results_that_the_budget_cannot_pay_for_stay_on_a_stopped_machine(dtrain, vast):
    offer_machines(vast, 1, inet_up_cost=100)
    script = write_mebibytes(40, "model")
    said = dtrain("launch", "--budget", 2, "-o", "out", "--", "sh", "-c", script, code=1).stderr
    assert re.search(r"the results are 4\d M.*would cost \$4\.\d\d", said)
    (machine,) = vast.live()
    assert machine.intended_status == "stopped" and not (dtrain.project / "out/model").exists()
    paste(dtrain, said)
    assert (dtrain.project / "out/model").stat().st_size == 40 * 2**20 and not vast.ledger.open()


GAP = "any further output is lost here"
TALKS_UNTIL_REPLACED = """
    [ $DTRAIN_ATTEMPT = 1 ] || exit 0
    echo heard; until [ -e more ]; do sleep .05; done; echo unheard; sleep 600
"""


def launch_talkers(dtrain, vast):
    offer_machines(vast, 4)
    flags = ["-n", 2, "--node-timeout", 3, "--grace", 1, "-o", "out"]
    launch = dtrain.start("launch", *flags, "--", "sh", "-c", TALKS_UNTIL_REPLACED)
    launch.wait_to_say(r"\] heard", 2)
    return launch


def gaps_in(log):
    return re.findall(rf"\[node (\d+)\] {GAP}", log)


def assert_only_node_1_has_a_gap(dtrain):
    log = (dtrain.project / "out/all-ranks.log").read_text()
    assert gaps_in(log) == gaps_in(dtrain("logs").stderr) == ["1"], log
    return log


def test_the_log_of_a_node_that_is_lost_before_a_supervisors_eyes_is_marked(dtrain, vast, run):
    launch = launch_talkers(dtrain, vast)
    assert not gaps_in(dtrain("logs", "--node", 0).stderr)
    follower = dtrain.start("logs", "-f")
    follower.wait_to_say(r"\] heard", 2)
    run.delete(run.machine(1))
    launch.finish()
    log = assert_only_node_1_has_a_gap(dtrain)
    assert log.index("[rank 1] heard") < log.index(GAP)
    follower.wait_to_say(rf"\[node 1\] {GAP}")


@pytest.mark.parametrize("archive", ["kept", "none", "of-version-1"])
def test_lines_that_no_supervisor_heard_are_marked_as_lost(dtrain, vast, run, archive):
    launch = launch_talkers(dtrain, vast)
    launch.kill()
    launch.wait()
    order(run.machine(1), "more")
    dtrain.wait_for_log("unheard")
    run.delete(run.machine(1))
    logs = dtrain.home / "clusters/default/run/logs"
    if archive == "none":
        shutil.rmtree(logs)
    if archive == "of-version-1":
        for path in list(logs.iterdir()):
            path.rename(path.with_suffix(".v1"))
        assert "[rank 1] heard" in dtrain("logs").stdout
    else:
        assert gaps_in(dtrain("logs").stderr) == ["1"]
    dtrain("supervise")
    log = assert_only_node_1_has_a_gap(dtrain)
    assert "unheard" not in log and log.count("[rank 1] heard") == (archive != "none")


def test_a_laptop_that_never_saw_a_replaced_node_marks_its_log(dtrain, vast, run):
    offer_machines(vast, 4)
    flags = ["-n", 2, "--node-timeout", 3, "--grace", 1]
    script = "echo attempt=$DTRAIN_ATTEMPT; sleep 600"
    launch = dtrain.start("launch", *flags, "--", "sh", "-c", script)
    launch.wait_to_say("attempt=1", 2)
    run.delete(run.machine(1))
    launch.wait_to_say("attempt=2", 2)
    launch.kill()
    launch.wait()
    shutil.rmtree(dtrain.home / "clusters/default/run")
    dtrain("destroy", "-y", "-o", "out")
    assert gaps_in((dtrain.project / "out/all-ranks.log").read_text()) == ["1"]


def test_a_killed_agent_says_that_its_workers_last_lines_may_be_lost(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo up; [ $DTRAIN_ATTEMPT != 1 ] || sleep 1000")
    dtrain.wait_for_log("up")
    kill_agent(dtrain)
    dtrain("wait")
    assert re.findall(r"last lines of attempt (\d) may be lost", dtrain("logs").stderr) == ["1"]


def test_a_log_that_was_read_to_its_end_has_no_mark(dtrain):
    launch_shell(dtrain, "echo all", "-n", 2)
    shown = dtrain("logs")
    assert shown.stdout.count("] all") == 2
    assert GAP not in shown.stderr + (dtrain.project / "out/all-ranks.log").read_text()


UNREADABLE = {"damaged": b"", "newer": b"\x08\x63"}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_the_laptop_does_not_count_from_nothing_with_an_unreadable_book(dtrain, kind):
    launch = dtrain.start("launch", "--provider", "local", "--", "sh", "-c", "echo up; sleep 600")
    launch.wait_to_say(r"\] up")
    launch.kill()
    launch.wait()
    book = dtrain.home / "clusters/default/run/book"
    book.write_bytes(UNREADABLE[kind])
    for command in [["cost"], ["supervise", "--detach"], ["supervise"]]:
        refusal = dtrain(*command, code=1).stderr
        assert "what the run has spent" in refusal and "try:" in refusal
    assert book.read_bytes() == UNREADABLE[kind]


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_supervisor_does_not_take_an_unreadable_list_of_data_for_none(dtrain, kind):
    dtrain.write("rows/a.csv", "1\n")
    launch = dtrain.start(
        *["launch", "--provider", "local", "--data", "rows", "--", "sh", "-c", "echo up; sleep 600"]
    )
    launch.wait_to_say(r"\] up")
    launch.kill()
    launch.wait()
    plan = dtrain.home / "clusters/default/data"
    plan.write_bytes(UNREADABLE[kind])
    for command in [["supervise", "--detach"], ["supervise"]]:
        refusal = dtrain(*command, code=1).stderr
        assert "where the job's data and bucket are" in refusal and "try:" in refusal
    assert plan.read_bytes() == UNREADABLE[kind]


def restart_with_unreadable(dtrain, name):
    kill_agent(dtrain)
    (path,) = dtrain.state(0).glob(name)
    path.write_bytes(UNREADABLE["newer"])
    return path


@pytest.mark.parametrize("name", ["book", "guard"])
def test_a_node_that_cannot_read_its_accounts_stops_a_job_that_has_a_limit(dtrain, name):
    dtrain.rent_local(1)
    flags = ["--max-hours", 5, "--idle-timeout", 3, "--grace", 1]
    dtrain.deploy_shell("while sleep .1; do echo up; done", *flags)
    wait_for((dtrain.state(0) / name).exists)
    path = restart_with_unreadable(dtrain, name)
    assert "cannot read its record" in dtrain("wait", "--timeout", 30, code=1).stderr
    assert path.read_bytes() == UNREADABLE["newer"]


def test_a_supervisor_gives_a_node_its_accounts_back(dtrain):
    script = "echo up; sleep 600"
    launch = dtrain.start("launch", "--provider", "local", "--", "sh", "-c", script)
    launch.wait_to_say(r"\] up")
    launch.kill()
    launch.wait()
    wait_for((dtrain.state(0) / "book").exists)
    book = restart_with_unreadable(dtrain, "book")
    dtrain("status")
    dtrain.start("supervise")
    (kept,) = wait_for(lambda: list(dtrain.state(0).glob("book.unreadable-*")))
    wait_for(book.exists)
    assert kept.read_bytes() == UNREADABLE["newer"]


def test_a_job_whose_progress_is_unreadable_does_not_run_again(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo ran >>runs")
    dtrain("wait")
    restart_with_unreadable(dtrain, "jobs/*/progress")
    assert "how far the job had got" in dtrain("wait", code=1).stderr
    assert (dtrain.workspace(0) / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("was_code", [True, False])
def test_new_code_never_replaces_an_unfetched_result(dtrain, was_code):
    dtrain.rent_local(1)
    if was_code:
        dtrain.write("model", "first")
    dtrain.deploy_shell("echo trained >model", "--workdir", ".")
    dtrain("wait")
    (dtrain.state(0) / "code").write_bytes(UNREADABLE["damaged"])
    dtrain.write("model", "second")
    dtrain.deploy_shell("true", "--workdir", ".")
    (kept,) = dtrain.workspace(0).glob("model.changed-*")
    assert kept.read_text() == "trained\n"


def test_an_unreadable_list_on_the_laptop_is_not_written_over(dtrain):
    dtrain.rent_local(1)
    newer = '{"format": 99, "items": ["/somewhere"]}'
    (dtrain.home / "fetched.json").write_text(newer)
    dtrain.deploy_shell("true")
    assert "has format 99" in dtrain("fetch").stderr
    assert (dtrain.home / "fetched.json").read_text() == newer


def test_small_results_come_home_when_the_budget_has_ended_the_job(dtrain, vast):
    offer_machines(vast, 1, dph_base=360, min_bid=360, inet_up_cost=5)
    flags = ["--budget", 3, "--grace", 1, "--idle-timeout", 5, "-o", "out"]
    script = write_mebibytes(1, "model") + "; while sleep .5; do echo up; done"
    assert "budget is spent" in dtrain("launch", *flags, "--", "sh", "-c", script, code=1).stderr
    assert (dtrain.project / "out/model").exists() and not vast.ledger.open()
