import json
import re
import signal
import subprocess

import pytest

from support import wait_for

pytestmark = [pytest.mark.quick, pytest.mark.sanitized]


def numbers_by_rank(text):
    found = {}
    for rank, number in re.findall(r"^\[rank (\d+)\] (\d+)$", text, re.M):
        found.setdefault(int(rank), []).append(int(number))
    return found


def test_a_sleeping_reader_slows_no_worker_and_misses_nothing(dtrain):
    dtrain.rent_local(2)
    gate = dtrain.folder / "gate"
    script = f"echo 0; until [ -e {gate} ]; do sleep 0.02; done; seq 500000"
    dtrain.deploy_shell(script, "--nproc-per-node", 2)
    reader = dtrain.start("logs", "-f")
    wait_for(lambda: reader.out.read_text().count("\n") == 4)
    reader.send_signal(signal.SIGSTOP)
    gate.touch()
    dtrain("wait")
    reader.send_signal(signal.SIGCONT)
    assert reader.wait() == 0
    assert numbers_by_rank(reader.out.read_text()) == {r: list(range(500001)) for r in range(4)}


def test_nodes_are_merged_in_order_of_time(dtrain):
    dtrain.rent_local(2)
    script = """
        for turn in $RANK $((RANK + 2)); do
            until [ $turn = 0 -o -e ../../turn-$turn ]; do sleep 0.02; done
            echo $turn; sleep 0.5; touch ../../turn-$((turn + 1))
        done"""
    dtrain.deploy_shell(script)
    assert dtrain.finished_logs("--raw") == "0\n1\n2\n3\n"
    assert dtrain("logs", "--tail", 3).stdout == "[rank 1] 1\n[rank 0] 2\n[rank 1] 3\n"
    assert dtrain("logs", "--tail", 1, "--rank", 0, "--raw").stdout == "2\n"
    assert dtrain("logs", "--tail", 0, "-f").stdout == ""
    assert "there is no rank 2" in dtrain("logs", "--rank", 2, code=2).stderr
    lines = [json.loads(line) for line in dtrain("logs", "--json").stdout.splitlines()]
    assert lines[-1] == {"node": 1, "source": "worker", "rank": 1, "attempt": 1, "line": "3"}


def test_tail_of_a_long_log(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("seq 600000", "--log-limit", "8M")
    for count in (5, 200000):
        lines = dtrain.finished_logs("--tail", count, "--raw").split()
        assert lines == [str(n) for n in range(600001 - count, 600001)]


def test_bars_huge_lines_and_binary_bytes(dtrain):
    dtrain.rent_local(1)
    written = (
        b"".join(b"\r%d%%" % n for n in range(101))
        + b"\n"
        + b"x" * 3_000_000
        + b"\n\x00\xff\x1b[2J\x1b[31mred\r\nno newline"
    )
    dtrain.write("output.bin", written)
    dtrain("deploy", "--", "cat", "output.bin")
    lines = [line.removeprefix("[rank 0] ") for line in dtrain.finished_logs().splitlines()]
    assert lines[0] == "100%"
    assert "".join(lines[1:-2]) == "x" * 3_000_000
    assert lines[-2:] == ["\\x00\\xffred", "no newline"]
    assert dtrain("logs", "--raw", text=False).stdout == written
    assert (dtrain.workspace(0) / "job.log").read_bytes() == written
    assert dtrain.workers()[0]["last_line"] == "no newline"


def test_an_unfinished_bar_is_shown_while_it_runs(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell(r"printf '\r1%%\r42%%'; sleep 1000")
    reader = dtrain.start("logs", "-f")
    wait_for(lambda: reader.out.read_text() == "[rank 0] 42%\n")
    assert dtrain.workers()[0]["last_line"] == "42%"


def test_a_closed_pipe_ends_a_follower(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("while echo line; do sleep 0.01; done")
    command = " ".join(map(str, dtrain.command(["logs", "-f"]))) + " | head -1"
    done = subprocess.run(["sh", "-c", command], env=dtrain.env, capture_output=True, timeout=60)
    assert done.stdout == b"[rank 0] line\n"


def assert_loss_is_stated_and_the_end_is_whole(logs, last):
    numbers = numbers_by_rank(logs.stdout)[0]
    assert "of output is lost here" in logs.stderr
    assert numbers[-50000:] == list(range(last - 49999, last + 1))


def test_the_spool_is_capped_and_says_what_it_dropped(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("seq 1000000", "--log-limit", "1M")
    dtrain("wait")
    assert_loss_is_stated_and_the_end_is_whole(dtrain("logs"), 1000000)
    assert "is lost here" in dtrain("logs", "--tail", 900000).stderr
    spooled = sum(path.stat().st_size for path in dtrain.state(0).glob("jobs/*/logs/*"))
    assert spooled <= 1.2 * 2**20
    assert all(path.stat().st_size <= 2**20 for path in dtrain.workspace(0).glob("job.log*"))


def test_a_full_disk_stops_no_worker(dtrain, namespaces):
    dtrain.home.mkdir()
    mount = f"mount -t tmpfs -o size=48m none {dtrain.home} && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", mount], **pipes) as small_disk:
        small_disk.stdout.readline()
        dtrain.enter = ["nsenter", f"--mount=/proc/{small_disk.pid}/ns/mnt", "--wd=."]
        try:
            dtrain.rent_local(1)
            dtrain.deploy_shell("cat /dev/zero > filler; seq 2000000")
            dtrain("wait")
            logs = dtrain("logs")
            dtrain.write("more.bin", b"x" * 2**20)
            assert "No space left on device" in dtrain.deploy_shell("true", code=1).stderr
        finally:
            dtrain("destroy", "--discard")
            dtrain.enter = []
    assert_loss_is_stated_and_the_end_is_whole(logs, 2000000)
    assert "the disk" in logs.stderr
