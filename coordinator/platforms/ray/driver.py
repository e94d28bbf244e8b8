"""Runs one dtrain-agent on each of several Ray nodes, as .dtrain/job.json describes.

The agents' journal is this driver's output. Their state and results go in the folder of Ray's logs,
the only one from which its API serves files.
"""

import contextlib
import ctypes
import json
import os
import re
import select
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

OWN = Path(".dtrain")
PIECE = 4 << 20
PR_SET_PDEATHSIG = 1
COMMITTED = re.compile(rb"^\[n0 a[1-9]\d* dtrain] committed checkpoint", re.MULTILINE)


def read_job() -> Any:
    """Arguments and variables may hold any bytes."""
    return json.loads(os.fsdecode((OWN / "job.json").read_bytes()))


def die_with_parent() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Node:
    """An actor, which starts in Ray's copy of the package."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.job = read_job()
        self.unfinished = b""
        shared = self.job["shared"]
        name = "workspace" if shared else ray.get_runtime_context().get_node_id()[:12]
        self.workspace = Path.home() / shared / "dtrain-jobs" / self.job["cluster"] / name
        self.folder = self.workspace / OWN / self.job["id"]

    def prepare(self) -> tuple[str, int]:
        """Returns where this node could lead. Ray's zip keeps no modes and no links."""
        job = self.job
        agent = self.folder / "dtrain-agent"
        if (self.rank == 0 or not job["shared"]) and not agent.exists():
            shutil.rmtree(self.folder.parent, ignore_errors=True)
            if job["set_aside"]:
                kept = self.workspace / job["set_aside"]
                if kept.exists():
                    kept.rename(f"{kept}.before-{job['id']}")
                shutil.rmtree(f"{kept}.dtrain", ignore_errors=True)
            ignore = shutil.ignore_patterns(OWN.name)
            shutil.copytree(".", self.workspace, ignore=ignore, dirs_exist_ok=True)
            for name in job["executables"]:
                (self.workspace / name).chmod(0o755)
            for name, target in job["links"].items():
                link = self.workspace / name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(target)
            self.folder.mkdir(parents=True)
            shutil.copy(OWN / f"agent for Linux {os.uname().machine}", agent)
            agent.chmod(0o700)
        with socket.socket() as probe:
            probe.bind(("", 0))
            return ray.util.get_node_ip_address(), probe.getsockname()[1]

    def start(self, address: str, port: int) -> None:
        agent = self.folder / "dtrain-agent"
        place = {"MASTER_ADDR": address, "MASTER_PORT": port, "NNODES": self.job["nodes"]}
        env = {"PYTHON_EXEC": sys.executable, **os.environ, **place, "NODE_RANK": self.rank}
        # Ray sets this to the CPUs that the actor has reserved, which are not the workers'.
        env.pop("OMP_NUM_THREADS", None)
        flags = ["--report-dir", str(self.folder), "--list-results", "--login-additions"]
        self.agent = subprocess.Popen(
            [agent, "run", *flags, *self.job["arguments"]],
            cwd=self.workspace,
            env={name: str(value) for name, value in {**env, **self.job["env"]}.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=die_with_parent,
        )

    def read(self) -> tuple[bytes, bytes, int | None]:
        """Whole lines of the journal, the node's state, and the exit code once all is read."""
        assert self.agent.stdout
        code = None
        if select.select([self.agent.stdout], [], [], 1)[0]:
            piece = os.read(self.agent.stdout.fileno(), PIECE)
            self.unfinished += piece
            code = None if piece else self.agent.wait()
        lines, end, self.unfinished = self.unfinished.rpartition(b"\n")
        return lines + end, self.report("status"), code

    def report(self, name: str) -> bytes:
        path = self.folder / f"{name}.{self.rank}"
        return path.read_bytes() if path.exists() else b""

    def ask_to_save(self) -> None:
        self.agent.terminate()

    def results(self) -> list[tuple[str, str, os.stat_result]]:
        """The name, the place and the state of each."""
        words = [os.fsdecode(word) for word in self.report("results").split(b"\0")]
        found = []
        for at in range(0, len(words) - 1, 2):
            with contextlib.suppress(OSError):
                found.append((words[at], words[at + 1], (self.workspace / words[at + 1]).stat()))
        return [entry for entry in found if stat.S_ISREG(entry[2].st_mode)]

    def read_file(self, place: str, offset: int, size: int) -> bytes:
        with open(self.workspace / place, "rb") as file:
            file.seek(offset)
            return file.read(size)


class RemoteFile:
    def __init__(self, node: Any, place: str) -> None:
        self.node, self.place, self.offset = node, place, 0

    def read(self, size: int) -> bytes:
        piece: bytes = ray.get(self.node.read_file.remote(self.place, self.offset, size))
        self.offset += len(piece)
        return piece


class Driver:
    def __init__(self) -> None:
        self.job = job = read_job()
        self.is_stopped = False
        self.losses = 0  # since the last checkpoint
        limit = job["time_limit_s"]
        self.deadline = time.monotonic() + limit if limit else float("inf")
        self.nodes: list[Any] = []
        context = ray.init(log_to_driver=False, logging_level="warning")
        self.folder = Path(context.address_info["session_dir"]) / "logs/dtrain" / job["id"]
        self.folder.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGTERM, self.note_stop)
        self.gpus = job["gpus"] or self.gpus_of_each_node()
        bundle = {"CPU": job["cpus"], **({"GPU": self.gpus} if self.gpus else {})}
        self.group = placement_group([bundle] * job["nodes"], strategy="STRICT_SPREAD")
        self.wanted = f"{job['nodes']} nodes with {job['cpus']:g} CPUs and {self.gpus} GPUs free"

    def note_stop(self, *_: object) -> None:
        self.is_stopped = True

    def must_end(self) -> bool:
        return self.is_stopped or time.monotonic() > self.deadline

    def gpus_of_each_node(self) -> int:
        counts = [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]
        return min(sorted(filter(None, counts), reverse=True)[: self.job["nodes"]], default=0)

    def publish(self, name: str, data: bytes) -> None:
        draft = self.folder / f"{name}.new"
        draft.write_bytes(data)
        draft.replace(self.folder / name)

    def gather(self) -> bool:
        """Returns whether the agents have started. An impossible group would wait for ever."""
        actor = ray.remote(num_cpus=0, num_gpus=self.gpus)(Node)
        self.nodes = [
            actor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(self.group, rank)
            ).remote(rank)
            for rank in range(self.job["nodes"])
        ]
        places = [node.prepare.remote() for node in self.nodes]
        began, has_said = time.monotonic(), False
        while ray.wait(places, num_returns=len(places), timeout=1)[1]:
            is_placed = ray.util.placement_group_table(self.group)["state"] == "CREATED"
            if not is_placed and not has_said:
                has_said = True
                print(f"waiting for {self.wanted}", flush=True)
                self.publish("waiting", f"it waits for {self.wanted}".encode())
            if self.must_end() or time.monotonic() - began > self.job["patience_s"]:
                print(f"gave up waiting for {self.wanted}", flush=True)
                return False
        self.publish("waiting", b"")
        lead = ray.get(places)[0]
        ray.get([node.start.remote(*lead) for node in self.nodes])
        return True

    def relay(self) -> int | None:
        """Returns the job's exit code, or None if a node was lost."""
        reads = {node.read.remote(): rank for rank, node in enumerate(self.nodes)}
        states = [b""] * len(self.nodes)
        codes: dict[int, int] = {}
        has_lost = has_asked = False
        published_at = 0.0
        while reads:
            if (has_lost or self.must_end()) and not has_asked:
                has_asked = True
                for rank in reads.values():
                    self.nodes[rank].ask_to_save.remote()
            for read in ray.wait(list(reads), timeout=1)[0]:
                rank = reads.pop(read)
                try:
                    lines, states[rank], code = ray.get(read)
                except ray.exceptions.RayActorError:
                    print(f"Ray has lost node {rank}", flush=True)
                    has_lost = True
                    continue
                if COMMITTED.search(lines):
                    self.losses = 0
                sys.stdout.buffer.write(lines)
                sys.stdout.flush()
                if code is None:
                    reads[self.nodes[rank].read.remote()] = rank
                else:
                    codes[rank] = code if code >= 0 else 128 - code
            if not reads or time.monotonic() - published_at > 1:
                published_at = time.monotonic()
                self.publish("status", b"".join(states))
        if has_lost and not self.must_end() and codes.get(0) != 0:
            return None
        return next((code for _, code in sorted(codes.items()) if code), 0 if codes else 1)

    def keep_results(self) -> None:
        """An autoscaler may take the nodes away. Of two files with one name the lower node's
        keeps it."""
        draft = self.folder / "results.new"
        names = set()
        with tarfile.open(draft, "w", copybufsize=PIECE) as archive:  # type: ignore[call-overload]
            for rank, node in enumerate(self.nodes[:1] if self.job["shared"] else self.nodes):
                try:
                    entries = ray.get(node.results.remote())
                except ray.exceptions.RayActorError:
                    print(f"the results of node {rank} were lost with it", flush=True)
                    continue
                for name, place, state in entries:
                    entry = tarfile.TarInfo(f"node-{rank}/{name}" if name in names else name)
                    entry.size, entry.mode, entry.mtime = (
                        state.st_size,
                        state.st_mode,
                        state.st_mtime,
                    )
                    names.add(name)
                    archive.addfile(entry, RemoteFile(node, place))
        draft.replace(self.folder / "results.tar")

    def run(self) -> int:
        while self.gather():
            code = self.relay()
            self.keep_results()
            for node in self.nodes:
                ray.kill(node)
            if time.monotonic() > self.deadline:
                print("the job was ended at its time limit", flush=True)
            if code is not None:
                return code
            # The script itself may be the cause, as when Ray kills an actor for want of memory.
            self.losses += 1
            if self.losses > self.job["max_restarts"]:
                print(f"giving up after {self.losses} losses with no new checkpoint", flush=True)
                break
        return 1


if __name__ == "__main__":
    sys.exit(Driver().run())
