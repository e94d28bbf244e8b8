"""What pip and uv call to build dtrain from a checkout, as PEP 517 lays down.

It needs no root, and installs no system package: it names those that are missing.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def choose_processors() -> list[str]:
    """Rented machines are x86-64, so that agent is needed. Arm's is built if it can be."""
    has_arm_compiler = shutil.which("aarch64-linux-gnu-gcc")
    return ["x86_64", "aarch64"] if has_arm_compiler else ["x86_64"]


def check_this_system() -> None:
    if sys.platform != "linux" or not shutil.which("apt-get"):
        sys.exit(
            "dtrain is built from Debian's libraries, which takes Linux with apt. Elsewhere, "
            "install a wheel or use the container image: see docs/install.md"
        )
    groups = ["portable", "cross"] if platform.machine() == "aarch64" else ["portable"]
    if missing := output_of("scripts/install-packages", "--missing", *groups):
        sys.exit(f"dtrain cannot be built until you run: sudo apt-get install {missing}")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    check_this_system()
    processors = " ".join(choose_processors())
    jobs = len(os.sched_getaffinity(0))
    target = f"wheel-{platform.machine()}"
    try:
        said = output_of("make", "-s", f"-j{jobs}", f"PROCESSORS={processors}", target)
    except subprocess.CalledProcessError:
        sys.exit("dtrain could not be built: the cause is above")
    return Path(shutil.copy(said.splitlines()[-1], wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = "dtrain-" + output_of("make", "-s", "version")
    archive = Path(sdist_directory, f"{name}.tar.gz")
    output_of("git", "archive", f"--prefix={name}/", f"--output={archive}", "HEAD")
    return archive.name
