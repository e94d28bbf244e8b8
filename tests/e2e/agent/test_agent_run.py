"""`dtrain-agent run` and the mesh, with no coordinator."""

import os
import shutil
import signal
import socket
import sys

import pytest

from doubles.vast import FakeVast
from support import AGENT, PATIENCE, TALKER, wait_for
from support.middlebox import free_ports
from support.standalone import TOKEN

pytestmark = pytest.mark.quick

MARKER = b"gradients-of-a-secret-model"
BOTH_MODES = pytest.mark.parametrize("encrypt", ["on", "off"])


def test_one_node_runs_the_script_and_exits_with_its_code(dtrain, nodes):
    script = "import os, sys; print(os.environ['RANK'], sys.argv[1:], os.getenv('DTRAIN_TOKEN'))"
    dtrain.write("train.py", f"{script}; sys.exit(7)")
    agent = nodes.start_alone("train.py", "--nnodes", "--", "x y")
    assert agent.wait(PATIENCE) == 7
    assert "0 ['--nnodes', '--', 'x y'] None\n" in agent.log.read_text()
    assert "the job failed: rank 0 on node 0 exited with code 7" in agent.log.read_text()
    assert os.listdir(dtrain.project) == ["train.py"]
    assert not list(dtrain.folder.glob("dtrain-run-*"))


def test_a_signal_stops_every_node(nodes):
    script = "trap 'echo saving; exit' TERM; echo up; sleep 1000 & wait"
    agents = [nodes.start(rank, "--no-python", "sh", "-c", script) for rank in range(2)]
    wait_for(lambda: all("up\n" in agent.log.read_text() for agent in agents))
    agents[1].send_signal(signal.SIGTERM)
    assert [agent.wait(PATIENCE) for agent in agents] == [1, 128 + signal.SIGTERM]
    assert all("saving\n" in agent.log.read_text() for agent in agents)


@pytest.mark.parametrize(
    ("arguments", "token", "complaint"),
    [
        ([], TOKEN, "nothing to run"),
        (["--nnodes", 2, "--node-rank", 2, "a.py"], TOKEN, "must be below --nnodes"),
        (["--nnodes", 2, "--rdzv-endpoint", "http://x:1", "a.py"], TOKEN, "takes HOST:PORT"),
        (["--node-rank", 1, "a.py"], TOKEN, "below --nnodes"),
        (["--mesh", "yes", "a.py"], TOKEN, "takes auto, on or off"),
        (["--mesh", "on", "a.py"], "", "the mesh needs DTRAIN_TOKEN"),
        (["a.py"], "secret", "at least 16 characters"),
    ],
)
def test_wrong_usage_is_explained(nodes, arguments, token, complaint):
    agent = nodes.start_alone(*arguments, DTRAIN_TOKEN=token)
    assert agent.wait(PATIENCE) == 2
    assert complaint in agent.log.read_text()


def test_without_a_token_there_is_only_the_barrier(nodes):
    ask = "import os, socket; s = socket.socket(socket.AF_UNIX); "
    ask += "s.connect('\\0' + os.environ['DTRAIN_AGENT_SOCKET'][1:]); "
    ask += "s.sendall(b'put a 1\\nx'); print(s.recv(200))"
    logs = nodes.run("--no-python", sys.executable, "-c", ask, DTRAIN_TOKEN="")
    assert "without DTRAIN_TOKEN it serves only the barrier" in logs[1]


@BOTH_MODES
def test_only_unencrypted_traffic_shows_what_a_worker_sent(nodes, encrypt):
    logs = nodes.run("--mesh", "on", "--mesh-encrypt", encrypt, TALKER, "echo")
    assert "intact: True" in logs[1]
    assert sum(len(stream) for box in nodes.boxes for stream in box.streams) > 5_000_000
    assert any(box.saw(MARKER) for box in nodes.boxes) == (encrypt == "off")
    assert not any(box.saw(TOKEN.encode()) for box in nodes.boxes)


def test_a_flipped_bit_closes_the_connection(nodes):
    nodes.watch(flip_at=1_000_000)
    logs = nodes.run("--mesh", "on", TALKER, "echo", code=1)
    assert "closed a connection with node 1: a frame " in logs[0]
    assert "received a true start" not in logs[0] and "intact: True" not in logs[1]


def test_a_wrong_key_is_refused_and_both_ends_say_why(nodes):
    lead = nodes.start(0, TALKER, "echo")
    stranger = nodes.start(1, TALKER, "echo", DTRAIN_TOKEN=TOKEN.upper())
    wait_for(lambda: "has another key; DTRAIN_TOKEN" in stranger.log.read_text())
    wait_for(lambda: "the caller may hold another key" in lead.log.read_text())
    assert "starting" not in lead.log.read_text()


@BOTH_MODES
def test_members_reach_only_the_workers_ports(nodes, encrypt):
    with socket.create_server(("127.77.0.1", 0)) as private:
        port = private.getsockname()[1]
        logs = nodes.run("--mesh", "on", "--mesh-encrypt", encrypt, TALKER, "trespass", port)
        private.setblocking(False)
        with pytest.raises(BlockingIOError):
            private.accept()
    assert "let in: False" in logs[1] and f"port {port} is not a worker's" in logs[1]


@BOTH_MODES
@pytest.mark.slow
def test_hundreds_of_connections_wait_to_be_accepted(nodes, encrypt):
    logs = nodes.run("--mesh", "on", "--mesh-encrypt", encrypt, TALKER, "crowd")
    assert all("heard 200" in log for log in logs)


@BOTH_MODES
def test_a_workers_death_reaches_its_peer_at_once(nodes, encrypt):
    # The shell outlives the talker, so the job goes on and only the connection can tell.
    script = f"{sys.executable} {TALKER} idle & echo pid $!; sleep 1000"
    flags = ["--mesh", "on", "--mesh-encrypt", encrypt, "--no-python"]
    waiting, dying = (nodes.start(rank, *flags, "sh", "-c", script) for rank in range(2))
    wait_for(lambda: all("connected" in agent.log.read_text() for agent in (waiting, dying)))
    os.kill(int(dying.wait_to_say(r"pid (\d+)")[0]), signal.SIGKILL)
    wait_for(lambda: "the other end has gone" in waiting.log.read_text())


@BOTH_MODES
def test_a_reset_gets_through_when_both_ways_are_full(nodes, encrypt):
    logs = nodes.run("--mesh", "on", "--mesh-encrypt", encrypt, TALKER, "abandon")
    assert "was told of the reset" in logs[0]


def test_a_reset_never_looks_like_the_end_of_the_data(nodes):
    outcomes = nodes.run("--mesh", "on", TALKER, "cut_short")[0]
    assert outcomes.count("reset\n") + outcomes.count("whole\n") == 12


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_that_is_started_again_rejoins(nodes, rank):
    command = ["--no-python", "sh", "-c", "echo up; [ $DTRAIN_ATTEMPT = 2 ] || sleep 1000"]
    agents = [nodes.start(each, *command) for each in range(2)]
    wait_for(lambda: all("up\n" in agent.log.read_text() for agent in agents))
    agents[rank].kill()
    agents[rank].wait()
    agents[rank] = nodes.start(rank, *command)
    assert [agent.wait(PATIENCE) for agent in agents] == [0, 0]


@pytest.mark.static
def test_the_shim_joins_the_users_own_preload_from_any_folder(dtrain, nodes):
    folder = dtrain.folder / "my files: new"
    script = f'echo "$LD_PRELOAD"; {sys.executable} {TALKER} echo'
    flags = ["--mesh", "on", "--state", folder, "--no-python"]
    logs = nodes.run(*flags, "sh", "-c", script, LD_PRELOAD="libm.so.6")
    shim = logs[1].split("libm.so.6:")[1].split()[0]
    assert shim.endswith("/libdtrain-mesh.so") and "intact: True" in logs[1]
    assert not os.path.exists(shim)


@pytest.mark.static
def test_three_containers_behind_nat_meet_as_nobody(dtrain, namespaces):
    """The second has no inbound port, and the last knows of it only through the lead."""
    with FakeVast(dtrain.folder / "vast") as vast:
        instances = []
        for _ in range(3):
            ports = {"-p 7070:7070": "1", "-p 7071:7071": "1"}
            body = {"image": "ubuntu:24.04", "runtype": "ssh_direc", "env": ports}
            reply = vast.call("PUT", f"/api/v0/asks/{vast.add_offer().id}/", body)
            instances.append(vast.wait_running(reply.body["new_contract"]))
        instances[1].router.configure(direct=False)

        def public(instance, port):
            return f"{instance.address}:{instance.public_port(port)}"

        for rank, instance in enumerate(instances):
            for program in (AGENT, TALKER):
                shutil.copy(program, instance.host.path("/tmp"))
            instance.host.run(f"""cd /tmp; DTRAIN_TOKEN={TOKEN} \
                setpriv --reuid 65534 --regid 65534 --clear-groups --bounding-set -all sh -c '
                ./dtrain-agent run --nnodes 3 --node-rank {rank} \
                    --rdzv-endpoint {public(instances[0], 7070)} --port 7070 --mesh-port 7071 \
                    --advertise {public(instance, 7070)} --advertise-mesh {public(instance, 7071)} \
                    talker.py echo
                echo exit $?' >log 2>&1 &""")
        logs = [instance.host.path("/tmp/log") for instance in instances]
        wait_for(lambda: all("exit" in log.read_text() for log in logs))
        texts = [log.read_text() for log in logs]
        assert all(text.endswith("exit 0\n") for text in texts), texts
        assert "network: the mesh, encrypted, because" in texts[0]
        assert "node 1 cannot be dialled from here, so it calls back" in texts[2]
        assert "intact: True" in texts[2]
        assert not any("refused connection" in text for text in texts)


@pytest.mark.slow
def test_a_node_that_starts_before_its_lead_shows_no_error(nodes):
    (port,) = free_ports(1)
    place = ["--nnodes", 2, "--rdzv-endpoint", f"127.0.0.1:{port}"]
    early = nodes.start_alone(*place, "--node-rank", 1, "--no-python", "true")
    early.wait_to_say(f"waiting for the lead: .*{port}.*nothing listens there yet")
    nodes.start_alone(*place, "--node-rank", 0, "--no-python", "true").finish()
    assert "refused" not in early.finish()
