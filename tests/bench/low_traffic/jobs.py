"""Running one of the workers on some nodes, through the encrypted mesh."""

import json
import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from real.long_link import LongLinks, address
from support import AGENT, pytorch_python, transformers_folder

WORKERS = Path(__file__).with_name("workers")
SLOW_LINK = (100, 40)  # Mbit/s, and the round trip in milliseconds
FAST_LINK = (10_000, 1)  # for exact DDP where only its result matters


def worker_env():
    hub = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
    return hub | {
        "DTRAIN_TOKEN": secrets.token_hex(16),
        "PYTHON_EXEC": str(pytorch_python()),
        "PYTHONPATH": transformers_folder(),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PATH": "/usr/bin:/bin",
        "HOME": os.environ["HOME"],
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }


def run(count, link, flags, worker, *arguments):
    """Returns the records that rank 0 printed."""
    env = worker_env()
    job = [AGENT, "run", "--nnodes", count, "--rdzv-endpoint", f"{address(0)}:7070", "--mesh", "on"]
    with ExitStack() as cleanup:
        net = cleanup.enter_context(LongLinks(count, *link))
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        logs = [folder / f"{rank}.log" for rank in range(count)]
        agents = [
            subprocess.Popen(
                [*map(str, [*node.enter, *job, "--node-rank", rank, *flags, WORKERS / worker])]
                + [*map(str, arguments)],
                cwd=folder,
                env=env,
                stdout=cleanup.enter_context(logs[rank].open("w")),
                stderr=subprocess.STDOUT,
            )
            for rank, node in enumerate(net.nodes)
        ]
        codes = [agent.wait() for agent in agents]
        assert not any(codes), "\n".join(log.read_text()[-3000:] for log in logs)
        lines = logs[0].read_text().splitlines()
    return [
        json.loads(line.removeprefix("record ")) for line in lines if line.startswith("record ")
    ]
