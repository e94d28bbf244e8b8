"""Every launch is remembered, and can be found, explained and resumed."""

import csv
import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from support import files_in, sweeps, wait_for
from support.spot import offer_machines

pytestmark = pytest.mark.quick

LOCAL = ["--provider", "local"]


def git(dtrain, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *who, *words], cwd=dtrain.project, text=True).strip()


def commit_all(dtrain):
    git(dtrain, "init", "-q")
    git(dtrain, "add", ".")
    git(dtrain, "commit", "-qm", "First")
    return git(dtrain, "rev-parse", "HEAD")


def by_name(dtrain):
    return {run["name"]: run for run in dtrain.json("runs")}


@pytest.mark.sanitized
def test_earlier_runs_are_listed_and_commands_take_them(dtrain):
    script = sweeps.script(dtrain)
    commit = commit_all(dtrain)
    dtrain("launch", *LOCAL, "--name", "first", *script, "--lr", 0.1)
    dtrain("launch", *LOCAL, "--cluster", "other", "--name", "broken", "--", "false", code=1)
    dtrain("launch", *LOCAL, *script, "--lr", 0.2)
    runs = by_name(dtrain)
    first = runs["first"]
    assert [runs[name]["state"] for name in ("first", "broken", None)] == [
        *["succeeded", "failed", "succeeded"]
    ]
    assert (first["command"], first["commit"], first["dollars"]) == ("trial.py --lr 0.1", commit, 0)
    assert first["started"] == pytest.approx(time.time(), abs=600)
    assert sweeps.result(first)["lr"] == 0.1
    assert re.search(r"first +succeeded +\w+ +10 +0.0115\d* +\$0.00", dtrain("runs").stdout)

    for name in ("first", first["id"], first["id"][:6]):
        assert "loss 0.011529" in dtrain("logs", name).stdout
    assert "loss 0.011529" not in dtrain("logs").stdout
    assert "failed" in dtrain("events", "broken").stdout
    assert dtrain.json("cost", "first")["job"] == first["job"]
    assert first["folder"] in dtrain("fetch", "first").stdout
    dtrain("wait", "broken", code=1)
    assert "no run" in dtrain("logs", "frist", code=None).stderr

    dtrain("runs", "--forget", "first")
    assert "first" not in by_name(dtrain) and files_in(dtrain.project / first["folder"])


def test_a_second_launch_needs_no_cluster_and_stop_finds_its_own_run(dtrain):
    gate = dtrain.folder / "gate"
    script = sweeps.script(dtrain, "--gate", gate)
    launches = {}
    for name in ("one", "two"):
        launches[name] = dtrain.start("launch", *LOCAL, "--name", name, *script)
        launches[name].wait_to_say("halfway")
    wait_for(lambda: [run["step"] for run in dtrain.json("runs")] == [5, 5])
    assert {run["cluster"] for run in dtrain.json("runs")} == {"default", "default-2"}
    assert "has a job already" in dtrain("launch", "--cluster", "default", *script, code=1).stderr
    dtrain("stop", "two")
    launches["two"].finish(1)
    assert {name: run["state"] for name, run in by_name(dtrain).items()} == {
        "one": "running",
        "two": "stopped",
    }
    sweeps.let_pass(gate)
    launches["one"].finish()


def test_a_results_folder_explains_itself_and_holds_no_secret(dtrain):
    script = sweeps.script(dtrain, "--lr", 0.1)
    dtrain.write(".env", "KEY=in-a-tracked-file-1\n")
    dtrain.write("notes.py", "")
    commit = commit_all(dtrain)
    dtrain.write(".env", "KEY=in-a-tracked-file-2\n")
    dtrain.write("notes.py", "TOKEN = 'pasted-s3cret-value'  # changed\n")
    dtrain.write("new.py", "# never added\n")
    dtrain.env["TOKEN"] = "pasted-s3cret-value"
    flags = ["--secret", "TOKEN", "-e", "WANDB_API_KEY=typed-s3cret-value", "-e", "MODE=fast"]
    flags += ["--notify", "http://127.0.0.1:1/hooks/s3cret-path", "--setup", "true $TOKEN"]
    flags += ["--then", """export GH_TOKEN=s3cret; true --token s3cret '{"api_key": "s3cret"}'"""]
    dtrain.write("new.yaml", "wandb_api_key: s3cret0123456789\nsort_key: length\n")
    dtrain("launch", *LOCAL, "-o", "out", *flags, *script)

    info = dtrain.project / "out/dtrain-run"
    run = json.loads((info / "run.json").read_text())
    assert (run["command"], run["commit"]) == ("trial.py --lr 0.1", commit)
    assert "--env=MODE=fast" in run["settings"] and run["receipt"]["state"] == "succeeded"
    assert [machine["id"] for machine in run["machines"]] == ["local-0"]
    changes = (info / "changes.diff").read_text()
    assert "# changed" in changes and "+# never added" in changes and "sort_key: length" in changes
    assert "succeeded" in (info / "timeline.txt").read_text()
    last = list(csv.DictReader((info / "curves.csv").open()))[-1]
    assert (last["step"], last["loss"], last["val_loss"]) == ("10", "0.011529", "0.511529")
    for name, contents in files_in(dtrain.project / "out").items():
        assert b"s3cret" not in contents and b"in-a-tracked-file" not in contents, name
    assert "s3cret" not in dtrain("runs", "--json").stdout


def test_the_uncommitted_changes_apply_to_the_commit(dtrain):
    for name in ("edited.py", "deleted.txt", "image.bin"):
        dtrain.write(name, b"\0" if name.endswith("bin") else b"key = first\n")
    commit_all(dtrain)
    git(dtrain, "clone", "-q", ".", "../clone")
    (dtrain.project / "deleted.txt").unlink()
    (dtrain.project / "link").symlink_to("edited.py")
    for name, contents in {
        "edited.py": b"key = second",
        "image.bin": b"\0\1",
        "new.bin": b"\0",
        "new file.py": b"pass\n",
    }.items():
        dtrain.write(name, contents)
    dtrain(
        "launch", *LOCAL, "-o", "../out", "--", "true", "--use_auth_token", "--eos_token", "</s>"
    )
    patch, clone = dtrain.folder / "out/dtrain-run/changes.diff", dtrain.folder / "clone"
    git(dtrain, "-C", clone, "apply", patch)
    assert [(clone / name).read_text() for name in ("link", "new file.py")] == [
        "key = second",
        "pass\n",
    ]
    left_out = re.findall(r"^Left out, .*: a/(.*)", patch.read_text(), re.M)
    assert left_out == ["deleted.txt", "image.bin", "new.bin"]
    assert dtrain.json("runs")[0]["command"] == "true --use_auth_token --eos_token '</s>'"


def test_resume_takes_the_runs_own_code_settings_and_save(dtrain):
    gate = dtrain.folder / "gate"
    dtrain.env["TOKEN"] = "a-secret-value"
    flags = [*LOCAL, "--name", "base", "--secret", "TOKEN", "--then", "echo $TOKEN $MODE >given"]
    script = sweeps.script(dtrain, "--lr", 0.2, "--gate", gate)
    launch = dtrain.start("launch", *flags, "-e", "MODE=fast", *script)
    launch.wait_to_say("committed checkpoint")
    dtrain("stop")
    assert "dtrain resume" in launch.finish(1)
    dtrain("launch", *LOCAL, "--", "true")
    dtrain.write("trial.py", "raise SystemExit('edited since')")
    sweeps.let_pass(gate)

    ended = dtrain.json("resume", "base")
    trial = {**ended, "params": {"lr": 0.2}, "exit_code": 0}
    sweeps.assert_trained_once_through(trial)
    assert sweeps.result(trial)["after"] == 5
    assert Path(ended["folder"], "given").read_text() == "a-secret-value fast\n"
    lines = Path(ended["folder"], "dtrain-run/curves.csv").read_text().splitlines()
    steps = [row["step"] for row in csv.DictReader(lines)]
    assert (steps[0], steps[-1]) == ("6", "10")
    assert "has succeeded" in dtrain("resume", "base", code=1).stderr


def test_stop_returns_once_the_results_are_home_so_resume_can_follow(dtrain):
    gate = dtrain.folder / "gate"
    script = sweeps.script(dtrain, "--gate", gate)
    dtrain("launch", *LOCAL, "--detach", "--name", "base", "-o", "out", *script)
    wait_for(lambda: dtrain.events("checkpoint"), "a save")
    dtrain("stop", "base")
    assert (dtrain.project / "out/dtrain-run/run.json").exists()
    assert by_name(dtrain)["base"]["state"] == "stopped"
    sweeps.let_pass(gate)
    assert sweeps.result(dtrain.json("resume", "base"))["after"] == 5


def test_a_run_that_spent_its_budget_takes_a_new_one_and_the_week_adds_up(dtrain, vast):
    offer_machines(vast, 3, dph_base=360, min_bid=360)
    limits = ["--budget", 3.5, "--grace", 2, "--idle-timeout", 10, "--name", "dear"]
    gate = "/root/.cache/gate"
    first = dtrain("launch", *limits, *sweeps.script(dtrain, "--gate", gate), code=1)
    assert "the budget is spent" in first.stderr
    ended = dtrain.json("resume", "dear", "--budget", 20, "--", "--seed", 0)
    assert ended["dollars"]["budget"] == 20 and sweeps.result(ended)["after"] == 5

    week = dtrain.json("cost", "--since", "7d")
    spent = [run["dollars"] for run in dtrain.json("runs")]
    assert len(spent) == 2 and week["dollars"]["total"] == pytest.approx(sum(spent))
    assert sum(spent) == pytest.approx(vast.ledger.accrued(), rel=0.25)
    assert not dtrain.json("cost", "--since", "1ms")["dollars"]["total"]
    assert not vast.ledger.open()
