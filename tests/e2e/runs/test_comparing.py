"""Runs and trials in a real browser, and trials in `top`."""

import contextlib
import os
from pathlib import Path

import pytest

from real.browser import Browser
from real.terminal import Terminal
from support import DTRAIN, sweeps, wait_for
from support.spot import offer_machines
from support.watching import Dashboard

MARKUP = "<img src=x onerror=window.hit=1>"


@pytest.fixture
def browser(dtrain, vast):
    with contextlib.closing(Browser(dtrain.folder / "browser", vast.laptop)) as browser:
        browser.resize(1280, 900)
        yield browser


def curves(browser, chart):
    lines = browser.value(f"Chart.getChart('{chart}-chart').data.datasets.map(one => one.data)")
    return [[(point["x"], point["y"]) for point in line] for line in lines]


def keep_screenshot(browser, name):
    if folder := os.environ.get("DTRAIN_SCREENSHOTS"):
        Path(folder, name).write_bytes(browser.screenshot())


def test_a_browser_compares_two_finished_runs(dtrain, vast, browser):
    offer_machines(vast, 2, dph_base=100)
    script = sweeps.script(dtrain, "--steps", 30, "--pause", 0.06)
    dtrain("launch", "--name", "slow", "-e", f"NOTE={MARKUP}", *script, "--lr", 0.01)
    dtrain("launch", "--name", "fast", *script, "--lr", 0.05)
    dtrain("launch", "--provider", "local", "--", "sh", "-c", "exit 3", MARKUP, code=3)
    slow, fast, _ = dtrain.json("runs")
    dashboard = Dashboard(dtrain)
    browser.open(dashboard.url)

    wait_for(lambda: len(browser.texts("#legend > span")) == 2, "the two that have a loss")
    assert browser.texts("#legend > span") == [f"slow ({slow['id']})", f"fast ({fast['id']})"]
    assert browser.texts("#runs td:nth-child(4)") == ["failed", "succeeded", "succeeded"]
    assert MARKUP in browser.texts("#runs td:last-child")[0]
    for chart, offset in (("training", 0), ("validation", 0.5)):
        for line, lr in zip(curves(browser, chart), (0.01, 0.05), strict=True):
            assert len(line) > 10 and line[-1][0] == 30
            for step, loss in line:
                assert loss == pytest.approx((1 - 2 * lr) ** (2 * step) + offset, abs=1e-5)
    keep_screenshot(browser, "by-step.png")

    browser.click("#axis option[value=time]")
    assert all(1 < line[-1][0] < 60 for line in curves(browser, "training"))
    browser.click("#axis option[value=dollars]")
    for line, run in zip(curves(browser, "training"), (slow, fast), strict=True):
        assert line == sorted(line, key=lambda point: point[0])
        assert 0 < line[0][0] < line[-1][0] <= run["dollars"]
    browser.click("#logarithmic")
    keep_screenshot(browser, "by-dollars.png")

    browser.click(f"#runs input[value='{slow['id']}']")
    browser.value("location.reload()")
    wait_for(lambda: browser.texts("#legend > span") == [f"fast ({fast['id']})"], "the choice")
    browser.resize(390, 800)
    wait_for(lambda: browser.value("document.documentElement.scrollWidth") == 390, "a phone's fit")
    assert not browser.value("window.hit || document.images.length") and not browser.errors()


def test_a_browser_follows_a_sweep_and_compares_its_trials_afterwards(dtrain, vast, browser):
    gate = dtrain.folder / "gate"
    flags = ["--provider", "local", "--grid", "lr=0.01,0.1,50", "--grid", f"note={MARKUP}"]
    script = sweeps.script(dtrain, "--lr", "{lr}", "--pause", 0.06, "--gate", gate)
    sweep = dtrain.start("sweep", *flags, "--best", "val_loss:min", *script)
    sweeps.let_pass(gate, 1)
    sweep.wait_to_say("trial-002 starts")
    browser.open(Dashboard(dtrain).url)
    states = "#trials td:nth-child(3)"
    wait_for(lambda: browser.texts(states) == ["running", "succeeded", "queued"], "the trials")
    assert browser.texts("#trial-counts strong") == ["1 of 3"]
    assert browser.texts("#trials td:nth-child(5)") == [MARKUP] * 3
    keep_screenshot(browser, "sweep.png")

    sweeps.let_pass(gate)
    sweep.finish(1)
    dtrain("launch", "--provider", "local", "--", "true")
    wait_for(lambda: len(browser.texts("#runs tr")) == 2 and not browser.texts(states), "the next")
    browser.click("#runs button")
    wait_for(lambda: browser.texts(states) == ["succeeded", "succeeded", "failed"], "its trials")
    for number in (1, 2):
        browser.click(f"#trials input[value$='trial-00{number}']")
    wait_for(lambda: len(curves(browser, "training")) == 2, "their curves")
    assert [line[-1] for line in curves(browser, "training")] == [(10, 0.667608), (10, 0.011529)]
    keep_screenshot(browser, "trials.png")
    assert not browser.value("window.hit || document.images.length") and not browser.errors()


@pytest.mark.quick
def test_runs_are_served_when_the_provider_cannot_be_asked(dtrain):
    dtrain("launch", "--provider", "local", "--cluster", "other", *sweeps.script(dtrain))
    dashboard = Dashboard(dtrain)
    (run,) = dashboard.json("/api/runs")
    assert [run] == dtrain.json("runs") and "API key" in dashboard.json("/api/view")["problem"]
    assert dashboard.json(f"/api/run-curves?run={run['id']}")[-1][2:5] == [10, 0.011529, 0.511529]
    for query in ("run=..", f"run=../runs/{run['id']}", f"run={run['id']}&trial=1", ""):
        assert dashboard.get(f"/api/run-curves?{query}").status == 404


@pytest.mark.quick
def test_top_shows_the_trials_with_and_without_a_supervisor(dtrain):
    gate = dtrain.folder / "gate"
    script = sweeps.script(dtrain, "--lr", "{lr}", "--gate", gate)
    sweep = dtrain.start("sweep", "--provider", "local", "--grid", "lr=0.1,0.2,0.3,0.4", *script)
    sweeps.let_pass(gate, 1)
    sweep.wait_to_say(r"\[1/4\]")
    with contextlib.closing(Terminal(dtrain)) as terminal:
        terminal.run(f"{DTRAIN} top")
        terminal.wait_to_show(
            r"^trials 1 succeeded  1 running  2 queued",
            r"^trial-002 +running +0 +lr=0.2 +step 5, loss",
            r"^trial-001 +succeeded +0 +lr=0.1 +step 10, loss 0.011529",
        )
        sweep.kill()
        sweeps.let_pass(gate, 1)
        terminal.wait_to_show(r"^trial-002 +unfetched", r"^trial-003 +running +0 +lr=0.3 +step 5")
