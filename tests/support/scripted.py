"""A launched shell script that a test holds at chosen points, and whose nodes it takes away."""

import os
import shutil
import signal

from support import results_in, wait_for

# `at NAME` says so and waits until the test lets it go. `first` is true in the first attempt.
PRELUDE = """
at() { echo "at $1"; until [ -e "$CONTROL/$1" ]; do sleep 0.05; done; }
first() { [ "$DTRAIN_ATTEMPT" = 1 ]; }
commit() { "$DTRAIN_AGENT" commit; }
"""


def newest_version(cache):
    """As ATTEMPT.SEQUENCE, or None."""
    names = sorted(path.name for path in cache.glob("versions/*") if "." not in path.name)
    return names and "{1}.{2}".format(*map(int, names[-1].split("-")))


def contents_of(cache):
    try:
        return [path.read_bytes() for path in cache.glob("contents/" + "?" * 64)]
    except FileNotFoundError:  # pruned meanwhile
        return []


class Scripted:
    def __init__(self, dtrain):
        self.dtrain = dtrain
        self.control = dtrain.folder / "control"
        self.out = dtrain.folder / "out"
        self.cache = dtrain.home / "clusters/default/run/checkpoints"
        self.process = None
        self.control.mkdir()

    def flags(self, script, name="job.sh"):
        self.dtrain.write(name, PRELUDE + script)
        return ["--env", f"CONTROL={self.control}", "--script", name]

    def launch(self, script, *flags, settle="300ms"):
        self.process = self.dtrain.start(
            *["launch", "--provider", "local", "--output", self.out, "--settle", settle],
            *flags,
            *self.flags(script),
        )

    def reach(self, point):
        self.process.wait_to_say(f"at {point}\n")

    def release(self, point):
        (self.control / point).touch()

    def wait_until_safe(self, *texts):
        """Until the laptop has all of a version, and files that end in these texts."""

        def is_safe():
            assert self.process.poll() is None, self.process.said()
            held = contents_of(self.cache)
            has_texts = all(any(one.endswith(text.encode()) for one in held) for text in texts)
            newest = has_texts and newest_version(self.cache)
            return newest and self.dtrain.json("status")["job"]["safe_checkpoint"] == newest

        wait_for(is_safe, f"{texts} on the laptop")

    def lose_node(self, index):
        """With its disk. The agent is frozen first, so that it notices nothing."""
        nodes = self.dtrain.json("status")["nodes"]
        (agent,) = (node["agent"]["pid"] for node in nodes if node["index"] == index)
        os.kill(agent, signal.SIGSTOP)
        folder = self.dtrain.workspace(index).parent
        gone = folder.rename(self.dtrain.folder / f"gone-{index}")
        folder.with_name(f"{index:06}.json").unlink()
        os.kill(agent, signal.SIGKILL)
        shutil.rmtree(gone, ignore_errors=True)

    def finish(self, code=0):
        return self.process.finish(code)

    def results(self):
        """The script's files that came home, as text."""
        own = ("job.log", "all-ranks.log")
        found = results_in(self.out).items()
        return {
            name: data.decode(errors="replace") for name, data in found if not name.endswith(own)
        }
