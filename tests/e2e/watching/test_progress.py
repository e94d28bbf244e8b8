"""Progress, alerts, --notify and forward."""

import contextlib
import json
import re
import subprocess
import sys

import pytest

from doubles import nvidia_smi
from doubles.web import Reply, Server
from support import leave_order, pytorch_python, transformers_folder, wait_for
from support.portal import Portal
from support.spot import offer_machines
from support.watching import learner, make_it_say

pytestmark = pytest.mark.quick


@pytest.fixture
def webhook():
    def respond(request):
        server.posts.append(json.loads(request.body))
        return Reply(200, b"ok")

    with contextlib.closing(Server(respond)) as server:
        server.posts = []
        server.events = lambda: [post["event"] for post in server.posts]
        yield server


def test_ps_and_status_show_step_loss_time_and_cost(dtrain, vast):
    dtrain.rent_vast(vast, 1, dph_base=2.0)
    dtrain("deploy", "--metric", r"accuracy=accuracy is ([\d.]+)", *learner(dtrain))
    wait_for(lambda: (dtrain.json("status")["job"]["progress"] or {}).get("seconds_left"))
    job = dtrain.json("status")["job"]
    progress, cost = job["progress"], job["cost"]
    assert progress["loss"] == round(100 / (progress["step"] + 20), 4)
    assert (progress["total_steps"], progress["metrics"]) == (100_000, {"accuracy": 0.75})
    assert cost["per_hour"] >= 2
    to_come = cost["per_hour"] * progress["seconds_left"] / 3600
    assert cost["projected"] == pytest.approx(to_come, abs=0.1)
    for command in ("ps", "status"):
        shown = dtrain(command).stdout
        assert re.search(r"step \d+/100000, loss \S+, accuracy 0.75, \S+ left, .*about \$", shown)


@pytest.mark.torch
def test_lightnings_default_bar_is_read_and_leaves_the_log_clean(dtrain):
    source = """
        import lightning, os, sys, time, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.line = torch.nn.Linear(1, 1)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.001)

            def training_step(self, batch):
                print("long " * 30)
                time.sleep(0.05)
                self.log("train_loss", 0.25, prog_bar=True)
                self.trainer.should_stop = os.path.exists("enough")
                return self.line(batch).pow(2).mean()

        trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
        print(type(trainer.progress_bar_callback).__name__)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(30000, 1)))
    """
    dtrain.env.update(PYTHON_EXEC=str(pytorch_python()), PYTHONPATH=transformers_folder())
    dtrain.rent_local(1)
    dtrain.deploy_python(source)
    wait_for(lambda: (dtrain.json("status")["job"]["progress"] or {}).get("seconds_left"))
    progress = dtrain.json("status")["job"]["progress"]
    assert (progress["total_steps"], progress["loss"]) == (30000, 0.25)
    (dtrain.workspace(0) / "enough").touch()
    log = dtrain.finished_logs()
    assert "RichProgressBar" in log and "\x1b" not in dtrain("logs", "--raw").stdout
    assert {line for line in log.splitlines() if "long" in line} == {"[rank 0] " + "long " * 30}


@pytest.mark.parametrize("path", [None, "", "own", ":own:"])
@pytest.mark.parametrize("wrapper", ["", 'exec "$@"', 'PYTHONPATH=${PYTHONPATH:-own} exec "$@"'])
def test_the_hook_for_that_bar_leaves_python_as_it_was(dtrain, nodes, path, wrapper):
    dtrain.write("own/sitecustomize.py", "print('customized')")
    dtrain.write("run.sh", wrapper)
    report = """
        import os, sys
        print(repr(os.environ.get("PYTHONPATH")), sys.path, sys.modules.get("sitecustomize"))
        print("hooked", "ImportWatcher" in str(sys.meta_path))
    """
    dtrain.write("report.py", report)
    command = [*(["sh", "run.sh"] if wrapper else []), sys.executable, "report.py"]
    env = {} if path is None else {"PYTHONPATH": path}
    plain = subprocess.check_output(command, cwd=dtrain.project, env=dtrain.env | env, text=True)
    said = nodes.start_alone("--no-python", *command, **env).finish()
    assert plain.replace("hooked False", f"hooked {'PYTHONPATH' not in wrapper}") in said


def test_the_next_epochs_low_step_is_not_taken_for_starting_over(dtrain):
    source = """
        import os, pathlib, time

        saved = pathlib.Path("ckpt/model.pt")
        epoch = int(saved.exists())
        for step in range(0, 60 if epoch else 1251, 10):
            print(f"Epoch: [{epoch}][{step:4}/1251]\\tLoss 6.9")
            time.sleep(0.1 * epoch)
        if not epoch:
            time.sleep(0.5)
            saved.parent.mkdir(exist_ok=True)
            saved.write_text("weights")
            while not os.path.exists(".cache/crash"):
                time.sleep(0.05)
            raise SystemExit(1)
    """
    dtrain.rent_local(1)
    dtrain.deploy_python(source, "--checkpoint-dir", "ckpt", "--settle", "300ms")
    wait_for(lambda: "committed checkpoint" in dtrain("logs").stderr, "the save")
    leave_order(dtrain.workspace(0), "crash")
    job = dtrain.json("wait")["job"]
    assert (job["attempt"], job["progress"]["step"]) == (2, 50)
    assert dtrain.events("alert") == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--metric", "accuracy"], "NAME=REGEX"),
        (["--metric", "accuracy=(["], "accuracy"),
        (["--notify", "hooks.example.test"], "--notify takes an http"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_runs(dtrain, flags, cause):
    dtrain.rent_local(1)
    assert cause in dtrain.deploy_shell("true", *flags, code=2).stderr
    assert dtrain.json("status")["job"] is None


@pytest.mark.slow
def test_a_nan_loss_and_a_throttled_gpu_raise_events(dtrain, tools):
    nvidia_smi.install(tools, [{"clocks_event_reasons.active": "0x20"}])
    dtrain.rent_local(1)
    dtrain("deploy", *learner(dtrain))
    make_it_say(dtrain.workspace(0), "{'loss': nan, 'epoch': 1.5}\n{'loss': 0.5}")
    wait_for(lambda: len(dtrain.events("alert")) == 2, "two alerts")
    throttled, diverged = sorted(dtrain.events("alert"))
    assert throttled == "node 0: GPU 0 is throttled: too hot"
    assert diverged.startswith("rank 0's loss is NaN")


@pytest.mark.sanitized
def test_with_no_laptop_the_lead_tells_of_the_end(dtrain, webhook):
    dtrain.rent_local(2)
    script = "until [ -e go ]; do sleep 0.1; done; echo '<!channel>'; exit 3"
    dtrain.deploy_shell(script, "--max-restarts", 0, "--notify", f"{webhook.endpoint}/secret-path")
    (dtrain.workspace(1) / "go").touch()
    (post,) = wait_for(lambda: webhook.posts, "the news")
    job = dtrain.json("status")["job"]
    assert (post["event"], post["job"]) == ("failed", job["id"])
    assert re.match(rf"job {job['id']} failed: rank 1.* 3", post["text"])
    assert "secret-path" not in json.dumps(job) + dtrain("logs").stderr


def test_launch_tells_of_a_lost_node_and_once_of_the_end(dtrain, vast, run, webhook):
    offer_machines(vast, 3)
    port = webhook.server_port
    with contextlib.ExitStack() as portals:
        portals.callback(Portal(port, vast.laptop).close)
        dtrain.env["DTRAIN_NOTIFY"] = webhook.endpoint
        run.process = dtrain.start("launch", "-n", 2, "--spot", *learner(dtrain))
        run.process.wait_to_say("committed checkpoint")
        portals.callback(Portal(port, run.machine(0).host.network).close)
        vast.preempt(run.machine(1).id)
        run.process.wait_to_say("attempt 2")
        run.finish()
    assert webhook.events() == ["lost", "succeeded"]
    assert "node 1" in webhook.posts[0]["text"]


def test_the_lead_tells_when_the_budget_nears_its_end(dtrain, vast, webhook):
    (machine,) = dtrain.rent_vast(vast, 1, dph_base=36.0)
    with contextlib.closing(Portal(webhook.server_port, machine.host.network)):
        dtrain(
            "deploy", "--budget", 1.6, "--grace", 5, "--notify", webhook.endpoint, *learner(dtrain)
        )
        wait_for(lambda: webhook.posts, "the news")
    assert webhook.events()[0] == "budget" and "80% of" in webhook.posts[0]["text"]


@pytest.mark.sanitized
def test_forward_reaches_a_port_on_a_nodes_own_loopback(dtrain, vast):
    dtrain.rent_vast(vast, 1)
    content = dtrain.write("big", bytes(range(256)) * 20_000).read_bytes()
    dtrain.deploy_shell("exec python3 -u -m http.server --bind 127.0.0.1 6006")
    dtrain.wait_for_log("Serving HTTP")

    def download(forward):
        (url,) = forward.wait_to_say(r"(http://\S+)\n")
        return subprocess.run([*vast.enter, "curl", "-s", f"{url}big"], capture_output=True)

    forward = dtrain.start("forward", 6006)
    assert [download(forward).stdout == content for _ in range(2)] == [True, True]
    astray = dtrain.start("forward", "0:6007")
    assert download(astray).returncode != 0
    astray.wait_to_say("node 0: .*6007")
    assert "PORT or LOCAL_PORT:PORT" in dtrain("forward", "tensorboard", code=2).stderr
