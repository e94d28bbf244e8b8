"""Driving the real dtrain from tests."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from real.ssh_host import make_key

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DTRAIN_BUILD", REPOSITORY / "build"))
DTRAIN = BUILD / "bin/dtrain"
AGENT = BUILD / "bin/dtrain-agent"
EXAMPLE = REPOSITORY / "examples/charlm"
TALKER = REPOSITORY / "tests/workers/talker.py"
COUNTER = REPOSITORY / "tests/workers/counter.py"
# Small enough to train in seconds on a CPU.
TINY_MODEL = ["--width", "32", "--layers", "1", "--context", "16", "--batch", "8"]
PATIENCE = 60


def wait_for(condition, what="the condition", patience=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def processes_with(text):
    """The pids of processes that have this text in their command line."""
    found = subprocess.run(["pgrep", "-f", "--", text], capture_output=True, text=True)
    return [int(pid) for pid in found.stdout.split()]


@functools.cache
def pytorch_python():
    finder = REPOSITORY / "scripts/find-pytorch"
    return Path(subprocess.check_output([finder], text=True).strip())


@functools.cache
def transformers_folder():
    return subprocess.check_output([REPOSITORY / "scripts/find-transformers"], text=True).strip()


@functools.cache
def launchers_folder():
    return subprocess.check_output([REPOSITORY / "scripts/find-launchers"], text=True).strip()


@functools.cache
def pytorch_folders():
    """What a test host must be shown to run that Python."""
    ask = """import sys, importlib.metadata as m
print(sys.base_prefix, sys.prefix, m.distribution("torch").locate_file(""), sep="\\n")"""
    lines = subprocess.check_output([pytorch_python(), "-c", ask], text=True).splitlines()
    return sorted(
        {os.path.normpath(line) for line in [*lines, transformers_folder(), launchers_folder()]}
    )


@functools.cache
def peer_packages(name):
    folder = subprocess.check_output([REPOSITORY / "scripts/find-peer", name], text=True).strip()
    return next(Path(folder).glob("lib/*/site-packages"))


class Background(subprocess.Popen):
    def said(self):
        return self.out.read_text() + self.err.read_text()

    def wait_to_say(self, pattern, times=1, patience=PATIENCE):
        """Return the matches of the regular expression, once there are so many."""
        deadline = time.monotonic() + patience
        while True:
            has_ended = self.poll() is not None
            if len(found := re.findall(pattern, self.said())) >= times:
                return found
            assert not has_ended and time.monotonic() < deadline, f"no {pattern!r}:\n{self.said()}"
            time.sleep(0.05)

    def finish(self, code=0):
        """Return all that it said."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(2 * PATIENCE)
        assert self.returncode == code, self.said()
        return self.said()


def leave_order(workspace, what):
    """Leave a file for workers to obey. A fault goes where no version keeps it, to strike once."""
    path = workspace / (f".cache/{what}" if what in ("crash", "hang", "tear") else what)
    path.parent.mkdir(exist_ok=True)
    path.touch()


class Laptop:
    """A user's shell, with its own home, DTRAIN_HOME and project folder."""

    def __init__(self, folder):
        self.folder = folder
        self.project = folder / "project"
        self.home = folder / "dtrain-home"
        self.project.mkdir()
        self.program = DTRAIN
        self.enter = []
        self.background = []
        report = f"log_path={folder}/sanitizer"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "DTRAIN_HOME": str(self.home),
            "DTRAIN_SSH_CONFIG": "none",
            "VAST_URL": "http://127.0.0.1:1",
            "RUNPOD_API_BASE_URL": "http://127.0.0.1:1",
            "DTRAIN_REGISTRY_URL": "http://127.0.0.1:1",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "STORAGE_EMULATOR_HOST": "http://127.0.0.1:1",
            "DTRAIN_VERTEX_URL": "http://127.0.0.1:1",
            "DTRAIN_OCI_URL": "http://127.0.0.1:1",
            "KUBECONFIG": os.devnull,
            "HF_ENDPOINT": "http://127.0.0.1:1",
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONDONTWRITEBYTECODE": "1",
            "ASAN_OPTIONS": report,
            "UBSAN_OPTIONS": report,
            "TSAN_OPTIONS": f"{report} suppressions={REPOSITORY}/tests/tsan.supp",
        }

    def write(self, name, text, mode=0o644):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        path.chmod(mode)
        return path

    def command(self, arguments):
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        return [*self.enter, self.program, *words]

    def __call__(self, *arguments, code=0, text=True):
        """Run dtrain and check its exit code, unless `code` is None."""
        done = subprocess.run(
            self.command(arguments),
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=text,
            timeout=2 * PATIENCE,
        )
        assert code in (None, done.returncode), f"{arguments}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *arguments, stdin=subprocess.DEVNULL):
        """Run dtrain in the background. Its output grows in `.out` and `.err`."""
        stem = self.folder / f"background-{len(self.background)}"
        with open(f"{stem}.out", "wb") as out, open(f"{stem}.err", "wb") as err:
            process = Background(
                self.command(arguments),
                cwd=self.project,
                env=self.env,
                stdin=stdin,
                stdout=out,
                stderr=err,
            )
        process.out, process.err = Path(f"{stem}.out"), Path(f"{stem}.err")
        self.background.append(process)
        return process

    def json(self, command, *arguments, code=0):
        return json.loads(self(command, "--json", *arguments, code=code).stdout)

    def rent_local(self, count):
        return self.json("rent", "--provider", "local", "-n", count)["nodes"]

    def sibling(self, name):
        """Another laptop, in a folder below this one's."""
        (self.folder / name).mkdir()
        return Laptop(self.folder / name)

    def like(self, other):
        """With the other's credentials and network, and none of its memory."""
        self.env = {**other.env, "DTRAIN_HOME": str(self.home)}
        self.enter = other.enter
        return self

    def use_vast(self, vast):
        (self.folder / ".ssh").mkdir()
        self.public_key = make_key(self.folder / ".ssh/id_ed25519")
        self.env.update(vast.env)
        self.enter = vast.enter

    def use_runpod(self, runpod):
        """Alone, or after use_vast() with a double that is beside that one."""
        if (self.folder / ".ssh").exists():
            self.env.update(runpod.env)
        else:
            self.use_vast(runpod)

    def rent_vast(self, vast, count, **offer):
        """Rent so many of the double's machines. Returns them, up and in the order of the nodes."""
        for _ in range(count):
            vast.add_offer(**offer)
        nodes = self.json("rent", "-n", count, "--wait")["nodes"]
        return [vast.instances[int(node["id"])] for node in nodes]

    def workspace(self, index):
        return self.home / f"clusters/default/local/node-{index}/workspace"

    def state(self, index):
        return self.workspace(index).with_name("state")

    def deploy_shell(self, script, *flags, code=0):
        return self("deploy", *flags, "--", "sh", "-c", script, code=code)

    def deploy_python(self, source, *flags):
        self.write("train.py", source)
        return self("deploy", "--script", "train.py", *flags)

    def counter(self, *arguments, settle="300ms"):
        """The flags for a job that counts steps and saves them. Other flags go before these."""
        self.write("counter.py", COUNTER.read_text())
        keeping = ["--checkpoint-dir", "ckpt", "--settle", settle] if settle else []
        return [*keeping, "--script", "counter.py", "--", *arguments]

    def events(self, *kinds):
        found = self("events", "--json", code=None)
        events = json.loads(found.stdout) if found.returncode == 0 else []
        return [event["text"] for event in events if not kinds or event["kind"] in kinds]

    def finished_logs(self, *flags):
        self("wait")
        return self("logs", *flags).stdout

    def wait_for_log(self, text, times=1):
        wait_for(lambda: self("logs").stdout.count(text) >= times, f"{text!r} in the log")

    def workers(self):
        return self.json("ps")["workers"]

    def close(self):
        for process in self.background:
            process.kill()
            process.wait()
        for log in self.home.glob("clusters/*/run/supervisor.log"):
            subprocess.run(["fuser", "-ks", log], check=False)
        self("destroy", "--all", "--yes", "--discard", "--provider", "local", code=None)
        reports = [
            path.read_text()
            for path in [*self.folder.glob("sanitizer.*"), *self.folder.glob("*/sanitizer.*")]
        ]
        assert not reports, "\n".join(reports)


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def results_in(folder):
    """Without dtrain's account of the run."""
    found = files_in(folder).items()
    return {name: data for name, data in found if not name.startswith("dtrain-run/")}


def final_weights(log, ranks):
    """The example's fingerprint, on which every rank must agree."""
    found = re.findall(r"final weights (\w+)", log)
    assert len(found) == ranks and len(set(found)) == 1, found
    return found[0]
