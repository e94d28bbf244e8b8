"""The tests of `make gpu-kit`. They use the first GPU, or where there is none the CPU and Gloo."""

import functools
import json
import os
import shutil
import site
import subprocess
import sys

import pytest

from support import Laptop

PYTHON = os.environ.get("PYTHON_EXEC") or sys.executable
FIRST_GPU = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
# PyTorch must number the GPUs as nvidia-smi does.
ONE_GPU = {"CUDA_VISIBLE_DEVICES": FIRST_GPU, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
ASK = """
import json, torch
print(json.dumps([torch.__version__, torch.cuda.is_available() and torch.cuda.get_device_name()]))
"""


def driver_has_a_gpu():
    listing = shutil.which("nvidia-smi") and subprocess.run(
        ["nvidia-smi", "-L"], capture_output=True
    )
    return bool(listing) and listing.returncode == 0


@functools.cache
def version_and_gpu():
    said = subprocess.check_output([PYTHON, "-c", ASK], env={**os.environ, **ONE_GPU}, text=True)
    version, gpu = json.loads(said.splitlines()[-1])
    if FIRST_GPU and not gpu and driver_has_a_gpu():
        raise pytest.UsageError(
            f"nvidia-smi lists a GPU, but PyTorch {version} in {PYTHON} cannot use it; "
            "name another Python in PYTHON, or set CUDA_VISIBLE_DEVICES= to test on the CPU"
        )
    if gpu and not driver_has_a_gpu():
        raise pytest.UsageError("dtrain finds GPUs with nvidia-smi; put one that works on the PATH")
    return version, gpu


def pytest_configure():
    version_and_gpu()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not version_and_gpu()[1]:
        pytest.skip("there is no GPU")


def pytest_terminal_summary(terminalreporter):
    version, gpu = version_and_gpu()
    where = f"{gpu} with NCCL" if gpu else "the CPU with Gloo. NO GPU WAS TESTED"
    terminalreporter.write_line(f"PyTorch {version} ran on {where}.")


@pytest.fixture
def on_gpu():
    return bool(version_and_gpu()[1])


@pytest.fixture
def dtrain(tmp_path):
    """With this machine's variables, through which PyTorch may be finding the driver."""
    laptop = Laptop(tmp_path)
    laptop.env = {
        **os.environ,
        **laptop.env,
        **ONE_GPU,
        "PATH": os.environ["PATH"],
        "PYTHON_EXEC": PYTHON,
        "PYTHONUSERBASE": site.getuserbase(),  # as HOME is the test's own
    }
    yield laptop
    # pytest shows this for a failure, on a machine that may be gone by the time that it is read.
    for command in (["status", "--json"], ["events"], ["logs"]):
        done = laptop(*command, code=None)
        print(done.stdout, done.stderr)
    laptop.close()
