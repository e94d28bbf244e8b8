"""The ssh provider, against real sshd hosts in network namespaces."""

import os
import re

import pytest

from doubles import nvidia_smi
from real.ssh_host import make_key
from support import (
    AGENT,
    EXAMPLE,
    TINY_MODEL,
    final_weights,
    wait_for,
)
from support.rigs.ssh import LAPTOP, Lab


def filter_input(namespace, rule):
    namespace.firewall(
        f"table inet t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}"
    )


def close_all_but_ssh(host):
    filter_input(host.network, f"ip saddr {LAPTOP} tcp dport != {host.port} drop")


@pytest.fixture
def lab(dtrain, namespaces):
    lab = Lab(dtrain)
    yield lab
    lab.close()


@pytest.mark.torch
def test_the_example_trains_on_three_hosts_directly_and_then_through_tunnels(dtrain, lab):
    hosts = lab.add_hosts(3, with_pytorch=True)
    weights = []
    for route in ("direct", "tunnel"):
        nodes = lab.rent()
        assert [node["agent"]["route"] for node in nodes] == [route] * 3
        assert [node["workspace"] for node in nodes] == ["/workspace"] * 2 + [
            "/home/user/workspace"
        ]
        arguments = [*TINY_MODEL, "--steps", 60, "--checkpoint-dir", route]
        dtrain("deploy", "--script", EXAMPLE / "train.py", "--", *arguments)
        assert [worker["rank"] for worker in dtrain.workers()] == [0, 1, 2]
        log = dtrain("logs", "-f").stdout
        losses = [float(loss) for loss in re.findall(r"loss=(\S+)", log)]
        assert losses[-1] < losses[0] - 1
        weights.append(final_weights(log, ranks=3))
        assert "[node 2] final weights" in dtrain("run", "tail -20 train.log").stdout
        dtrain("wait")
        dtrain("fetch", "-o", route)
        checkpoint = f"{route}/latest.pt"
        fetched = (dtrain.project / route / checkpoint).read_bytes()
        assert fetched == hosts[0].path(f"/workspace/{checkpoint}").read_bytes()
        dtrain("destroy")
        for host in hosts:
            close_all_but_ssh(host)
    assert weights[0] == weights[1]


def test_workers_get_the_interface_that_leads_to_their_peers(dtrain, lab):
    hosts = lab.add_hosts(3)
    for host, gpus in zip(hosts, (2, 1, 0), strict=True):
        host.path("/opt/python").mkdir(parents=True)
        if gpus:
            nvidia_smi.install(host.path("/opt/python"), [{}] * gpus)
    lab.rent()
    dtrain.deploy_shell("echo $RANK $(id -un) $MASTER_ADDR $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME")
    assert sorted(dtrain.finished_logs("--raw").splitlines()) == [
        "0 root 10.77.0.1 =lan1 lan1",
        "1 root 10.77.0.1 =lan1 lan1",
        "2 root 10.77.0.1 =lan2 lan2",
        "3 user 10.77.0.1 =lan3 lan3",
    ]


@pytest.mark.parametrize("route", ["direct", "tunnel"])
def test_a_coordinator_that_is_cut_off_has_no_gap_or_repeat_in_its_log(dtrain, lab, route):
    hosts = lab.add_hosts(2)
    for host in hosts if route == "tunnel" else []:
        close_all_but_ssh(host)
    lab.rent()
    script = """
        n=0; until [ -e finish ]; do n=$((n + 1)); echo $n; echo $n > n; sleep 0.005; done"""
    dtrain.deploy_shell(script)
    reader = dtrain.start("logs", "-f")
    wait_for(lambda: "[rank 1] 50\n" in reader.out.read_text())

    filter_input(lab.laptop, 'iifname "eth0" drop')
    wait_for(lambda: reader.err.read_text().count("is not answering") == 2)
    for host in hosts:
        host.write("/workspace/finish", "")
    lab.laptop.firewall()

    assert reader.wait() == 0
    for rank, host in enumerate(hosts):
        last = int(host.path("/workspace/n").read_text())
        numbers = re.findall(rf"^\[rank {rank}\] (.*)$", reader.out.read_text(), re.M)
        assert numbers == [str(n) for n in range(1, last + 1)]
    assert dtrain.json("wait")["job"]["attempt"] == 1


def test_a_processor_that_no_agent_fits_is_named_and_its_own_agent_is_kept(dtrain, lab):
    (host,) = lab.add_hosts(1)
    host.write("/opt/odd/uname", "#!/bin/sh\necho Linux riscv64\n", 0o755)
    host.write("/root/.bashrc", "PATH=/opt/odd:$PATH\n")
    refusal = dtrain("rent", "--provider", "ssh", host.login, code=1).stderr
    assert "has no agent for Linux riscv64, only for Linux" in refusal

    installed = host.path("/root/.dtrain/bin/dtrain-agent")
    installed.parent.mkdir(parents=True, exist_ok=True)
    installed.write_bytes(theirs := AGENT.read_bytes() + b"built elsewhere")
    installed.chmod(0o700)
    lab.rent()
    dtrain.deploy_shell("echo trained")
    assert "trained" in dtrain.finished_logs() and installed.read_bytes() == theirs


def test_the_agent_is_pushed_only_when_missing_or_outdated(dtrain, lab):
    (host,) = lab.add_hosts(1)
    installed = host.path("/root/.dtrain/bin/dtrain-agent")
    pid = lab.rent()[0]["agent"]["pid"]
    inode = installed.stat().st_ino
    assert lab.rent()[0]["agent"]["pid"] == pid
    assert installed.stat().st_ino == inode

    # Another build, with a job running under it.
    dtrain.deploy_shell("sleep 1000")
    host.run("pkill -KILL -x dtrain-agent")
    installed.unlink()
    installed.write_bytes(AGENT.read_bytes() + b"older")
    installed.chmod(0o700)
    dtrain("run", "true")
    old_pid = dtrain.json("status")["nodes"][0]["agent"]["pid"]
    assert lab.rent()[0]["agent"]["pid"] == old_pid
    assert installed.read_bytes() == AGENT.read_bytes()
    workers = dtrain.workers()
    assert "still running" in dtrain.deploy_shell("true", code=1).stderr
    assert dtrain("run", "echo alive").stdout == "alive\n"
    assert [(one["pid"], one["state"]) for one in dtrain.workers()] == [
        (workers[0]["pid"], "running")
    ]

    dtrain("stop")
    dtrain.deploy_shell("true")
    assert dtrain.json("status")["nodes"][0]["agent"]["pid"] != old_pid


def test_dropped_connections_do_no_harm(dtrain, lab):
    (host,) = lab.add_hosts(1)
    # The second login is the upload, which is cut after its first kilobytes.
    cut = """echo >> /logins
        [ $(wc -l < /logins) != 2 ] || { head -c 9999 >/dev/null; kill -9 $PPID; }"""
    host.write("/root/.bashrc", cut)
    assert lab.rent()[0]["state"] == "ready"
    binaries = host.path("/root/.dtrain/bin")
    assert (binaries / "dtrain-agent").read_bytes() == AGENT.read_bytes()
    assert host.path("/logins").read_text().count("\n") > 2

    dtrain.write("code.bin", os.urandom(8 << 20))
    stream_port = dtrain.json("status")["nodes"][0]["agent"]["stream_port"]
    once = "quota over 4 mbytes limit rate 1/day burst 1 packets counter reject with tcp reset"
    filter_input(host.network, f"tcp dport {stream_port} {once}")
    dtrain.deploy_shell("true")
    assert "counter packets 1 " in host.network.run("nft list ruleset")
    assert (
        host.path("/workspace/code.bin").read_bytes() == (dtrain.project / "code.bin").read_bytes()
    )


def test_another_laptop_takes_over_without_locking_the_first_out(dtrain, lab):
    lab.add_hosts(2)
    lab.rent()
    dtrain.deploy_shell("echo from the first; sleep 1000")
    dtrain.env["DTRAIN_HOME"] = str(dtrain.folder / "second-laptop")
    lab.rent()
    dtrain.wait_for_log("from the first", times=2)
    dtrain.deploy_shell("echo from the second", "--replace")
    dtrain.env["DTRAIN_HOME"] = str(dtrain.home)
    assert dtrain.finished_logs("--raw") == "from the second\n" * 2


def test_aliases_and_jump_hosts_work_even_where_forwarding_is_forbidden(dtrain, lab):
    _, inner = lab.add_hosts(2)
    filter_input(inner.network, f"ip saddr {LAPTOP} drop")
    inner.stop()
    with inner.path("/etc/ssh/sshd_config").open("a") as config:
        config.write("AllowTcpForwarding no\n")
    inner.start()
    lab.config.write_text(f"""IdentityFile {lab.key}
        Host 10.77.0.1
            StrictHostKeyChecking no
            UserKnownHostsFile /dev/null
        Host inner
            HostName 10.77.0.2
            Port 2222
            ProxyJump root@10.77.0.1
    """)
    node = dtrain.json("rent", "--provider", "ssh", "root@inner")["nodes"][0]
    assert (node["hostname"], node["agent"]["route"]) == ("box2", "tunnel")
    assert node["ssh"] == f"ssh -F {lab.config} root@inner"
    assert dtrain("ssh", "--", "pwd").stdout.endswith("/workspace\n")


def test_a_changed_host_key_is_refused(dtrain, lab):
    (host,) = lab.add_hosts(1)
    lab.rent()
    host.stop()
    make_key(host.path("/etc/ssh/host_key"))
    host.start()
    assert "host key is not the one that was pinned" in dtrain("run", "true", code=1).stderr


def test_a_host_that_refuses_us_is_named_and_nothing_is_left_on_the_others(dtrain, lab):
    good, bad = lab.add_hosts(2)
    bad.authorize("")
    done = dtrain("rent", "--provider", "ssh", good.login, bad.login, code=1)
    assert f"node 1 ({bad.login}): ssh: root@10.77.0.2: Permission denied" in done.stderr
    assert good.run("pgrep dtrain").stdout == ""
    assert dtrain.json("status")["nodes"] == []


def test_deploy_waits_for_a_late_node_and_names_one_that_never_comes(dtrain, lab):
    _, late = lab.add_hosts(2)
    lab.rent()
    late.stop()
    done = dtrain.deploy_shell("true", "--barrier-timeout", 1, code=1)
    assert f"node 1 ({late.login}): not there after 1s" in done.stderr
    deploy = dtrain.start("deploy", "--", "echo", "up")
    wait_for(lambda: "waiting for node 1" in deploy.err.read_text())
    late.start()
    assert deploy.wait() == 0
    assert dtrain.finished_logs("--raw") == "up\nup\n"


def test_destroy_stops_the_agent_and_leaves_the_users_files(dtrain, lab):
    reachable, gone = lab.add_hosts(2)
    reachable.write("/workspace/thesis.tex", "mine")
    lab.rent()
    dtrain.deploy_shell("touch result; echo up; sleep 1000", "--grace", 1)
    dtrain.wait_for_log("up", times=2)
    gone.stop()
    outcome = dtrain.json("destroy", code=1)
    assert (outcome["destroyed"], outcome["remaining"]) == ([reachable.login], [gone.login])
    assert reachable.run("pgrep 'dtrain|sleep'").stdout == ""
    assert not list(reachable.path("/root/.dtrain/nodes").iterdir())
    assert reachable.path("/workspace/thesis.tex").read_text() == "mine"
    assert reachable.path("/workspace/result").exists()
    fetched = {path.name for path in (dtrain.project / outcome["folders"][0]).iterdir()}
    assert fetched == {"result", "job.log", "node-0.log"}

    assert "was forgotten" in dtrain("destroy", "--discard").stderr
    assert dtrain.json("status")["nodes"] == []
