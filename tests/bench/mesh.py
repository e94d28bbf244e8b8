"""Gloo's all-reduce between two nodes: on the flat network, and through the mesh in both modes."""

import contextlib
import secrets
import statistics
import subprocess
import tempfile
from pathlib import Path

from real.netns import Namespace, Switch
from support import AGENT, pytorch_python

ROUNDS = 5
MODES = {
    "flat": ["--mesh", "off"],
    "mesh, unencrypted": ["--mesh", "on", "--mesh-encrypt", "off"],
    "mesh, encrypted": ["--mesh", "on"],
}
WORKER = """
import statistics, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
numbers = torch.ones(16 << 20)
times = []
for _ in range(11):
    dist.barrier()
    began = time.perf_counter()
    dist.all_reduce(numbers)
    times.append(time.perf_counter() - began)
assert numbers.min() == numbers.max() == 2**11
print(numbers.nbytes * 8 / statistics.median(times[2:]) / 1e9)
dist.destroy_process_group()
"""


def gigabits(nodes, folder, flags):
    env = {"DTRAIN_TOKEN": secrets.token_hex(16), "PYTHON_EXEC": pytorch_python()}
    env.update(PATH="/usr/bin:/bin", OMP_NUM_THREADS="1", TORCH_CPP_LOG_LEVEL="ERROR")
    job = [AGENT, "run", "--nnodes", "2", "--rdzv-endpoint", "10.77.0.1:7070", *flags]
    agents = [
        subprocess.Popen(
            [*node.enter, *job, "--node-rank", str(rank), "worker.py"],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, node in enumerate(nodes)
    ]
    outputs = [agent.communicate() for agent in agents]
    assert not any(agent.returncode for agent in agents), outputs
    return min(float(output.split()[-1]) for output, _ in outputs)


def compare(title, nodes, folder):
    rates = {mode: [] for mode in MODES}
    for _ in range(ROUNDS):  # In turns, so that a busy moment does not fall on one mode.
        for mode, flags in MODES.items():
            rates[mode].append(gigabits(nodes, folder, flags))
    print(f"\n{title}: Gbit/s of a 64 MiB all-reduce, median and range of {ROUNDS} runs")
    for mode, measured in rates.items():
        median = statistics.median(measured)
        share = median / statistics.median(rates["flat"])
        print(f"{mode:18} {median:6.3f}  ({min(measured):.3f}-{max(measured):.3f})  {share:6.1%}")


def main():
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (folder / "worker.py").write_text(WORKER)
        switch, *nodes = (
            cleanup.enter_context(contextlib.closing(kind()))
            for kind in (Switch, Namespace, Namespace)
        )
        for number, node in enumerate(nodes, start=1):
            switch.plug(node, f"10.77.0.{number}/24")
            node.run("tc qdisc add dev eth0 root tbf rate 1gbit burst 256k latency 20ms")
        compare("shaped to 1 Gbit/s", nodes, folder)
        for node in nodes:
            node.run("tc qdisc del dev eth0 root")
        compare("unshaped", nodes, folder)


if __name__ == "__main__":
    main()
