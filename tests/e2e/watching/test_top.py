"""`dtrain top` in a real tmux."""

import contextlib
import os
import re
import signal

import pytest

from doubles import nvidia_smi
from real.terminal import Terminal
from support import DTRAIN, processes_with, wait_for
from support.watching import HOSTILE, learner, make_it_say

TOP = f"sh -c 'echo $$ >pid; exec {DTRAIN} top'"
MODES = "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}"


@pytest.fixture
def terminal(dtrain):
    with contextlib.closing(Terminal(dtrain)) as terminal:
        yield terminal


@pytest.mark.sanitized
def test_it_shows_a_job_at_any_size_and_a_silent_node_as_stale(dtrain, tools, terminal):
    busy = {"utilization.gpu": 97, "memory.used": 12288, "temperature.gpu": 71, "power.draw": 402}
    nvidia_smi.install(tools, [busy, {"name": "\x1b]0;retitled\x07<b>"}])
    dtrain.rent_local(2)
    dtrain("deploy", "--check", "off", "--node-timeout", "10m", *learner(dtrain))
    terminal.run(TOP)
    terminal.wait_to_show(
        r"^default  running",
        r"^step \d+/100000 .* steps/s .* left",
        r"^loss [\d.]+ +█.*▁",
        r"checkpoint \d+m?s ago",
        r"^ +0 +0 RTX 4090 .* 97% +12.0/24G +71C +402W ok",
        r"^ +1 +1 \\x1b\]0;",
        r"attempt 1: starting 2 workers",
        r"^\[rank 1\] step \d+",
    )

    terminal("resize-window", "-x", 140, "-y", 70)
    terminal.wait_to_show(r"^LOG {100,}arrows")
    make_it_say(dtrain.workspace(1), HOSTILE)
    terminal.wait_to_show(re.escape(r'<img src=x onerror="window.hit=1">\ \x1b]0;retitled\x07"end'))
    assert "retitled" not in terminal.ask("#{pane_title}")
    terminal("resize-window", "-x", 20, "-y", 5)
    terminal.wait_to_show(r"\Adefault  running.*\nstep.*\nloss.*\n.*\nNODE.*\n\Z")
    terminal("resize-window", "-x", 80, "-y", 24)

    agents = processes_with(str(dtrain.state(1)))
    for pid in agents:
        os.kill(pid, signal.SIGSTOP)
    try:
        screen = terminal.wait_to_show(r"^ +1 +1 .* stale \d+s")
        step = int(re.search(r"^step (\d+)", screen, re.M)[1])
        wait_for(lambda: int(re.search(r"^step (\d+)", terminal.screen(), re.M)[1]) > step)
    finally:
        for pid in agents:
            os.kill(pid, signal.SIGCONT)
    terminal.wait_to_show(r"^ +1 +1 .* ok")


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM, signal.SIGABRT])
def test_the_terminal_is_left_as_it_was(dtrain, terminal, ending):
    dtrain.rent_local(1)
    modes = terminal.ask(MODES)
    terminal.run(f"ulimit -c 0; stty -g >before; {TOP}")
    terminal.wait_to_show(r"^default  no job", r"^ +0 +- CPU")
    assert terminal.ask(MODES) != modes
    if isinstance(ending, str):
        terminal("send-keys", ending)
    else:
        os.kill(int((dtrain.project / "pid").read_text()), ending)
    wait_for(lambda: terminal.ask(MODES) == modes, "the ordinary screen")
    terminal.run("stty -g | cmp - before && echo same$?")
    terminal.wait_to_show("same0")


def test_it_needs_a_terminal(dtrain):
    dtrain.rent_local(1)
    assert "top needs a terminal" in dtrain("top", code=2).stderr
