"""A real Ray cluster of two nodes, in namespaces with only loopback.

The nodes share one network and this machine's files, but for Ray's own folder. They have a
process table of their own, so that nothing outlives them.
"""

import contextlib
import functools
import http.client
import json
import os
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

from doubles.web import Reply
from real.netns import Namespace, socket_in
from support import REPOSITORY, processes_with, pytorch_python, wait_for
from support.portal import Portal

NODES = {"head": "127.0.0.2", "worker": "127.0.0.3"}
DASHBOARD = ("127.0.0.1", 8265)
OVER = ("SUCCEEDED", "FAILED", "STOPPED")

BOOT = """
node() {{
    name=$1 address=$2
    shift 2
    mkdir -p $name
    unshare --mount --uts sh -ec \\
        'mount --bind $0 {mount}; mount --bind hosts /etc/hosts; hostname $0; exec "$@"' $name \\
        python -m ray.scripts.scripts start --node-ip-address $address --disable-usage-stats \\
        --num-cpus {cpus} --num-gpus {gpus} --object-store-memory 100000000 "$@" >$name.log 2>&1
}}
node head {head} --head --port 6379 --temp-dir {mount} --no-monitor &
until ss -Hltn 'sport = 6379' | grep -q .; do sleep 0.1; done
node worker {worker} --address {head}:6379 --dashboard-agent-listen-port 52366 \\
    --min-worker-port 20000 --max-worker-port 20999
"""
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_local_fs_capacity_threshold": "1",
    "OMP_NUM_THREADS": "1",
}


@functools.cache
def ray_folder():
    return subprocess.check_output([REPOSITORY / "scripts/find-ray"], text=True).strip()


class RayCluster:
    """A context manager. `cpus` and `gpus` are what each node claims to have."""

    def __init__(self, folder, token=True, cpus=4, gpus=0):
        self.folder = Path(folder)
        self.token = secrets.token_hex(32) if token else None
        self._resources = {"cpus": cpus, "gpus": gpus}
        self.env = {
            "PATH": f"{pytorch_python().parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder),
            "PYTHONPATH": ray_folder(),
            "RAY_AUTH_MODE": "token" if token else "disabled",
            **({"RAY_AUTH_TOKEN": self.token} if token else {}),
            **QUIET,
        }

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        names = {"localhost": "127.0.0.1", **NODES}.items()
        (self.folder / "hosts").write_text(
            "".join(f"{address} {name}\n" for name, address in names)
        )
        with contextlib.ExitStack() as cleanup:
            # Each node sees its own folder here, as the paths of Ray's sockets must be short.
            mount = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
            boot = BOOT.format(mount=mount, **self._resources, **NODES)
            self.network = cleanup.enter_context(contextlib.closing(Namespace()))
            isolate = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
            init = f"({boot}) </dev/null & cat >/dev/null; exit"
            process = subprocess.Popen(
                [*self.network.enter, *isolate, "bash", "-c", init],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.PIPE,
            )
            cleanup.callback(process.communicate)
            wait_for(self._is_up, f"Ray, whose logs are in {self.folder}", 180)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def forward(self, port):
        """Show a loopback port of this machine to the nodes, until the result is closed."""
        return Portal(port, self.network)

    def exchange(self, method, path, body=b"", headers=None):
        """One call to the dashboard, with only the headers given."""
        with contextlib.closing(http.client.HTTPConnection(*DASHBOARD)) as connection:
            connection.sock = socket_in(self.network)
            connection.sock.connect(DASHBOARD)
            connection.request(method, path, body or None, headers or {})
            reply = connection.getresponse()
            kind = {"Content-Type": reply.getheader("Content-Type", "text/plain")}
            return Reply(reply.status, reply.read(), kind)

    def call(self, method, path, body=None):
        """The JSON of a call that must succeed."""
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        reply = self.exchange(method, path, body and json.dumps(body).encode(), headers)
        assert reply.status == 200, reply
        return json.loads(reply.body)

    def jobs(self):
        return self.call("GET", "/api/jobs/")

    def nodes(self):
        return self.call("GET", "/api/v0/nodes")["data"]["result"]["result"]

    def kill_actor_of(self, variable, argument):
        """The parent of the agent that has this in its environment, and that in its arguments."""
        for pid in processes_with(f"dtrain-agent run .*{argument}"):
            if variable.encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                parent = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1]
                return os.kill(int(parent), signal.SIGKILL)
        raise AssertionError("there is no such agent")

    def logs(self, node="head"):
        """The folder of the node's logs."""
        return next(self.folder.glob(f"{node}/**/session_2*/logs"))

    def _is_up(self):
        with contextlib.suppress(OSError, AssertionError):
            return len(self.nodes()) == len(NODES)
        return False
