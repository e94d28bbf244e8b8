"""The agent beside torchrun, with two nodes on loopback."""

import contextlib
import os
import re
import secrets
import signal
import statistics
import time

from bench.figures import (
    compare,
    cpu_seconds_of,
    in_turns,
    laptop,
    memory_of,
    parent_of,
    seconds_of,
    state,
)
from real.netns import Namespace
from support import AGENT, is_alive, pytorch_python, wait_for
from support.middlebox import free_ports
from support.standalone import Nodes

ROUNDS = 7
ANNOUNCE = "echo began $BASHPID $EPOCHREALTIME; exec sleep 1000"
TRAINER = """
import os, statistics, sys, time, torch, torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
layers = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512))
model = nn.parallel.DistributedDataParallel(layers)
optimizer, batch, times = torch.optim.SGD(model.parameters(), 0.01), torch.randn(256, 512), []
for step in range(600):
    began = time.perf_counter()
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.4f}", flush=True)
    times.append(time.perf_counter() - began)
    if step in (150, 590):
        # Outside the workspace, where dtrain would take it for a save.
        open(f"{sys.argv[1]}/reached-{step}-{dist.get_rank()}", "w").write(str(os.getpid()))
print("median step", statistics.median(times[150:]), flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads now and then abort a Python that is shutting down.
"""


@contextlib.contextmanager
def site():
    with contextlib.closing(Namespace()) as network, laptop() as dtrain:
        dtrain.enter = network.enter
        dtrain.env.update(DTRAIN_TOKEN=secrets.token_hex(16), OMP_NUM_THREADS="1")
        dtrain.env["PATH"] = f"{pytorch_python().parent}:{dtrain.env['PATH']}"
        yield dtrain


def torchrun():
    return [pytorch_python(), "-m", "torch.distributed.run"]


def agent():
    return [AGENT, "run"]


def places(rendezvous):
    """The flags of each of two nodes."""
    [port] = free_ports(1)
    flags = f"--nnodes 2 --rdzv-backend {rendezvous} --rdzv-endpoint 127.0.0.1:{port}"
    extra = "--node-rank {}" if rendezvous == "static" else "--local-addr 127.0.0.1"
    return [f"{flags} {extra.format(rank)}".split() for rank in range(2)]


def meet():
    def measure(launcher):
        nodes = (" ".join(map(str, launcher + place)) for place in places("static"))
        first, second = (f"{node} --no-python true" for node in nodes)
        return seconds_of(dtrain, f"{first} & {second}; wait $!")

    with site() as dtrain:
        times = in_turns(ROUNDS, lambda: measure(torchrun()), lambda: measure(agent()))
        compare("Two nodes meet, run `true` and exit", "torchrun", *times, "ms", 50)


@contextlib.contextmanager
def started(dtrain, launcher, rendezvous, *arguments):
    with contextlib.closing(Nodes(dtrain)) as nodes:
        inside = [*dtrain.enter, *launcher]
        yield [nodes.start_alone(*at, *arguments, launcher=inside) for at in places(rendezvous)]


def restart():
    def newest_workers(nodes):
        return [node.wait_to_say(r"began (\d+) ([\d.]+)")[-1] for node in nodes]

    def measure(launcher):
        """With c10d, as only then does torchrun tell the other node."""
        job = ["--max-restarts", 1, "--no-python", "bash", "-c", ANNOUNCE]
        with started(dtrain, launcher, "c10d", *job) as nodes:
            before = newest_workers(nodes)
            killed_at = time.time()
            os.kill(int(before[1][0]), signal.SIGKILL)
            wait_for(lambda: not set(before) & set(newest_workers(nodes)), "new workers")
            after = newest_workers(nodes)
            for node in nodes:
                node.terminate()
            wait_for(lambda: not any(is_alive(pid) for pid, _ in after))
        return max(float(began) for _, began in after) - killed_at

    with site() as dtrain:
        times = in_turns(ROUNDS, lambda: measure(torchrun()), lambda: measure(agent()))
        compare("A worker dies until all ranks are started again", "torchrun", *times, "ms", 50)


def observe(folder, generations):
    """The memory and share of a core of rank 0's ancestors, once training has settled."""

    def reach(step):
        mark = folder / f"reached-{step}-0"
        pid = int(wait_for(lambda: mark.exists() and mark.read_text(), f"step {step}", 300))
        mark.unlink()
        family = [pid := parent_of(pid) for _ in range(generations)]
        return time.monotonic(), sum(map(cpu_seconds_of, family)), sum(map(memory_of, family))

    (began, cpu_before, _), (ended, cpu_after, memory) = reach(150), reach(590)
    return memory, (cpu_after - cpu_before) / (ended - began)


def median_step(log):
    return statistics.mean(map(float, re.findall(r"median step ([\d.]+)", log)))


def train_under_torchrun(dtrain):
    with started(dtrain, torchrun(), "static", "train.py", dtrain.folder) as nodes:
        load = observe(dtrain.folder, generations=1)
        return median_step("".join(node.finish() for node in nodes)), *load


def train_under_dtrain(dtrain):
    """The lead of a deployed job, with its subreaper, and with the log being followed."""
    dtrain(
        "deploy", "--script", "train.py", "--checkpoint-dir", "ckpt", "--fresh", "--", dtrain.folder
    )
    follower = dtrain.start("logs", "-f")
    load = observe(dtrain.folder, generations=2)
    return median_step(follower.finish()), *load


def memory_in_a_job():
    with site() as dtrain:
        dtrain.write("train.py", TRAINER)
        dtrain.rent_local(2)
        return [train_under_dtrain(dtrain)[1] for _ in range(3)]


def train():
    with site() as dtrain:
        dtrain.write("train.py", TRAINER)
        dtrain.rent_local(2)
        runs = in_turns(
            ROUNDS, lambda: train_under_torchrun(dtrain), lambda: train_under_dtrain(dtrain)
        )
        (their_steps, their_memory, _), (steps, memory, share) = (
            zip(*run, strict=True) for run in runs
        )
    compare("Resident memory while a job runs", "torchrun", their_memory, memory, "MiB", 30)
    compare("A training step", "torchrun", their_steps, steps, "ms", 1)
    state("The agent's share of a core meanwhile", share, "%", "under 0.5%", lambda x: x < 0.005)
