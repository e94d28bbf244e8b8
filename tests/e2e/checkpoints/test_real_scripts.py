"""Real frameworks lose their only machine twice, disk and all, with no --checkpoint-dir."""

import csv
import json
import re
import shutil
import subprocess

import pytest

from support import REPOSITORY, pytorch_python, transformers_folder, wait_for
from support.middlebox import free_ports
from support.spot import offer_machines

pytestmark = pytest.mark.torch

WORKERS = REPOSITORY / "tests/workers"
STEPS = 400
SAVE_EVERY = 20
TRAINING = ["--steps", str(STEPS), "--save-every", str(SAVE_EVERY)]
READ_EVENTS = """
import json, sys
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
events = [event for path in sys.argv[1:] for event in EventFileLoader(path).Load()]
print(json.dumps([[value.tag, event.step] for event in events for value in event.summary.value]))
"""
READ_WEIGHTS = """
import json, sys, torch
states = [torch.load(path)["state_dict"] for path in sys.argv[1:]]
print(json.dumps([{name: value.tolist() for name, value in state.items()} for state in states]))
"""


def libraries():
    return {"PYTHONPATH": transformers_folder(), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


def python(dtrain, *arguments, folder=None, **env):
    done = subprocess.run(
        [pytorch_python(), *arguments],
        cwd=folder,
        env={**dtrain.env, **libraries(), **env},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def train_undisturbed(dtrain, script):
    """Without dtrain, as a lone rank. Return the folder."""
    (folder := dtrain.folder / "undisturbed").mkdir()
    (folder / "hurry").touch()
    place = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    place.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_ports(1)[0]))
    python(dtrain, WORKERS / script, *TRAINING, folder=folder, **place)
    return folder


def wait_until_safe(run, step):
    def safe_step():
        assert run.process.poll() is None, run.process.said()
        found = run.dtrain.json("status")["job"]["safe_step"] or 0
        return found >= step and found

    return wait_for(safe_step, f"step {step} to be safe")


def train_through_two_preemptions(run, script):
    """Return the results, and the name of the script's best checkpoint."""
    dtrain = run.dtrain
    shutil.copy(WORKERS / script, dtrain.project)
    offer_machines(run.vast, 4)
    flags = ["--spot", "--output", dtrain.folder / "out", "--settle", "500ms"]
    flags += ["--resume-args", "--resume {checkpoint}"]
    flags += [word for name, value in libraries().items() for word in ("--env", f"{name}={value}")]
    run.process = dtrain.start("launch", *flags, "--script", script, "--", *TRAINING)

    def wait_for_start(times):
        return int(run.process.wait_to_say(r"starting after (\d+)\n", times, patience=180)[-1])

    start = wait_for_start(1)
    for starts in (2, 3):
        # Two saves on, the best one is no longer the newest.
        safe_step = wait_until_safe(run, start + 2 * SAVE_EVERY)
        machine = run.machine(0)
        run.vast.preempt(machine.id)
        run.delete(machine)
        start = wait_for_start(starts)
        assert start > safe_step - SAVE_EVERY, run.process.said()
    (best,) = re.findall(r"the best is \S*/(\S+)\n", run.finish("hurry"))
    return dtrain.folder / "out", best


def test_the_trainer_returns_its_best_model_and_its_whole_history(dtrain, run):
    out, best = train_through_two_preemptions(run, "hf_best_model.py")
    calm = train_undisturbed(dtrain, "hf_best_model.py")

    assert best == f"checkpoint-{SAVE_EVERY}"
    kept = {path.name for path in out.glob("trainer_output/checkpoint-*")}
    assert kept == {best, f"checkpoint-{STEPS}"}
    best_weights = (calm / "trainer_output" / best / "model.safetensors").read_bytes()
    assert (out / "final/model.safetensors").read_bytes() == best_weights
    for checkpoint in kept:
        name = f"trainer_output/{checkpoint}/model.safetensors"
        assert (out / name).read_bytes() == (calm / name).read_bytes(), name

    files = out.glob("trainer_output/runs/*/events.out.tfevents.*")
    history = json.loads(python(dtrain, "-c", READ_EVENTS, *files))
    for wanted, every in [("train/loss", 1), ("eval/loss", SAVE_EVERY)]:
        steps = {step for tag, step in history if tag == wanted}
        assert steps == set(range(every, STEPS + 1, every)), wanted


def test_lightning_returns_its_best_model_and_its_whole_history(dtrain, run):
    out, best = train_through_two_preemptions(run, "lightning_best_model.py")
    calm = train_undisturbed(dtrain, "lightning_best_model.py")

    assert best == f"best-step={SAVE_EVERY}.ckpt"
    names = [best, "last.ckpt"]
    assert sorted(path.name for path in out.glob("checkpoints/*")) == names
    files = [folder / "checkpoints" / name for folder in (out, calm) for name in names]
    weights = json.loads(python(dtrain, "-c", READ_WEIGHTS, *files))
    assert weights[:2] == weights[2:] and weights[0] != weights[1]

    tables = out.glob("lightning_logs/version_*/metrics.csv")
    rows = [row for path in tables for row in csv.DictReader(path.read_text().splitlines())]
    for column, every in [("loss", 1), ("val_loss", SAVE_EVERY)]:
        steps = {int(row["step"]) + 1 for row in rows if row.get(column)}
        assert steps == set(range(every, STEPS + 1, every)), column
