"""`make install`, and completion in real shells."""

import contextlib
import re
import subprocess

import pytest

from real.terminal import Terminal
from support import BUILD, REPOSITORY, files_in

pytestmark = [pytest.mark.static, pytest.mark.xdist_group("install")]


def make(*words):
    """`--old-file` keeps it from linking the programs anew under the other tests."""
    command = ["make", "-sC", REPOSITORY, f"BUILD={BUILD}", "--old-file=all", *words]
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    root = tmp_path_factory.mktemp("staged here")
    make("install", f"DESTDIR={root}", "PREFIX=/opt/dt")
    return root / "opt/dt"


def test_install_puts_everything_under_the_prefix(prefix):
    assert sorted(files_in(prefix)) == [
        "bin/dtrain",
        "bin/dtrain-agent",
        "share/bash-completion/completions/dtrain",
        "share/man/man1/dtrain-agent.1",
        "share/man/man1/dtrain.1",
        "share/zsh/site-functions/_dtrain",
    ]
    version = subprocess.check_output([prefix / "bin/dtrain", "--version"], text=True)
    in_git = (
        subprocess.run(["git", "--git-dir=.git", "rev-parse", "HEAD"], cwd=REPOSITORY).returncode
        == 0
    )
    commit = r" \([0-9a-f]{12}(-dirty)?\)" if in_git else ""
    assert re.fullmatch(rf"dtrain [\d.]+{commit}\n", version)


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", ". share/bash-completion/completions/dtrain"),
        ("zsh -f", "fpath+=$PWD/share/zsh/site-functions; autoload compinit; compinit -uD"),
    ],
    ids=["bash", "zsh"],
)
def test_tab_completes_commands_flags_and_files(dtrain, prefix, shell, setup):
    dtrain.write("train_me.py", "")
    dtrain.env["PATH"] += f":{prefix}/bin"
    with contextlib.closing(Terminal(dtrain, columns=200)) as terminal:
        terminal.run(shell)
        terminal.run(f"cd '{prefix}'; {setup}; cd -; echo ready$?")
        terminal.wait_to_show("ready0")
        terminal("send-keys", "dtrain lau", "Tab", "--scr", "Tab", "trai", "Tab", "--det", "Tab")
        terminal.wait_to_show("dtrain launch --script train_me.py --detach")
        terminal("send-keys", "--", "--check qu", "Tab")
        terminal.wait_to_show("--detach --check quick")
