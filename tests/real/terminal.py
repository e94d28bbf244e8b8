"""A shell in a real tmux of its own."""

import re
import subprocess

from support import wait_for


class Terminal:
    def __init__(self, dtrain, columns=80, rows=24):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", dtrain.folder / "tmux"]
        start = ["new-session", "-d", "-x", str(columns), "-y", str(rows), "sh"]
        env = {**dtrain.env, "LANG": "C.UTF-8"}
        subprocess.run(
            [*dtrain.enter, *self._tmux, *start], cwd=dtrain.project, env=env, check=True
        )

    def __call__(self, *words):
        return subprocess.check_output([*self._tmux, *map(str, words)], text=True)

    def close(self):
        self("kill-server")

    def run(self, line):
        self("send-keys", line, "Enter")

    def screen(self):
        return self("capture-pane", "-p")

    def wait_to_show(self, *patterns):
        """Return the first screen that has them all."""
        seen = [""]

        def has_all():
            seen[0] = self.screen()
            return all(re.search(pattern, seen[0], re.M) for pattern in patterns)

        try:
            wait_for(has_all, patterns)
        except AssertionError as error:
            error.add_note(seen[0])
            raise
        return seen[0]

    def ask(self, form):
        return self("display-message", "-p", form).strip()
