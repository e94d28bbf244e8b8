"""Runs vast.ai's own CLI against the double."""

import json
import os
import subprocess
import sys
from pathlib import Path

from real import netns

PROGRAM = Path(sys.executable).with_name("vastai")


def unavailable():
    """Why the CLI cannot be run here, or None."""
    if not PROGRAM.exists():
        return "the official CLI is not installed (pip install vastai)"
    return netns.unavailable()


class OfficialCli:
    """Always in the laptop's namespace, from which nothing but the double can be reached."""

    def __init__(self, vast, home):
        assert vast.laptop, "the official CLI needs the namespaces of real_instances=True"
        self._vast = vast
        self.home = Path(home)
        self.key_file = self.home / ".config/vastai/vast_api_key"
        self.key_file.parent.mkdir(parents=True, exist_ok=True)
        self.key_file.write_text(vast.api_key)
        # Without this, the first command asks users/current whether the account is a host's.
        self.key_file.with_name("vast_role").write_text("client")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_CACHE_HOME": str(self.home / ".cache"),
            "XDG_STATE_HOME": str(self.home / ".local/state"),
            "XDG_DATA_HOME": str(self.home / ".local/share"),
            "VAST_URL": vast.url,
            "VASTAI_NO_UPDATE_CHECK": "1",
        }

    def run(self, *arguments):
        """A CompletedProcess. The CLI exits 0 after HTTP errors, so look at what it did."""
        return subprocess.run(
            [*self._vast.laptop.enter, PROGRAM, *map(str, arguments)],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def json(self, *arguments):
        """What the command prints with --raw."""
        done = self.run(*arguments, "--raw")
        assert done.returncode == 0 and done.stdout, done.stderr
        return json.loads(done.stdout)

    def requests(self, *arguments):
        """The requests that the command sends, less the look-up of GPU names at its start."""
        already = len(self._vast.requests)
        self.run(*arguments)
        return [
            request
            for request in self._vast.requests[already:]
            if request.headers.get("user-agent", "").startswith("vastai-")
        ]
