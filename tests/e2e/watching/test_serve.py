"""`dtrain serve`: its page in a real browser, its JSON, its metrics and its guards."""

import contextlib
import os
import re
import signal
import subprocess

import pytest

from doubles import nvidia_smi
from real.browser import Browser
from support import processes_with, wait_for
from support.spot import offer_machines
from support.watching import HOSTILE, Dashboard, learner, make_it_say

AS_TEXT = r'<img src=x onerror="window.hit=1">\ \x1b]0;retitled\x07"end'
LINES = "Chart.getChart('{}-chart').data.datasets.map(line => line.data.length)"
MACHINES = "[...document.querySelectorAll('#nodes tr')].map(row => row.dataset.machine)"


@pytest.fixture
def browser(dtrain, vast):
    with contextlib.closing(Browser(dtrain.folder / "browser", vast.laptop)) as browser:
        yield browser


def test_a_browser_follows_a_job_through_a_preemption(dtrain, vast, run, browser):
    offer_machines(vast, 3, gpus=[{"name": HOSTILE, "utilization.gpu": 88}])
    flags = ["-n", 2, "--spot", "--budget", 5, "--check", "off"]
    run.process = dtrain.start("launch", *flags, *learner(dtrain))
    run.process.wait_to_say("committed checkpoint")
    browser.open(Dashboard(dtrain).url)
    first = [str(run.machine(slot).id) for slot in range(2)]
    wait_for(lambda: browser.texts("#state") == ["running"] and browser.value(MACHINES) == first)
    wait_for(lambda: len(browser.value(LINES.format("load"))) == 2, "each node's load")
    (points,) = wait_for(lambda: browser.value(LINES.format("loss")), "a loss curve")
    assert browser.texts("#cost strong")[0].endswith("of $5.00")

    vast.preempt(run.machine(0).id)
    run.process.wait_to_say("attempt 2")
    second = [str(run.machine(0).id), first[1]]
    wait_for(lambda: browser.value(MACHINES) == second != first, "the replacement")
    wait_for(lambda: len(browser.value(LINES.format("loss"))) == 2, "the new attempt's curve")
    assert browser.value(LINES.format("loss"))[0] >= points
    wait_for(lambda: browser.texts("#events .preempted") and browser.texts("#events .started")[1:])

    make_it_say(run.machine(0).host.path("/workspace"), HOSTILE)
    browser.type("#search", "ONERROR")
    assert (
        re.fullmatch(r"\[rank \d\] (.*)", *wait_for(lambda: browser.texts("#log div")))[1]
        == AS_TEXT
    )
    assert browser.texts("#nodes td:nth-child(3)") == [f"0 · {AS_TEXT}"] * 2
    assert not browser.value("window.hit || document.images.length")
    browser.type("#search", "\ue003" * len("ONERROR"))
    browser.click("#rank option[value='1']")
    assert {line[:8] for line in browser.texts("#log div")} == {"[rank 1]"}

    background = "getComputedStyle(document.body).backgroundColor"
    light = browser.value(background)
    browser.click("#theme")
    assert browser.value(background) != light
    browser.resize(390, 800)
    wait_for(lambda: browser.value("document.documentElement.scrollWidth") == 390, "a phone's fit")
    loaded = browser.value("performance.getEntriesByType('resource').map(one => one.name)")
    assert all(name.startswith("http://127.0.0.1:") for name in loaded)
    assert not browser.errors()
    run.finish()
    wait_for(lambda: browser.texts("#state") == ["succeeded"], "the end")


def keys_of(value):
    if isinstance(value, dict):
        return {key: keys_of(inner) for key, inner in value.items()}
    return [keys_of(inner) for inner in value] if isinstance(value, list) else None


@pytest.mark.sanitized
def test_json_and_metrics_tell_of_the_job_and_of_what_came_before(dtrain, tools):
    nvidia_smi.install(tools, [{"name": HOSTILE, "utilization.gpu": 50}])
    dtrain.rent_local(1)
    dtrain("deploy", "--metric", r"accuracy=accuracy is ([\d.]+)", *learner(dtrain))
    dtrain.wait_for_log("step 50/")
    dashboard = Dashboard(dtrain)
    losses = wait_for(lambda: dashboard.json("/api/curves")["loss"], "the curve")
    assert losses[0][1] < 40, "the agent kept what nobody watched"
    assert keys_of(dashboard.json("/api/status")) == keys_of(dtrain.json("status"))

    metrics = dashboard.get("/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    model = AS_TEXT.replace("\\", "\\\\").replace('"', '\\"')
    assert f'gpu="0",model="{model}"}} 0.5\n' in metrics and "\x1b" not in metrics
    assert re.search(r'^dtrain_job_metric{.*name="accuracy"} 0.75$', metrics, re.M)
    assert re.search(r"^dtrain_job_planned_steps{.*} 100000$", metrics, re.M)


def test_a_node_is_not_called_down_before_its_first_answer_is_due(dtrain):
    dtrain.rent_local(1)
    agents = processes_with(str(dtrain.state(0)))
    for pid in agents:
        os.kill(pid, signal.SIGSTOP)
    try:
        dashboard = Dashboard(dtrain)
        metrics = dashboard.get("/metrics").text
        (node,) = dashboard.json("/api/status")["nodes"]
    finally:
        for pid in agents:
            os.kill(pid, signal.SIGCONT)
    assert (node["state"], node["problem"]) == ("connecting", None)
    assert "dtrain_node_up{" not in metrics
    wait_for(lambda: re.search(r"^dtrain_node_up{.*} 1$", dashboard.get("/metrics").text, re.M))
    assert dashboard.json("/api/status")["nodes"][0]["state"] == "ready"


@pytest.mark.sanitized
def test_on_loopback_it_only_reads_and_only_for_its_own_name(dtrain):
    dtrain.rent_local(1)
    dashboard = Dashboard(dtrain)
    assert dashboard.url.startswith("http://127.0.0.1:")
    for host in ("localhost:1", "127.0.0.1", "[::1]:8420"):
        assert dashboard.get("/api/status", Host=host).status == 200
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "a@localhost"):
        assert dashboard.get("/api/status", Host=host).status == 403
    assert dashboard.get("/api/status", "POST").status == 405
    assert dashboard.get("/../etc/passwd").status == 404
    port = dashboard.url.split(":")[2].strip("/")
    assert "--port 0" in dtrain("serve", "--port", port, code=1).stderr
    assert "numeric address" in dtrain("serve", "--listen", "my-laptop", code=2).stderr


def test_on_another_address_it_needs_its_token(dtrain, vast):
    dtrain.rent_vast(vast, 1)
    token = re.search(r"token=(\w{32})$", (url := Dashboard(dtrain, "--listen", "0.0.0.0").url))[1]
    base = f"http://127.0.0.1:{url.split(':')[2].split('/')[0]}"

    def status_of(path, *flags):
        curl = ["curl", "-so", "/dev/null", "-w", "%{http_code}", *flags, base + path]
        return int(subprocess.check_output([*vast.enter, *curl], env=dtrain.env))

    assert {status_of(path) for path in ("/", "/metrics", "/api/log", f"/?token={token}0")} == {401}
    assert status_of("/metrics", "-H", f"Authorization: Bearer {token}") == 200
    assert status_of(f"/?token={token}", "--location", "--cookie", "") == 200
