"""The check in `make lint` that each folder includes only those below it."""

import shutil
import subprocess

import pytest

from support import REPOSITORY

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("coordinator/job/x.c", "coordinator/cluster/node.h", None),
        ("coordinator/providers/new/x.c", "coordinator/machine/provider.h", None),
        ("coordinator/platforms/new/x.c", "coordinator/platforms/cloud/cloud.h", None),
        ("coordinator/job/x.c", "coordinator/cli/shared/command.h", "is not below it"),
        ("coordinator/providers/new/x.c", "coordinator/providers/vast/api.h", "is not below it"),
        ("agent/mesh/x.h", "agent/data/data.h", "is not below it"),
        ("coordinator/job/x.c", "agent/host/usage.h", "belongs to another program"),
        ("coordinator/attic/x.c", "common/err.h", "has no floor"),
    ],
)
def test_only_includes_that_point_down_pass(tmp_path, source, header, complaint):
    for folder in ["agent", "common", "coordinator", "lib", "proto", "storage", "docs"]:
        (tmp_path / folder).mkdir()
    shutil.copy(REPOSITORY / "docs/architecture.md", tmp_path / "docs")
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f'#include "{header}"\n')
    done = subprocess.run(
        [REPOSITORY / "scripts/check-floors", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == bool(complaint)
    assert complaint in done.stdout if complaint else done.stdout == ""
