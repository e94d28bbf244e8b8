"""The released build, and files that it wrote."""

import functools
import subprocess
import tarfile
from pathlib import Path

from support import AGENT, REPOSITORY

HERE = Path(__file__).parent
# A store remembers its folder's path, so the project has to be at the same one on every machine.
BIND = 'mount --bind . /mnt && cd /mnt && exec "$@"'
AGENT_AT_A_FIXED_PATH = ("unshare", "--mount", "sh", "-c", BIND, "-", AGENT, "run")


@functools.cache
def programs():
    """The folder of the released dtrain and dtrain-agent."""
    return Path(subprocess.check_output([REPOSITORY / "scripts/find-released"], text=True).strip())


def unpack(name, folder):
    folder.mkdir(mode=0o700, exist_ok=True)
    with tarfile.open(HERE / f"{name}.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member  # modes are part of the record
        archive.extractall(folder)
