"""Quiet work that only its files give away, and a hang that a tracker's files must not hide."""

import pytest

WRITER = """
    import os, sys, threading, time
    def write():
        os.makedirs(os.path.dirname(sys.argv[1]), exist_ok=True)
        for number in range(8):
            time.sleep(1)
            with open(sys.argv[1], "a") as file:
                print(number, file=file)
    write() if sys.argv[2] == "main" else threading.Thread(target=write).start()
"""


def run(dtrain, path, thread):
    dtrain.rent_local(1)
    dtrain.deploy_python(WRITER, "--hang-timeout", 4, "--max-restarts", 0, "--", path, thread)
    return dtrain("wait", code=None)


@pytest.mark.parametrize(
    ("path", "thread"), [("out/answers.jsonl", "other"), ("../scratch/answers.jsonl", "main")]
)
def test_a_job_whose_files_grow_is_not_hung(dtrain, path, thread):
    assert run(dtrain, path, thread).returncode == 0
    assert len((dtrain.workspace(0) / path).read_text().split()) == 8


def test_a_trackers_heartbeat_hides_no_hang(dtrain):
    done = run(dtrain, "wandb/run-1/logs/debug-internal.log", "other")
    assert "hung" in done.stdout + done.stderr
