"""`dtrain-agent run` finding its place, and living in a container."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from doubles import nvidia_smi
from support import AGENT, wait_for
from support.middlebox import free_ports

pytestmark = pytest.mark.quick

SAY = [
    "--no-python",
    "sh",
    "-c",
    "echo rank $RANK of $WORLD_SIZE in $TORCHELASTIC_RUN_ID may restart $TORCHELASTIC_MAX_RESTARTS",
]
UNTIL_TOLD = [
    "--no-python",
    "sh",
    "-c",
    "echo began as $RANK; until [ -e finish ]; do sleep 0.05; done",
]


PARAMETER_SERVER = json.dumps(
    {"cluster": {"chief": ["a:1"], "ps": ["b:1"]}, "task": {"type": "ps", "index": 0}}
)


@pytest.fixture(autouse=True)
def no_token(nodes):
    nodes.token = ""


def vertex(rank, port, nodes=3, host="localhost"):
    cluster = {
        "workerpool0": [f"{host}:{port}"],
        "workerpool1": [f"w{i}:2222" for i in range(1, nodes)],
    }
    task = {"type": f"workerpool{min(rank, 1)}", "index": max(rank - 1, 0)}
    # Vertex AI sets these for a launcher that starts one process a node.
    preset = {"RANK": str(rank), "WORLD_SIZE": "99", "MASTER_ADDR": "nowhere", "NNODES": "99"}
    return {
        "CLUSTER_SPEC": json.dumps({"cluster": cluster, "task": task}),
        "CLOUD_ML_JOB_ID": "77",
        **preset,
    }


def slurm(rank, port):
    return {
        "SLURM_STEP_NODELIST": "127.0.0.[1-2],login",
        "SLURM_NODEID": str(rank),
        "SLURM_JOB_ID": "77",
        "SLURM_STEP_ID": str(port),
    }


def plain(rank, port):
    return {
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": f" {port}\r",
        "NNODES": "3",
        "RANK": str(rank),
        "PET_RDZV_ID": "77",
    }


def indexed_job(rank, port):
    place = {"MASTER_ADDR": "localhost", "MASTER_PORT": str(port), "NNODES": "3"}
    return {**place, "JOB_COMPLETION_INDEX": str(rank), "PET_RDZV_ID": "77"}


def early_pytorch_job(rank, port):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "3"}
    return {**place, "RANK": str(rank), "KUBERNETES_SERVICE_HOST": "unused", "PET_RDZV_ID": "77"}


def kubeflow_trainer(rank, port):
    flags = {"NNODES": 3, "NPROC_PER_NODE": 2, "NODE_RANK": rank}
    flags |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    own = {f"PET_{name}": str(value) for name, value in flags.items()}
    return {**own, "JOB_COMPLETION_INDEX": str(rank), "KUBERNETES_SERVICE_HOST": "unused"}


def pytorch_job(rank, port):
    """Its WORLD_SIZE counts workers, and its RANK is the node's."""
    env = {**early_pytorch_job(rank, port), **kubeflow_trainer(rank, port), "WORLD_SIZE": "6"}
    del env["JOB_COMPLETION_INDEX"]
    return env


@pytest.mark.parametrize("variables", [kubeflow_trainer, pytorch_job])
def test_nodes_find_each_other_under_kubeflow(nodes, variables):
    (port,) = free_ports(1)
    agents = [nodes.start_alone(*SAY, **variables(rank, port)) for rank in range(3)]
    for node, agent in enumerate(agents):
        ranks = re.findall(r"rank (\d) of 6 ", agent.finish())
        assert sorted(map(int, ranks)) == [2 * node, 2 * node + 1]


def test_pods_that_are_no_group_run_alone(nodes):
    under_a_launcher = {**early_pytorch_job(2, 1), "LOCAL_RANK": "0"}
    for env in {"JOB_COMPLETION_INDEX": "4"}, under_a_launcher:
        assert "rank 0 of 1" in nodes.start_alone(*SAY, **env).finish()


@pytest.mark.parametrize("kind", ["JobSet", "PyTorchJob"])
def test_pods_find_their_lead_by_their_own_names(dtrain, nodes, namespaces, kind):
    names, domain = ["set-workers-1-0", "set-workers-1-1"], "set.team.svc.cluster.local"
    lines = [f"127.0.0.{5 + n}\t{name}.{domain}\t{name}\n" for n, name in enumerate(names)]
    hosts = dtrain.write("hosts", "127.0.0.1\tlocalhost\n" + "".join(lines))
    if kind == "JobSet":
        env, own = {"NNODES": "2"}, ["JOB_COMPLETION_INDEX=0", "JOB_COMPLETION_INDEX=1"]
    else:
        env = {"WORLD_SIZE": "2", "KUBERNETES_SERVICE_HOST": "unused"}
        own = ["RANK=0 MASTER_ADDR=localhost", f"RANK=1 MASTER_ADDR={names[0]}"]
    as_pod = """unshare --uts sh -c 'echo $0 >/proc/sys/kernel/hostname; exec "$@"'"""
    inside = f"""ip link set lo up; mount --bind {hosts} /etc/hosts
        {own[0]} {as_pod} {names[0]} "$@" &
        {own[1]} {as_pod} {names[1]} "$@" && wait $!"""
    launcher = ("unshare", "--mount", "--net", "sh", "-c", inside, "-", AGENT, "run")
    said = nodes.start_alone(*SAY, launcher=launcher, **env).finish()
    assert "rank 0 of 2" in said and "rank 1 of 2" in said


@pytest.mark.parametrize("variables", [vertex, slurm, plain, indexed_job, early_pytorch_job])
def test_nodes_find_each_other_by_a_platforms_variables(nodes, variables):
    (port,) = free_ports(1)
    members = [nodes.start_alone(*SAY, **variables(rank, port)) for rank in (1, 2)]
    for member in members:
        member.wait_to_say("command: ")
    lead = nodes.start_alone(*SAY, **variables(0, port))
    for rank, agent in enumerate([lead, *members]):
        assert f"rank {rank} of 3 in 77 may restart 3\n" in agent.finish()


def test_ocis_file_of_addresses_may_come_late_and_in_pieces(dtrain, nodes):
    addresses = dtrain.project / "nodes.json"
    env = {"CLUSTER_NODES_METADATA_FILE": addresses, "INITIAL_CLUSTER_SIZE": "2", "JOB_OCID": "77"}
    agents = [
        nodes.start_alone("--listen", "127.0.0.61", *SAY, NODE_RANK=str(rank), **env)
        for rank in (0, 1)
    ]
    agents[1].wait_to_say("waiting for OCI")
    addresses.write_text('[{"Rank": 1, "IPAddress": "127.0.0.62"}, {"Ra')
    addresses.write_text(
        '[{"Rank": 1, "IPAddress": "127.0.0.62"}, {"Rank": "0", "IPAddress": "127.0.0.61"}]'
    )
    assert "rank 1 of 2 in 77" in agents[1].finish()


@pytest.mark.parametrize(
    ("arguments", "env", "complaint"),
    [
        ([], {"CLUSTER_SPEC": "{"}, "CLUSTER_SPEC is not JSON"),
        ([], {"CLUSTER_SPEC": PARAMETER_SERVER}, "no replica of"),
        ([], {"SLURM_STEP_NODELIST": "g[1-99999999999]"}, "it may have 1024 names"),
        ([], {"SLURM_STEP_NODELIST": "g[1-2"}, "brackets do not match"),
        (
            [],
            {"SLURM_STEP_NODELIST": "g[1-2]", "SLURM_STEP_NUM_TASKS": "16"},
            "--ntasks-per-node=1",
        ),
        ([], {"MASTER_ADDR": "a", "NNODES": "2", "RANK": "2"}, "this is node 2 of 2"),
        ([], {"JOB_COMPLETION_INDEX": "x", "NNODES": "2"}, "JOB_COMPLETION_INDEX must be"),
        ([], {"JOB_COMPLETION_INDEX": "987", "NNODES": "999"}, "a headless Service"),
        ([], {"PET_MAX_RESTARTS": "many"}, "PET_MAX_RESTARTS"),
        (["--nnodes", "4:1"], {}, "--nnodes is N or MIN:MAX"),
        (["--nnodes", 2, "--rdzv-backend", "etcd"], {}, "etcd cannot be honoured"),
        (["--ma", 1], {}, "unknown flag --ma"),
        (["-t", 4], {}, "--tee takes 0 to 3"),
    ],
)
def test_what_cannot_work_is_explained(nodes, arguments, env, complaint):
    assert complaint in nodes.start_alone(*arguments, *SAY, **env).finish(code=2)


def test_a_range_of_nodes_starts_with_those_that_come(nodes):
    def start(size, last_call, count):
        flags = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_ports(1)[0]}"]
        flags += ["--rdzv-conf", f"last_call_timeout={last_call}"]
        return [nodes.start_alone(*flags, *SAY, PET_NNODES=size) for _ in range(count)]

    for size, last_call, count in ("1:2", 600, 2), ("2:4", 1, 2), ("1:4", 1, 1):
        said = "".join(agent.finish() for agent in start(size, last_call, count))
        assert all(f"rank {rank} of {count}" in said for rank in range(count))


def test_intels_gpus_are_counted_by_pytorch(dtrain, nodes):
    dtrain.write("torch.py", "import os\nclass xpu:\n    device_count = lambda: os.environ['XPUS']")
    flags = ["--nproc-per-node", "xpu", *SAY]
    assert "rank 2 of 3" in nodes.start_alone(*flags, XPUS="3").finish()
    assert "shows none" in nodes.start_alone(*flags, XPUS="0").finish(code=1)


def test_a_script_is_run_by_one_rule_everywhere(dtrain, nodes):
    dtrain.write("plain.sh", "source /dev/null && echo by bash $1")
    dtrain.write("own.sh", '#!/usr/bin/awk -f\nBEGIN { print "by awk", ARGV[1] }')
    dtrain.write("train", "import sys; print('by Python', sys.argv[1])")
    (dtrain.project / "own.sh").chmod(0o755)
    for script, runner in ("plain.sh", "bash"), ("own.sh", "awk"), ("train", "Python"):
        assert f"by {runner} it" in nodes.start_alone("--any-script", script, "it").finish()


def test_flags_overrule_the_platform_and_the_unhonoured_are_named(nodes):
    flags = [
        "--nnodes",
        1,
        "--numa-binding",
        "node",
        "--rdzv-conf",
        "timeout=60,keep_alive_interval=1",
    ]
    said = nodes.start_alone(*flags, *SAY, **vertex(1, 1)).finish()
    assert "rank 0 of 1" in said and "may restart 0" in said
    assert "--numa-binding is not honoured" in said and "keep_alive_interval in --rdzv-conf" in said


def test_a_platform_gets_a_worker_for_each_gpu_and_others_a_warning(dtrain, nodes):
    folder = nvidia_smi.install(dtrain.folder / "nvidia", [{}] * 3).parent
    del dtrain.env["CUDA_VISIBLE_DEVICES"]
    dtrain.env["PATH"] = f"{folder}:{dtrain.env['PATH']}"
    assert "rank 2 of 3" in nodes.start_alone(*SAY, **vertex(0, 1, nodes=1)).finish()
    assert "leaves 2 of this node's 3 GPUs unused" in nodes.start_alone(*SAY).finish()


def test_the_command_is_shown_without_its_secrets(nodes):
    secrets = [
        "--api-key",
        "s3cret1",
        "--hf_token=s3cret2",
        "https://me:s3cret3@host/x",
        "a=s3cret4",
    ]
    said = nodes.start_alone(
        "--no-python", "true", "--lr", 0.1, *secrets, WANDB_API_KEY="s3cret4"
    ).finish()
    assert "command: true --lr 0.1 --api-key *** --hf_token=***" in said and "s3cret" not in said


@pytest.mark.parametrize("rank", [0, 1])
def test_on_a_platform_a_preempted_node_is_waited_for(dtrain, nodes, rank):
    (port,) = free_ports(1)
    agents = [nodes.start_alone(*UNTIL_TOLD, **vertex(one, port, nodes=2)) for one in (0, 1)]
    for agent in agents:
        agent.wait_to_say(r"began as \d")
    agents[rank].terminate()
    assert "the others wait for it" in agents[rank].finish(code=143)
    agents[rank] = nodes.start_alone(*UNTIL_TOLD, **vertex(rank, port, nodes=2))
    agents[1 - rank].wait_to_say(r"began as \d", 2)
    dtrain.write("finish", "")
    assert f"began as {rank}" in agents[rank].finish()
    agents[1 - rank].finish()


def test_with_c10d_a_newcomer_takes_the_rank_of_a_node_that_died(dtrain, nodes):
    (port,) = free_ports(1)
    line = [
        "--nnodes",
        3,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        f"localhost:{port}",
        *UNTIL_TOLD,
    ]
    started = [nodes.start_alone(*line) for _ in range(3)]
    agents = {agent.wait_to_say(r"began as (\d)")[0]: agent for agent in started}
    agents["1"].kill()
    assert nodes.start_alone(*line).wait_to_say(r"began as (\d)") == ["1"]
    dtrain.write("finish", "")
    assert agents["2"].finish().count("began as 2") == 2


def test_a_name_that_does_not_resolve_yet_is_tried_again(dtrain, nodes, namespaces):
    hosts = dtrain.write("hosts", "")
    resolver = dtrain.write("resolv.conf", "nameserver 127.0.0.1\n")
    inside = f"""ip link set lo up
        mount --bind {hosts} /etc/hosts; mount --bind {resolver} /etc/resolv.conf
        CLUSTER_SPEC=$LEAD "$@" & "$@" && wait $!"""
    launcher = ("unshare", "--mount", "--net", "sh", "-c", inside, "-", AGENT, "run")
    lead, member = (vertex(rank, 2222, nodes=2, host="late-lead") for rank in (0, 1))
    both = nodes.start_alone(*SAY, launcher=launcher, LEAD=lead["CLUSTER_SPEC"], **member)
    both.wait_to_say("node 1 has not reached the lead")
    hosts.write_text("127.0.0.1 late-lead\n")
    assert "rank 1 of 2" in both.finish()


def test_the_workers_get_the_very_signal_and_their_grace(dtrain, nodes):
    script = (
        'trap "sleep 0.5; echo saved on USR1; exit" USR1; echo ready; while :; do sleep 0.05; done'
    )
    agent = nodes.start_alone(
        "--signals-to-handle",
        "SIGUSR1",
        "--no-python",
        dtrain.write("w", f"#!/bin/sh\n{script}", 0o755),
    )
    agent.wait_to_say("ready")
    agent.send_signal(signal.SIGUSR1)
    assert "saved on USR1" in agent.finish(code=128 + signal.SIGUSR1)


NAMES_THE_SENDER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready as", os.getpid(), "under", os.getppid())
print("TERM from", signal.sigwaitinfo([signal.SIGTERM]).si_pid)
"""


@pytest.mark.sanitized
@pytest.mark.parametrize("reaches_workers", [True, False], ids=["linuxproc", "cgroup"])
def test_news_of_slurms_term_does_not_outrun_it(dtrain, nodes, reaches_workers):
    (port,) = free_ports(1)
    script = dtrain.write("w.py", NAMES_THE_SENDER)
    agents = [
        nodes.start_alone(script, PYTHON_EXEC=sys.executable, **slurm(rank, port))
        for rank in range(3)
    ]
    trees = []
    for agent in agents:
        agent.wait_to_say(r"under \d+")
        worker, subreaper = map(int, re.search(r"as (\d+) under (\d+)", agent.said()).groups())
        trees.append([subreaper, worker, agent.pid] if reaches_workers else [agent.pid])
    for tree in trees:
        for pid in tree:
            os.kill(pid, signal.SIGTERM)
        agents[0].wait_to_say("dropped out")
    for agent in agents:
        sender = int(re.search(r"TERM from (\d+)", agent.finish(code=143))[1])
        assert (sender == os.getpid()) == reaches_workers


def test_a_hang_is_restarted(nodes):
    script = "[ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 1000"
    flags = ["--hang-timeout", 3, "--max-restarts", 1, "--no-python"]
    assert "restart 1 of 1" in nodes.start_alone(*flags, "sh", "-c", script).finish()


@pytest.mark.static
def test_as_pid_1_it_reaps_strangers_and_obeys_term(nodes, namespaces):
    launcher = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", AGENT, "run")
    container = nodes.start_alone(*UNTIL_TOLD, launcher=launcher)
    container.wait_to_say("began as 0")
    agent = int(subprocess.check_output(["pgrep", "-P", str(container.pid)]))

    def strangers():
        found = subprocess.run(["pgrep", "-P", str(agent), "-x", "tail"], capture_output=True)
        return [int(pid) for pid in found.stdout.split()]

    subprocess.run(
        ["nsenter", "-t", str(agent), "--pid", "sh", "-c", "tail -f /dev/null &"], check=True
    )
    os.kill(wait_for(strangers)[0], signal.SIGKILL)
    wait_for(lambda: not strangers(), "the orphan to be reaped")
    os.kill(agent, signal.SIGTERM)
    container.finish(code=143)
