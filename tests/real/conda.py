"""Programs that only conda-forge has."""

import functools
import subprocess
from pathlib import Path

import pytest

from support import REPOSITORY

NO_CONDA = 3  # as scripts/conda-create exits


@functools.cache
def from_conda(finder):
    """The path that this script prints. With no conda to install it, the test is skipped."""
    found = subprocess.run([REPOSITORY / "scripts" / finder], capture_output=True, text=True)
    if found.returncode == NO_CONDA:
        pytest.skip(found.stderr.strip())
    assert found.returncode == 0, found.stderr
    return Path(found.stdout.strip())
