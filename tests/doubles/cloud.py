"""What the doubles of Vertex AI and OCI share: containers as local processes, logs and faults."""

import contextlib
import dataclasses
import datetime
import itertools
import math
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

from doubles.web import Reply, Server
from real import netns
from support import BUILD

GRACE = 10
OVERTAKEN_BY = 0.3
OUTLIVES_THE_LEAD_BY = 2


def to_rfc3339(seconds):
    moment = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_rfc3339(text):
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


@dataclasses.dataclass
class Line:
    number: int
    node: int
    text: str
    written: float
    received: float


def as_a_process(places, command):
    """It is no container, so the rest of this machine is not the job's."""
    for place, folder in places.items():
        command = [re.sub(rf"(^|=){place}(?=/|$)", rf"\1{folder}", word) for word in command]
    return [word for word in command if word != "--results-anywhere"]


def in_a_container(podman, mounts, image, command, variables):
    flags = [f"--volume={folder}:{place}" for place, folder in mounts.items()]
    flags += [f"--env={name}={value}" for name, value in variables.items()]
    words = ["podman", "run", "--rm", *flags, f"--entrypoint={command[0]}", image, *command[1:]]
    return words, {"PATH": os.environ["PATH"], "HOME": str(podman.folder), **podman.env}


class Job:
    """Its phase is queued, running, stopping, and then succeeded, failed or stopped."""

    def __init__(self, name, body, phase="queued"):
        self.name, self.body, self.phase = name, body, phase
        self.created, self.ended = time.time(), None
        self.is_foreign = False
        self.failure = None  # The first node to fail, and its exit code.
        self.lines = []
        self.mounts = {}  # Folders of this machine, by their places in a container.
        self._is_cut_short = False
        self._numbers = itertools.count()
        self._processes = []
        self._namespace = self._watcher = self._cloud = None
        self._lock = threading.Lock()

    @property
    def is_alive(self):
        return self.phase in ("queued", "running", "stopping")

    def log(self, text, node=0, age=0.0, delay=0.0):
        """The clock is coarse, so that many lines have one time."""
        now = time.time()
        written = math.floor((now - age) * 10) / 10
        self.lines.append(Line(next(self._numbers), node, text, written, now + delay))

    def arrived_lines(self):
        found = [line for line in self.lines.copy() if line.received <= time.time()]
        return sorted(found, key=lambda line: (line.written, line.number))

    def start(self, cloud, nodes):
        """`nodes` has an image, a command and variables for each."""
        self._namespace = netns.Namespace() if cloud.isolates else None
        self._cloud = cloud
        enter = self._namespace.enter if self._namespace else []
        readers = []
        for node, (image, command, variables) in enumerate(nodes):
            home = cloud.folder / self.name / f"node-{node}"
            shutil.copytree(cloud.code, home / "code")
            if cloud.podman:
                words, env = in_a_container(cloud.podman, self.mounts, image, command, variables)
            else:
                words = as_a_process({"/code": home / "code", **self.mounts}, command)
                env = {**cloud.image_env(), "HOME": str(home), "TMPDIR": str(home), **variables}
            process = subprocess.Popen(
                [*enter, *words],
                cwd=home / "code",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self._processes.append(process)
            readers.append(threading.Thread(target=self._collect, args=(node, process)))
        self.phase = "running"
        self._watcher = threading.Thread(target=self._watch, args=(readers,))
        self._watcher.start()

    def _collect(self, node, process):
        """Node 0's lines overtake each other now and then, and the other nodes' are all late."""
        with process.stdout:
            for count, line in enumerate(process.stdout):
                delay = 1 if node else OVERTAKEN_BY * (count % 7 == 3)
                self.log(line.decode(errors="replace").removesuffix("\n"), node, delay=delay)
        code = process.wait()
        with self._lock:
            if code and not self.failure and not self._is_cut_short:
                self.failure = node, code if code > 0 else 128 - code

    def _watch(self, readers):
        for reader in readers:
            reader.start()
        if self._cloud.ends_with_lead:
            self._end_with_lead(readers)
        for reader in readers:
            reader.join()
        self._cloud.unmount(self)
        time.sleep(OVERTAKEN_BY)  # A platform takes far longer to give its machines back.
        if self._namespace:
            self._namespace.close()
        with self._lock:
            outcome = "failed" if self.failure else "succeeded"
            self.end("stopped" if self.phase == "stopping" else outcome)

    def _end_with_lead(self, readers):
        readers[0].join()
        if self._processes[0].returncode:
            return
        deadline = time.monotonic() + OUTLIVES_THE_LEAD_BY
        for reader in readers:
            reader.join(max(deadline - time.monotonic(), 0))
        self._is_cut_short = True
        for process in self._processes:
            process.kill()

    def end(self, phase):
        self.ended = time.time()
        self.phase = phase

    def cancel(self):
        with self._lock:
            if not self._processes:
                self.end("stopped")
            elif self.is_alive:
                self.phase = "stopping"
        for process in self._processes:
            process.terminate()

    def close(self):
        for process in self._processes:
            process.terminate()
        if self._watcher:
            self._watcher.join(GRACE)
            for process in self._processes:
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            self._watcher.join()


class Cloud:
    """`code` is the folder that stands for the image's /code, and `image_env` gives its variables.

    A subclass has `routes`, `admit` for credentials and `too_many_requests`."""

    ends_with_lead = False

    def __init__(self, folder, code, image_env):
        self.folder, self.code = Path(folder), code
        self.folder.mkdir(parents=True, exist_ok=True)
        self.image_env = lambda: {**image_env(), "PATH": f"{BUILD}/bin:{image_env()['PATH']}"}
        self.jobs = {}
        self.requests = []
        self.page_size = self.log_page_size = 1000
        self.throttled = 0
        self.lost_replies = 0  # So many creates take effect, and get no reply.
        self.has_capacity = self.has_quota = True
        self.starts_jobs = True  # Or else they run, with no processes, and a test writes their log.
        self.isolates = True  # Each job has a network of its own, with nothing else in reach.
        self.podman = None  # With one, the nodes are real containers of the image.
        self._lock = threading.RLock()
        self._server = Server(self._respond)
        self.endpoint = self._server.endpoint

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.close()
        with self._lock:
            for job in self.jobs.values():
                job.close()

    def own_jobs(self):
        with self._lock:
            return [job for job in self.jobs.values() if not job.is_foreign]

    def launch(self, job, nodes):
        self.jobs[job.name] = job
        if not self.has_capacity:
            return
        if self.starts_jobs:
            job.start(self, nodes)
        else:
            job.phase = "running"

    def unmount(self, job):
        """Called when its processes have ended."""

    def look_at(self, job):
        """A job that finds no machine is accepted, and has failed by the next look."""
        if job.phase == "queued" and not job.is_foreign:
            job.end("failed")
        return job

    def created(self, reply):
        if self.lost_replies:
            self.lost_replies -= 1
            raise ConnectionError("the reply is lost")
        return reply

    def _respond(self, request):
        with self._lock:
            self.requests.append(request)
            if reply := self.admit(request):
                return reply
            if self.throttled:
                self.throttled -= 1
                return self.too_many_requests()
            for pattern, answer in self.routes():
                if found := re.fullmatch(pattern, f"{request.command} {request.route}"):
                    return answer(request, *found.groups())
            return Reply(404, b"no such path")
