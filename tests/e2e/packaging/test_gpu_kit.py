"""`make gpu-kit`, unpacked and run where little else is to be found."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from real.netns import Namespace
from support import BUILD, DTRAIN, REPOSITORY, pytorch_folders, pytorch_python

pytestmark = pytest.mark.torch

PYTEST_ALONE = re.compile(
    r"(_?pytest|pluggy|iniconfig|packaging|pygments|py|exceptiongroup|tomli)(\.py|-.*\.dist-info)?"
)
ABSENT_PROGRAMS = ("ssh", "ssh-keygen", "sshd", "cc", "gcc", "make", "git", "pgrep", "nvidia-smi")
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


def libraries_of(*programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {os.path.realpath(path) for path in re.findall(r"=> (/\S+)", listing)}


def files_to_hide():
    """dtrain's libraries, but for those that the shell, its tools and PyTorch have too."""
    ask = "import torch.distributed, hashlib, ctypes; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([pytorch_python(), "-c", ask], text=True)
    tools = [shutil.which(name) for name in ("bash", "tar", "setpriv", "mount")]
    libraries = libraries_of(DTRAIN) - libraries_of(*tools) - set(re.findall(r"/\S+", maps))
    assert any("libcjson" in path for path in libraries)
    return libraries | {path for path in map(shutil.which, ABSENT_PROGRAMS) if path}


def bare_machine(shown):
    """Commands for a new mount namespace, which leave of the usual places only what is shown."""
    commands = [["mount", "-t", "tmpfs", "none", "/mnt"]]
    for index, folder in enumerate(shown):
        commands.append(["mount", "--mkdir", "--bind", folder, f"/mnt/{index}"])
    for folder in (BUILD, REPOSITORY, "/root", "/home", "/tmp"):
        commands.append(["mount", "--mkdir", "-t", "tmpfs", "none", folder])
    for index, folder in enumerate(shown):
        commands.append(["mount", "--mkdir", "--bind", f"/mnt/{index}", folder])
    commands += [["mount", "--bind", "/dev/null", path] for path in files_to_hide()]
    return "\n".join(shlex.join(map(str, command)) for command in commands)


def test_the_kit_runs_with_no_network_checkout_libraries_or_root(tmp_path, namespaces):
    folder = tmp_path / "carried"
    shutil.copytree(BUILD / "bin", folder / "bin")
    subprocess.run([REPOSITORY / "scripts/make-gpu-kit", folder], check=True)
    assert (folder / "dtrain-gpu-kit.tar.gz").stat().st_size < 40e6
    # It needs nothing of the system's, so no glibc can be too old.
    alone = ["/lib/ld.so", "--library-path", "/lib", "/libexec/dtrain", "--version"]
    subprocess.run(["chroot", folder / "dtrain-gpu-kit", *alone], check=True)
    shutil.rmtree(folder / "dtrain-gpu-kit")

    (folder / "packages").mkdir()
    for source in Path(pytest.__file__).parents[1].iterdir():
        if PYTEST_ALONE.fullmatch(source.name):
            subprocess.run(["cp", "-r", source, folder / "packages"], check=True)
    visit = f"""
        test ! -e {shlex.quote(str(REPOSITORY / "Makefile"))}
        if /mnt/0/bin/dtrain --version; then exit 1; fi
        mkdir '/tmp/a folder' && cd '/tmp/a folder'
        tar -xzf /mnt/0/dtrain-gpu-kit.tar.gz
        PYTHONPATH=/mnt/0/packages dtrain-gpu-kit/run
    """
    script = (
        f"{bare_machine([folder, *pytorch_folders()])}\n{AS_NOBODY} sh -ec {shlex.quote(visit)}"
    )
    own_world = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    env = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "PYTHON": pytorch_python()}
    with contextlib.closing(Namespace()) as network:
        done = subprocess.run(
            [*network.enter, *own_world, "sh", "-ec", script],
            cwd="/",
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
    print(done.stdout)
    assert done.returncode == 0
    assert "9 passed, 2 skipped" in done.stdout and "NO GPU WAS TESTED" in done.stdout
