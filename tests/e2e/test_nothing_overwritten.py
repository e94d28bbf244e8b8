"""The user's files, and the record of what was spent and lost, survive what dtrain does."""

import os
import signal

import pytest

from support import files_in, processes_with, wait_for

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


def kill_agent(dtrain, index=0):
    (agent,) = processes_with(f"^dtrain-agent serve --state {dtrain.state(index)}")
    os.kill(agent, signal.SIGKILL)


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
