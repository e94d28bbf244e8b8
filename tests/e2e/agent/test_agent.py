"""The agent as a program on an open port."""

import contextlib
import random
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from support import AGENT, BUILD, wait_for

pytestmark = pytest.mark.quick


def call(dtrain, target, credentials, way, method):
    command = [BUILD / "tests/caller", dtrain.state(target), credentials, way, method]
    return subprocess.check_output(command, env=dtrain.env, text=True).strip()


@pytest.mark.parametrize("way", ["tls", "stream"])
def test_another_nodes_credentials_are_refused(dtrain, way):
    dtrain.rent_local(2)
    assert call(dtrain, 0, dtrain.state(1), way, "Run") != "served"
    assert not (dtrain.workspace(0) / "ran.txt").exists()
    wait_for(lambda: "refused connection" in (dtrain.state(0) / "agent.log").read_text())
    assert call(dtrain, 0, dtrain.state(0), way, "Run") == "served"
    assert (dtrain.workspace(0) / "ran.txt").exists()


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_a_caller_without_a_certificate_is_refused(dtrain, version):
    port = dtrain.rent_local(1)[0]["agent"]["port"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    with (
        socket.create_connection(("127.0.0.1", port)) as plain,
        pytest.raises(OSError),
        context.wrap_socket(plain, suppress_ragged_eofs=False) as secure,
    ):
        secure.recv(1)  # In TLS 1.3 the caller's handshake ends before it has been judged.
    wait_for(lambda: "refused the credentials" in (dtrain.state(0) / "agent.log").read_text())


def test_the_job_key_admits_no_command_or_file(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("sleep 1000")
    for method in ("Run", "StartJob", "StopJob", "Status", "Logs", "ReadFiles", "PushCode"):
        refusal = call(dtrain, 0, dtrain.state(1), "job", method)
        assert refusal == f"these credentials do not admit {method}"


def test_repeated_requests_do_their_work_once(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo once >> started.txt")
    dtrain("wait")
    first_job = shutil.copytree(dtrain.state(0), dtrain.folder / "earlier-state")
    assert call(dtrain, 0, first_job, "tls", "StartJob") == "served"
    assert call(dtrain, 0, first_job, "tls", "Run") == "served"
    assert "not repeated" in call(dtrain, 0, first_job, "tls", "Run")
    dtrain.deploy_shell("true")
    dtrain("wait")
    assert "a newer job" in call(dtrain, 0, first_job, "tls", "StartJob")
    assert (dtrain.workspace(0) / "started.txt").read_text() == "once\n"
    assert (dtrain.workspace(0) / "ran.txt").read_text() == "ran\n"


def test_garbage_and_idle_crowds_leave_the_agent_serving(dtrain):
    agent = dtrain.rent_local(1)[0]["agent"]
    descriptors = Path(f"/proc/{agent['pid']}/fd")
    noise = random.Random(1)
    starts = [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x03", b"dtrain1\x01", b"\xff" * 8]
    with contextlib.ExitStack() as idle:
        for port in (agent["port"], agent["stream_port"]):
            for start in starts * 20:
                with socket.create_connection(("127.0.0.1", port)) as connection:
                    garbage = start + noise.randbytes(noise.choice([0, 3, 40, 5000, 200000]))
                    with contextlib.suppress(OSError):
                        connection.sendall(garbage)
            for _ in range(300):
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        dtrain.deploy_shell("echo still serving")
        assert dtrain.finished_logs("--raw") == "still serving\n"
        wait_for(lambda: len(list(descriptors.iterdir())) < 160)
    assert dtrain.json("status")["nodes"][0]["agent"]["pid"] == agent["pid"]
    wait_for(lambda: len(list(descriptors.iterdir())) < 25)


@contextlib.contextmanager
def serving(command, env):
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as agent:
        try:
            yield agent, agent.stdout.readline()
        finally:
            agent.terminate()
    assert agent.returncode == 0


def test_agents_with_no_settings_can_share_a_host(dtrain):
    command = [AGENT, "serve", "--listen", "127.0.0.1", "--workspace", dtrain.project]
    with serving(command, dtrain.env) as (_, first), serving(command, dtrain.env) as (_, second):
        fields = re.findall(r"node (\w+) .* ports (\d+) and (\d+), .* in (.*)", first + second)
    assert len({*fields[0], *fields[1]}) == 8


@pytest.mark.static
def test_the_agent_runs_a_job_in_an_empty_chroot_without_root(dtrain, namespaces):
    root = dtrain.folder / "root"
    root.mkdir()
    shutil.copy(AGENT, root)
    shutil.chown(root, 65534)
    command = ["/usr/sbin/chroot", "--userspec=65534:65534", root, "/dtrain-agent", "serve"]
    with serving([*command, "--state", "/state", "--listen", "127.0.0.1"], {}):
        # Presents it to dtrain as a local node.
        dtrain.rent_local(1)
        subprocess.run([AGENT, "stop", "--state", dtrain.state(0), "--forget"], check=True)
        dtrain.state(0).symlink_to(root / "state")
        shutil.copy("/bin/busybox", dtrain.project)
        script = "./busybox id -u; ./busybox ls /"
        dtrain(
            "deploy",
            "--",
            "./busybox",
            "sh",
            "-c",
            script.replace("./busybox", "/workspace/busybox"),
        )
        assert dtrain.finished_logs("--raw").split() == [
            "65534",
            "dtrain-agent",
            "state",
            "workspace",
        ]
        assert dtrain.json("status")["nodes"][0]["host"]["memory_total_mib"] is None


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.static
def test_the_agent_is_small_on_disk_and_when_idle(dtrain):
    assert AGENT.stat().st_size <= 6 << 20
    pid = dtrain.rent_local(1)[0]["agent"]["pid"]
    assert resident_mib(pid) <= 8
    for number in range(2000):
        dtrain.write(f"many/{number}", random.randbytes(5000))
    dtrain.deploy_shell("seq 1000000; cat many/* > result")
    dtrain.finished_logs()
    dtrain("fetch")
    wait_for(lambda: resident_mib(pid) <= 8, "memory to be given back")


@pytest.mark.static
def test_the_agent_is_as_small_on_a_host_with_many_cores(dtrain, namespaces):
    online = dtrain.write("online", "0-255\n")
    script = f"""mount --bind {online} /sys/devices/system/cpu/online
        [ $(getconf _NPROCESSORS_ONLN) = 256 ] &&
        exec {AGENT} serve --listen 127.0.0.1 --workspace {dtrain.project}"""
    with serving(["unshare", "--mount", "sh", "-c", script], dtrain.env) as (agent, _):
        assert len(list(Path(f"/proc/{agent.pid}/task").iterdir())) < 25
        assert resident_mib(agent.pid) <= 8
