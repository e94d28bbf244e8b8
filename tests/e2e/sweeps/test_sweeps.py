"""Sweeps on local nodes."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from doubles import nvidia_smi
from support import processes_with, sweeps, wait_for

pytestmark = pytest.mark.quick

LOCAL = ["--provider", "local", "--output", "out"]
LR = ["--lr", "{lr}"]


@pytest.fixture
def gate(dtrain):
    return dtrain.folder / "gate"


def by_id(ended):
    return {trial["id"]: trial for trial in ended["trials"]}


@pytest.mark.sanitized
def test_each_trial_has_its_own_folder_and_log_and_the_best_comes_first(dtrain):
    flags = [*LOCAL, "-n", 2, "--grid", "lr=0.01,0.1", "--grid", "seed=1,0"]
    script = sweeps.script(dtrain, *LR, "--seed={seed}")
    done = dtrain("sweep", *flags, "--best", "val_loss:min", *script)
    assert re.findall(r"^trial-00(\d) ", done.stdout, re.M) == ["4", "3", "2", "1"]
    assert "best        trial-004 (lr=0.1 seed=0), with val_loss 0.51153" in done.stdout

    again = dtrain("sweep", "--json", *flags, "--best", "val_loss:max", *script)
    trials = json.loads(again.stdout)["trials"]
    assert "4 of 4 trials are finished" in again.stderr and len(dtrain.json("runs")) == 1
    assert [row["id"] for row in sweeps.table(dtrain.project / "out")] == sorted(
        trial["id"] for trial in trials
    )
    for trial in trials:
        assert {"id", "params", "state", "exit_code", "metrics", "dollars", "folder"} <= set(trial)
        sweeps.assert_trained_once_through(trial)
        last = f"loss {trial['metrics']['loss']:.6f}"
        assert last in (dtrain.project / "out" / trial["id"] / "all-ranks.log").read_text()
        assert last in dtrain("logs", "--trial", trial["id"]).stdout


def test_a_failure_stops_no_other_and_only_it_and_new_trials_run_again(dtrain):
    mended = dtrain.folder / "mended"
    command = ["--max-restarts", 1, "--", "sh", "-c"]
    command += [f"echo {{n}} >>{dtrain.folder}/ran; [ {{n}} != 2 -o -e {mended} ] || exit 7"]
    trials = by_id(dtrain.json("sweep", *LOCAL, "--grid", "n=1,2,3", *command, code=1))
    assert [trial["exit_code"] for trial in trials.values()] == [0, 7, 0]
    assert trials["trial-002"]["restarts"] == 1 and trials["trial-002"]["state"] == "failed"
    mended.touch()
    trials = by_id(dtrain.json("sweep", *LOCAL, "--grid", "n=4,3,2,1", *command))
    assert trials["trial-004"]["params"] == {"n": "4"} and len(trials) == 4
    assert (dtrain.folder / "ran").read_text().split() == ["1", "2", "2", "3", "2", "4"]
    dtrain("sweep", *LOCAL, "--fresh", "--grid", "n=1", *command)
    assert (dtrain.folder / "ran").read_text().split()[6:] == ["1"]


def test_changed_code_is_not_answered_with_old_results(dtrain):
    flags = ["sweep", "--json", "--provider", "local", "--grid", "n=1", "--script", "train.py"]
    folders = set()
    for word in ("old", "new"):
        dtrain.write("train.py", f"open('said', 'w').write('{word}')")
        (trial,) = json.loads(dtrain(*flags).stdout)["trials"]
        folders.add(trial["folder"])
    assert {Path(folder, "said").read_text() for folder in folders} == {"old", "new"}


@pytest.mark.parametrize(
    ("width", "lanes"), [(1, {"0", "1", "2", "3"}), (2, {"0,1", "2,3"}), (3, {"0,1,2"})]
)
def test_each_free_gpu_takes_a_trial(dtrain, tools, gate, width, lanes):
    nvidia_smi.install(tools, [{}] * 4)
    report = f"echo $CUDA_VISIBLE_DEVICES $WORLD_SIZE >rank-$RANK; until [ -e {gate}/open ]; do "
    report += "sleep 0.05; done"
    flags = [*LOCAL, "--check", "off", "--gpus-per-trial", width, "--nproc-per-node", width]
    sweep = dtrain.start("sweep", *flags, "--grid", "n=1,2,3,4,5", "--", "sh", "-c", report)
    assert set(sweep.wait_to_say(r"starts on GPU ([\d,]+)", len(lanes))) == lanes
    sweeps.let_pass(gate)
    sweep.finish()
    seen = [path.read_text().split() for path in dtrain.project.glob("out/trial-*/rank-*")]
    assert len(seen) == 5 * width
    assert {tuple(one) for one in seen} == {(lane, str(width)) for lane in lanes}


def test_a_script_gets_a_worker_on_each_of_its_trials_gpus(dtrain, tools):
    nvidia_smi.install(tools, [{}] * 4)
    dtrain.write("train.py", "import os\nopen('rank-' + os.environ['RANK'], 'w')")
    flags = ["sweep", *LOCAL, "--check", "off", "--grid", "n=1", "--script", "train.py"]
    dtrain(*flags, "--gpus-per-trial", 2)
    assert len(list(dtrain.project.glob("out/trial-001/rank-*"))) == 2
    said = dtrain(*flags, "--gpus-per-trial", 8, code=1).stderr
    assert "has 4 GPUs, and --gpus-per-trial is 8" in said


def test_setup_runs_once_and_trials_share_what_it_made_but_not_what_they_write(dtrain):
    dtrain.write("config.txt", "original\n")
    dtrain.write("shards/0", "data\n")
    dtrain.write(".gitignore", "shards/")
    setup = f"echo once >>{dtrain.folder}/setups; python3 -m venv --without-pip .venv; "
    setup += "mkdir made; head -c 2000000 /dev/zero >made/large; echo small >made/small"
    job = "cat config.txt shards/0 made/small >seen; echo {n} >>config.txt; echo {n} >made/own; "
    job += 'wc -c <made/large >>seen; basename "$VIRTUAL_ENV" >>seen'
    flags = [*LOCAL, "--setup", setup, "--data", "shards", "--then", "cp made/own {trial}.txt"]
    dtrain("sweep", *flags, "--grid", "n=1,2,3", "--", "sh", "-ec", job)
    assert (dtrain.folder / "setups").read_text() == "once\n"
    for number in (1, 2, 3):
        folder = dtrain.project / f"out/trial-00{number}"
        assert (folder / "seen").read_text() == "original\ndata\nsmall\n2000000\n.venv\n"
        assert (folder / f"trial-00{number}.txt").read_text() == f"{number}\n"
        assert not (folder / "made/large").exists() and not (folder / ".venv").exists()


def test_a_setup_that_fails_ends_it_at_once(dtrain):
    done = dtrain("sweep", *LOCAL, "--setup", "exit 5", "--grid", "n=1,2", "--", "true", code=5)
    assert "setup" in done.stderr and not dtrain.json("status", code=None)["nodes"]


def test_stop_keeps_the_saves_and_resume_goes_on_from_them(dtrain, gate):
    flags = [*LOCAL, "--name", "rates", "--grid", "lr=0.1,0.2,0.3"]
    sweep = dtrain.start("sweep", *flags, *sweeps.script(dtrain, *LR, "--gate", gate))
    sweeps.let_pass(gate, 1)
    wait_for(lambda: 2 in sweeps.saves_on_laptop(dtrain))
    dtrain("stop", "rates")
    assert re.search(r"succeeded.*\n.*stopped.*\n.*queued", sweep.finish(1))
    sweeps.let_pass(gate)
    trials = dtrain.json("resume", "rates")["trials"]
    for trial in trials:
        sweeps.assert_trained_once_through(trial)
    assert [sweeps.result(trial)["after"] for trial in trials] == [0, 5, 0]


def test_a_killed_agent_takes_its_trials_up_again(dtrain, gate):
    flags = [*LOCAL, "--json", "--grid", "lr=0.1,0.2,0.3"]
    sweep = dtrain.start("sweep", *flags, *sweeps.script(dtrain, *LR, "--gate", gate))
    wait_for(lambda: sweeps.saves_on_laptop(dtrain))
    for pid in processes_with(f"serve.*{dtrain.state(0)}"):
        os.kill(pid, signal.SIGKILL)
    sweep.wait_to_say("trial-001 starts", 2)
    sweeps.let_pass(gate)
    sweep.finish()
    trials = json.loads(sweep.out.read_text())["trials"]
    for trial in trials:
        sweeps.assert_trained_once_through(trial)
    assert [sweeps.result(trial)["after"] for trial in trials] == [5, 0, 0]


@pytest.mark.parametrize("ending", [["destroy", "--yes"], ["destroy", "--all", "--yes"], ["stop"]])
def test_ending_a_sweep_that_has_no_supervisor_keeps_its_finished_trials(dtrain, gate, ending):
    command = ["sweep", *LOCAL, "--json", "--grid", "lr=0.1,0.2,0.3"]
    command += sweeps.script(dtrain, *LR, "--gate", gate)
    sweep = dtrain.start(*command)
    sweep.wait_to_say("trial-001 starts")
    sweep.kill()
    sweeps.let_pass(gate, 2)
    wait_for(lambda: len(list(dtrain.workspace(0).glob(".dtrain/sweeps/*/*/results"))) == 2)
    dtrain.json(*ending, "--provider", "local")
    states = [row["state"] for row in sweeps.table(dtrain.project / "out")]
    assert states == ["succeeded", "succeeded", "stopped"] and not dtrain.workspace(0).exists()
    sweeps.let_pass(gate)
    again = dtrain(*command)
    assert "2 of 3 trials are finished" in again.stderr
    for trial in json.loads(again.stdout)["trials"]:
        sweeps.assert_trained_once_through(trial)


def test_sweeps_that_share_a_folder_never_take_each_others_trials(dtrain, gate):
    def sweep(word, values, code=0):
        job = f"echo {word}{{n}} >said"
        return dtrain("sweep", *LOCAL, "--grid", f"n={values}", "--", "sh", "-c", job, code=code)

    def said(pattern):
        return sorted(path.read_text().strip() for path in dtrain.project.glob(f"{pattern}/said"))

    (dtrain.project / "out").mkdir()
    sweep("a", "1,2")
    assert "code: 0 files" in sweep("b", "1").stderr
    assert said("out/trial-*") == ["b1"] and said("out/earlier-*/trial-*") == ["a1", "a2"]
    sweep("a", "1,2")
    assert said("out/trial-*") == ["a1", "a2"]
    script = sweeps.script(dtrain, *LR, "--gate", gate)
    dtrain.start("sweep", *LOCAL, "--grid", "lr=0.1", *script).wait_to_say("trial-001 starts")
    assert "which has not ended" in sweep("b", "1", code=1).stderr


def test_a_finished_sweep_is_ranked_by_a_figure_that_was_not_asked_for_at_first(dtrain):
    job = ["--", "sh", "-c", "echo 'train accuracy: 0.99 | val accuracy: {n}'"]
    flags = ["sweep", *LOCAL, "--grid", "n=0.5,0.70,0.7"]
    assert "it has printed no acc" in dtrain(*flags, "--best", "acc:max", *job).stderr
    ranked = dtrain(*flags, "--best", "val_accuracy:max", *job).stdout
    assert "trial-002 (n=0.70), with val_accuracy 0.7, which 1 other trial printed too" in ranked
    assert len(dtrain.json("runs")) == 1


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("save", ["succeeded", "failed"]),
        ("{trial}", ["succeeded"] * 2),
        ("cache", ["succeeded"] * 2),
    ],
)
def test_a_trial_that_goes_on_from_anothers_save_has_failed(dtrain, name, states):
    dtrain.write(
        "train.py",
        """
        import pathlib, sys, time
        save = pathlib.Path(sys.argv[1])
        log = pathlib.Path("train.log")
        for step in [20] if save.exists() and save.name != "cache" else [1, 2, 3, 20]:
            print(f"step {step} loss 1")
            while not log.exists() or f"step {step} " not in log.read_text():
                time.sleep(0.05)
        save.touch()
        """,
    )
    flags = [*LOCAL, "--grid", "n=1,2", "--script", "train.py", "--", dtrain.folder / name]
    trials = dtrain.json("sweep", *flags, code=int("failed" in states))["trials"]
    assert [trial["state"] for trial in trials] == states
    assert name != "save" or "put {trial} in that path" in trials[1]["cause"]


def test_a_trial_rewrites_only_its_own_copy_and_is_told_of_where_it_cannot_have_one(dtrain):
    shared = dtrain.folder / "shared"
    job = 'head -c 1 cache >seen; echo {n} >cache; echo {n} >"$1"'
    flags = [*LOCAL, "--grid", "n=1,2", "--setup", "yes | head -c 2000000 >cache"]
    said = dtrain("sweep", *flags, "--", "sh", "-c", job, "sh", shared).stderr
    assert [path.read_text() for path in dtrain.project.glob("out/trial-*/seen")] == ["y", "y"]
    assert re.findall(r"all trials on this node share (\S+),", said) == [str(shared)]


@pytest.mark.slow
def test_stop_early_ends_a_trial_that_trails_and_no_other(dtrain):
    dtrain.write(
        "train.py",
        """
        import sys, time
        floor = float(sys.argv[1])
        for step in range(1, 11):
            print(f"step {step}/10 loss 1 accuracy: {floor + step / 100}")
            time.sleep(3600 if floor < 0.2 and step == 4 else 0.06)
        """,
    )
    flags = [*LOCAL, "--grid", "floor=0.5,0.6,0.7,0.1,0.8", "--best", "accuracy:max"]
    trials = dtrain.json("sweep", *flags, "--stop-early", "--script", "train.py", "--", "{floor}")
    assert [(trial["params"]["floor"], trial["state"]) for trial in trials["trials"]] == [
        *[(floor, "succeeded") for floor in ("0.8", "0.7", "0.6", "0.5")],
        ("0.1", "stopped-early"),
    ]


def test_a_job_file_holds_it_all_and_a_sample_is_always_the_same(dtrain):
    dtrain.write(
        "dtrain.yaml",
        """
        provider: local
        grid:
          lr: [1e-3, 0.10, 3e-4]
          seed: [0, 1, 2, 3]
        sample: 4
        best: loss:min
        script: trial.py
        args: [--lr, "{lr}", --seed, "{seed}"]
        """,
    )
    sweeps.script(dtrain)
    drawn = {name: trial["params"] for name, trial in by_id(dtrain.json("sweep")).items()}
    assert len({str(params) for params in drawn.values()}) == 4
    assert {params["lr"] for params in drawn.values()} <= {"1e-3", "0.10", "3e-4"}
    more = dtrain("sweep", "--json", "--sample", 5)
    assert "4 of 5 trials are finished" in more.stderr
    narrowed = dtrain.json("sweep", "--grid", "lr=0.2")["trials"]
    assert len(narrowed) == 4
    assert {trial["params"]["lr"] for trial in narrowed} == {"0.2"}
    assert "dtrain sweep" in dtrain("launch", code=2).stderr


AWKWARD = ["=1+1", "a; b", "$(touch ran)", 'it\'s "so"', "@x", "-1", "{n}", "é, ü", "two\nlines"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_values_stay_text_in_commands_and_in_the_table(dtrain, form):
    quoted = ['"' + value.replace('"', '""') + '"' for value in AWKWARD]
    lines = ["v", *quoted] if form == "csv" else [json.dumps({"v": value}) for value in AWKWARD]
    dtrain.write("listed", "\n".join(lines))
    job = """printf '%s|' {v} "{v}" 'x{v}' "$1" "$V" "$DTRAIN_PARAM_v" >got"""
    flags = [*LOCAL, "--trials", "listed", "-e", "V={v}", "--then", "printf %s {v} >>got"]
    trials = dtrain.json("sweep", *flags, "--", "sh", "-c", job, "sh", "{v}")["trials"]
    out = dtrain.project / "out"
    for trial, value in zip(trials, AWKWARD, strict=True):
        assert trial["params"] == {"v": value}
        got = (out / trial["id"] / "got").read_text()
        assert got == "|".join([value, value, f"x{value}", *[value] * 4])
    assert not list(out.rglob("ran"))
    assert [row["v"] for row in sweeps.table(out)] == [
        f"'{value}" if value[0] in "=@" else value for value in AWKWARD
    ]


def test_a_spreadsheets_headings_fit_in_any_case_and_other_braces_are_the_scripts(dtrain):
    dtrain.write("listed.csv", "\ufeffLR; Seed\r\n1e-3; 0\r\n;\r\n")
    words = ["echo", "{lr}", "{seed}", "{epoch}.ckpt"]
    done = dtrain("sweep", *LOCAL, "--trials", "listed.csv", "--", *words)
    assert "the script gets {epoch} as it is" in done.stderr
    assert "1e-3 0 {epoch}.ckpt" in dtrain("logs", "--trial", 1).stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "there is nothing to vary"),
        (["--grid", "lr"], "--grid takes NAME=VALUE"),
        (["--grid", "lr=1,,2"], "has an empty value"),
        (["--grid", "rate=1"], "there is no parameter for {lr}"),
        (["--grid", "lr=1", "--best", "loss"], "--best takes NAME:min or NAME:max"),
        (["--grid", "lr=1", "--stop-early"], "needs to know what is better"),
        ([f"--grid={name}={','.join('abcdefghij')}" for name in "vwxyz"], "the limit is 10000"),
        (["--trials", "absent.csv"], "absent.csv"),
    ],
)
def test_a_slip_is_named_before_anything_is_rented(dtrain, flags, complaint):
    assert complaint in dtrain("sweep", *LOCAL, *flags, "--", "echo", "{lr}", code=2).stderr
    assert not dtrain.json("runs")
