"""Files that a released build wrote."""

import tarfile
from pathlib import Path

from support import AGENT

HERE = Path(__file__).parent
# A store remembers its folder's path, so the project has to be at the same one on every machine.
BIND = 'mount --bind . /mnt && cd /mnt && exec "$@"'
AGENT_AT_A_FIXED_PATH = ("unshare", "--mount", "sh", "-c", BIND, "-", AGENT, "run")


def unpack(name, folder):
    folder.mkdir(mode=0o700, exist_ok=True)
    with tarfile.open(HERE / f"{name}.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member  # modes are part of the record
        archive.extractall(folder)
