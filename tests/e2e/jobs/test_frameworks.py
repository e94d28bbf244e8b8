"""--framework: what each one's processes are given, and the projects of `dtrain init`."""

import json
import re
import subprocess
import urllib.error
import urllib.request

import pytest

from real import netns
from support import REPOSITORY, is_alive

FRAMEWORKS = ["tensorflow", "horovod-pytorch", "horovod-tensorflow", "dask", "ray"]


def test_tensorflow_gets_one_process_a_node_and_the_whole_cluster(nodes):
    nodes.token = ""
    logs = nodes.run("--framework", "tensorflow", "--no-python", "printenv", "TF_CONFIG")
    first, second = (json.loads(re.search(r"^\{.*", log, re.M)[0]) for log in logs)
    assert first["cluster"] == second["cluster"] and len(set(first["cluster"]["worker"])) == 2
    assert [first["task"], second["task"]] == [{"type": "worker", "index": i} for i in (0, 1)]


def test_horovod_gets_its_ranks_and_a_store(dtrain, nodes):
    script = "echo $(env | grep ^HOROVOD_); until [ -e finish ]; do sleep 0.05; done"
    command = ["--framework", "horovod", "--no-python", "sh", "-c", script]
    agents = [nodes.start(rank, "--nproc-per-node", 2 - rank, *command) for rank in (0, 1)]
    lines = [
        *agents[0].wait_to_say("(?m)^HOROVOD_.*\n", 2),
        *agents[1].wait_to_say("(?m)^HOROVOD_.*\n"),
    ]
    workers = [dict(re.findall(r"HOROVOD_(\w+)=(\S+)", line)) for line in lines]
    names = ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"]
    assert sorted("".join(map(worker.get, names)) for worker in workers) == [
        "030202",
        "131201",
        "230112",
    ]

    store = "http://{GLOO_RENDEZVOUS_ADDR}:{GLOO_RENDEZVOUS_PORT}".format(**workers[2])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(method, path, body=None):
        try:
            return opener.open(urllib.request.Request(store + path, body, method=method)).read()
        except urllib.error.HTTPError as error:
            return error.code

    for scope, size in [("global", 3), ("local_node-0", 2), ("cross_1", 1)]:
        assert ask("GET", f"/{scope}/key") == 404
        ask("PUT", f"/{scope}/key", b"\0\xff")
        for rank in range(size):
            assert ask("GET", f"/{scope}/key") == b"\0\xff"
            ask("DELETE", f"/{scope}/{rank}")
        assert ask("GET", f"/{scope}/key") == 404
    assert ask("PUT", "/no-scope", b"") == 400
    dtrain.write("finish", "")
    for agent in agents:
        agent.finish()


@pytest.mark.parametrize(("framework", "daemons"), [("dask", 3), ("ray", 2)])
@pytest.mark.parametrize("code", [0, 5])
def test_the_script_runs_once_and_its_end_is_the_daemons(dtrain, framework, daemons, code):
    python = f"""\
        #!/bin/sh
        [ "$1" = -m ] && touch {dtrain.folder}/up-$$ && exec sleep 987654
        until [ $(ls {dtrain.folder} | grep -c ^up-) = {daemons} ]; do sleep 0.05; done
        echo "script at $DASK_SCHEDULER_ADDRESS$RAY_ADDRESS with rank [$RANK]"
        exit {code}
        """
    dtrain.env["PYTHON_EXEC"] = str(dtrain.write("python", python, 0o755))
    dtrain.write("train.py", "")
    flags = ["--provider", "local", "-n", 2, "--framework", framework, "--max-restarts", 0]
    said = dtrain("launch", *flags, "--script", "train.py", code=code).stdout
    assert len(re.findall(r"script at \S*127.0.0.1:\d+ with rank \[\]", said)) == 1
    assert not any(is_alive(path.name[3:]) for path in dtrain.folder.glob("up-*"))


@pytest.mark.frameworks
@pytest.mark.parametrize("mesh", ["off", "on"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_template_trains_on_two_nodes_with_its_real_framework(
    dtrain, namespaces, framework, mesh
):
    python = subprocess.check_output([REPOSITORY / "scripts/find-framework", framework], text=True)
    dtrain.env["PATH"] = f"{python.strip().rpartition('/')[0]}:{dtrain.env['PATH']}"
    dtrain("init", "--framework", framework)
    namespace = netns.Namespace()
    dtrain.enter = namespace.enter
    try:
        # Ray will not use loopback.
        namespace.run("ip link add eth0 type veth peer name eth1")
        namespace.run("ip address add 10.77.0.2/24 dev eth0")
        for command in ("link set eth0 up", "link set eth1 up", "route add default dev eth0"):
            namespace.run(f"ip {command}")
        said = dtrain(
            "launch", "--provider", "local", "--mesh", mesh, "--max-restarts", 0, "--output", "out"
        ).stdout
    finally:
        dtrain.enter = []
        namespace.close()
    assert said.count("2 workers have learnt the slope 3.000") == 1, said
    assert list(dtrain.project.glob("out/**/ckpt/last.*"))
