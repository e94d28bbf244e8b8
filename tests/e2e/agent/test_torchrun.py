"""`dtrain-agent run` beside the real torchrun."""

import json
import re
import shlex
import subprocess

import pytest

from support import AGENT, REPOSITORY, pytorch_python, transformers_folder
from support.middlebox import free_ports

pytestmark = pytest.mark.torch

WORKERS = REPOSITORY / "tests/workers"
REPORTER = """\
import json, os, sys
report = {"argv": sys.argv, "env": dict(os.environ), "python": sys.executable}
with open(f"{os.environ['REPORTS']}/{os.environ['RANK']}", "w") as file:
    json.dump(report, file)
"""
# As docs/reference/agent.md lists them.
MAY_DIFFER = re.compile(
    r"MASTER_(ADDR|PORT)|TORCHELASTIC_(USE_AGENT_STORE|ERROR_FILE)|(NCCL|GLOO)_SOCKET_IFNAME"
    r"|PYTHONUNBUFFERED|DTRAIN_.*|LOCAL_SIZE|CROSS_(RANK|SIZE)|KMP_.*|TORCHINDUCTOR_CACHE_DIR"
    r"|REPORTS|PET_MASTER_PORT"  # the test's own
)
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Each starts with the number of nodes.
LINES = """\
1 report.py
1 --standalone --nnodes=1 --nproc_per_node=2 report.py --lr 0.1 --nnodes 7 -- '' 'a b'
1 --nproc-per-node 2 -m report '--rank=${local_rank}' -h
1 --nproc_per 2 --nnode=1:1 --master_port {port} --max_restarts=4 --role trainer report.py
1 --nproc-per-node=cpu --no-python {python} report.py x
1 --nproc-per-node auto --rdzv-backend=c10d --rdzv-endpoint=localhost:0 --rdzv-id 'a b' report.py
1 CUDA_VISIBLE_DEVICES=3,5 OMP_NUM_THREADS=2 --nproc-per-node 2 --virtual-local-rank report.py
1 PET_NPROC_PER_NODE=3 PET_MODULE=1 PET_MAX_RESTARTS=2 --max-restarts 5 report
1 -r 3 -t 0:1 --log-dir logs --monitor-interval 1 --signals-to-handle SIGTERM,SIGUSR1 report.py
2 --nnodes 2 --node_rank {rank} --nproc_per_node 2 --master_port {port} report.py
2 --nnodes=2 --rdzv_id=456 --rdzv_backend=c10d --rdzv_endpoint=localhost:{port} report.py
2 PET_NNODES=2 PET_NODE_RANK={rank} PET_MASTER_ADDR=localhost PET_MASTER_PORT={port} report.py
""".splitlines()


@pytest.fixture
def torchrun():
    return (pytorch_python(), "-m", "torch.distributed.run")


def gather_reports(dtrain, nodes, launcher, count, line):
    folder = dtrain.project / f"reports-{launcher[-1]}"
    folder.mkdir()
    (port,) = free_ports(1)
    launchers = []
    for rank in range(count):
        filled = line.replace("{rank}", str(rank)).replace("{port}", str(port))
        words = shlex.split(filled.replace("{python}", str(pytorch_python())))
        env = {"REPORTS": folder, "PYTHON_EXEC": pytorch_python(), "DTRAIN_TOKEN": ""}
        env["PWD"] = dtrain.project
        while re.match(r"[A-Z_]+=", words[0]):
            env.update([words.pop(0).split("=")])
        launchers.append(nodes.start_alone(*words, launcher=launcher, **env))
    for started in launchers:
        started.finish()
        facts = {}
    for path in folder.iterdir():
        report = json.loads(UUID.sub("UUID", path.read_text()))
        env = report.pop("env")
        assert env["MASTER_ADDR"] and env["MASTER_PORT"].isdigit()
        report |= {name: value for name, value in env.items() if not MAY_DIFFER.fullmatch(name)}
        facts |= {(path.name, name): value for name, value in report.items()}
    assert (str(count - 1), "argv") in facts
    return facts


@pytest.mark.parametrize("entry", LINES)
def test_every_worker_gets_what_torchrun_gives_it(dtrain, nodes, torchrun, entry):
    count, line = int(entry[0]), entry[2:]
    dtrain.write("report.py", REPORTER)
    expected = gather_reports(dtrain, nodes, torchrun, count, line)
    assert gather_reports(dtrain, nodes, (AGENT, "run"), count, line) == expected


def test_every_flag_of_torchrun_is_known(torchrun):
    theirs = subprocess.check_output([*torchrun, "--help"], text=True).partition("options:")[2]
    ours = subprocess.check_output([AGENT, "run", "--help"], text=True)
    flags = set(re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", theirs, re.M))
    assert len(flags) > 25 and flags <= set(re.findall(r"--[\w-]+", ours))


@pytest.mark.parametrize("template", ["", "<${rank} $local_rank $$ ${role_name}x ${other} $ranks>"])
def test_output_goes_where_torchrun_puts_it(dtrain, torchrun, template):
    dtrain.env["TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"] = template
    # One write for each line: torchrun puts its prefix on every piece that it reads.
    say = "os.write({}, f\"{} {{os.environ['RANK']}}\\n\".encode())\n"
    dtrain.write("say.py", "import os\n" + say.format(1, "out") + say.format(2, "err"))
    flags = ["--nproc-per-node", "4", "-r", "1:1", "-t", "2:3,3:1", "--local-ranks-filter", "0,1,2"]

    def outputs(launcher):
        logs = dtrain.project / f"logs-{launcher[-1]}"
        command = [*launcher, *flags, "--log-dir", logs, "say.py"]
        done = subprocess.run(
            command, cwd=dtrain.project, env=dtrain.env, capture_output=True, text=True, check=True
        )
        files = {
            path.parts[-3:]: path.read_text()
            for path in logs.rglob("std*.log")
            if path.stat().st_size
        }
        return sorted(done.stdout.splitlines()), sorted(re.findall(r".*err \d", done.stderr)), files

    assert outputs((AGENT, "run")) == outputs(torchrun)


@pytest.mark.parametrize("script", ["accelerate_script.py", "lightning_script.py"])
def test_other_frameworks_train_on_two_nodes(dtrain, nodes, script):
    source = (WORKERS / script).read_text()
    if "accelerate" in script:
        # It ends right after a step, when a late thread of Gloo's can abort Python's shutdown.
        source += "import os\nos._exit(0)\n"
    path = dtrain.write(script, source)
    env = {"PYTHON_EXEC": pytorch_python(), "PYTHONPATH": transformers_folder()}
    agents = [nodes.start(rank, path, **env) for rank in range(2)]
    ends = [
        re.search(r"rank (\d) of 2 has learnt (\S+)", agent.finish()).groups() for agent in agents
    ]
    (first, weight), (second, same_weight) = ends
    assert (first, second) == ("0", "1") and weight == same_weight
    assert float(weight) == pytest.approx(3, abs=0.1)
