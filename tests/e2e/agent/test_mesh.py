"""Jobs across NAT, on the vast double."""

import re
import socket

import pytest

from support import EXAMPLE, TALKER, TINY_MODEL, Laptop, final_weights, pytorch_python, wait_for

TRAINING = ["--script", EXAMPLE / "train.py", "--", *TINY_MODEL, "--steps", 30]
POWERLESS = """\
#!/bin/sh
exec setpriv --bounding-set -all --inh-caps -all --no-new-privs \\
    sh -c 'grep CapEff /proc/self/status; exec python "$@"' - "$@"
"""
BOTH_MODES = pytest.mark.parametrize("encrypt", ["on", "off"])


@pytest.fixture(scope="module")
def flat_weights(tmp_path_factory):
    dtrain = Laptop(tmp_path_factory.mktemp("flat"))
    dtrain.env["PYTHON_EXEC"] = str(pytorch_python())
    dtrain.rent_local(3)
    assert "network: plain" in dtrain("deploy", *TRAINING).stderr
    weights = final_weights(dtrain.finished_logs(), ranks=3)
    dtrain.close()
    return weights


def cut(one, other):
    one.router.configure(blocked=[other.address])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("obstacle", "expected"),
    [
        (lambda nodes: None, "network: the mesh"),
        (lambda nodes: nodes[0].router.configure(direct=False), "node 0 cannot be dialled"),
        (lambda nodes: cut(nodes[0], nodes[2]), "so node 1 relays"),
    ],
    ids=["nat", "closed-lead", "cut-pair"],
)
def test_training_gives_the_flat_networks_weights(dtrain, vast, flat_weights, obstacle, expected):
    instances = dtrain.rent_vast(vast, 3)
    for instance in instances:
        instance.host.write("/tmp/powerless", POWERLESS, 0o755)
    obstacle(instances)
    for encrypt, network in (("on", "mesh"), ("off", "mesh-unencrypted")):
        flags = ["--mesh-encrypt", encrypt, "--env", "PYTHON_EXEC=/tmp/powerless"]
        dtrain("deploy", *flags, *TRAINING, "--checkpoint-dir", encrypt)
        job = dtrain.json("wait")["job"]
        assert (job["network"], job["attempt"]) == (network, 1)
        logs = dtrain("logs")
        assert re.findall(r"CapEff:\s+(\w+)", logs.stdout) == ["0" * 16] * 3
        assert final_weights(logs.stdout, ranks=3) == flat_weights
        assert expected in logs.stderr
        assert "refused" not in logs.stdout + logs.stderr

    refusal = dtrain("deploy", "--mesh", "off", *TRAINING, code=1).stderr
    assert "the mesh is off, and NCCL and Gloo would fail without it: node " in refusal


def test_with_the_mesh_off_the_agents_themselves_say_why(dtrain, vast):
    dtrain.rent_vast(vast, 2)
    refusal = dtrain.deploy_shell("true", "--mesh", "off", "--check", "off", code=1).stderr
    assert re.search(
        r"the mesh is off.*cannot reach node \d at its own address, 172.17.0.2", refusal
    )


@BOTH_MODES
@pytest.mark.sanitized
def test_two_closed_nodes_are_relayed(dtrain, vast, encrypt):
    for instance in dtrain.rent_vast(vast, 3)[1:]:
        instance.router.configure(direct=False)
    flags = ["--mesh-encrypt", encrypt, "--check", "off"]
    dtrain("deploy", *flags, "--script", TALKER, "--", "echo")
    assert "intact: True" in dtrain.finished_logs()
    assert "so node 0 relays" in dtrain("logs").stderr


@BOTH_MODES
def test_an_idle_connection_outlives_the_nats_memory(dtrain, vast, encrypt):
    instances = dtrain.rent_vast(vast, 2)
    for instance in instances:
        for setting, value in (("timeout_established", 4), ("loose", 0)):
            instance.router.run(
                f"tee /proc/sys/net/netfilter/nf_conntrack_tcp_{setting}", f"{value}"
            )
    flags = ["--mesh-encrypt", encrypt, "--node-timeout", 6]
    dtrain("deploy", *flags, "--script", TALKER, "--", "idle")
    dtrain.wait_for_log("connected", times=2)

    # A later connection that does nothing to keep itself alive shows when the NAT has forgotten.
    with vast.laptop_socket() as control:
        control.connect((instances[0].address, instances[0].public_port(22)))
        assert control.recv(100, socket.MSG_PEEK).startswith(b"SSH-")  # and not a refusal
        # A connection to another port may have had the same source port, and be remembered longer.
        entry = f"sport={control.getsockname()[1]} dport={control.getpeername()[1]} "
        assert entry in instances[0].router.run("cat /proc/net/nf_conntrack")
        wait_for(lambda: entry not in instances[0].router.run("cat /proc/net/nf_conntrack"))
    instances[1].host.write("/workspace/go", "")
    assert "still here" in dtrain.finished_logs()
    assert dtrain.json("status")["job"]["attempt"] == 1


@BOTH_MODES
def test_a_pair_cut_in_mid_run_starts_again_through_a_relay(dtrain, vast, encrypt):
    instances = dtrain.rent_vast(vast, 3)
    flags = ["--mesh-encrypt", encrypt, "--node-timeout", 4]
    dtrain("deploy", *flags, "--script", TALKER, "--", "stream")
    dtrain.wait_for_log("connected", times=2)
    cut(instances[1], instances[2])
    assert dtrain.json("wait")["job"]["attempt"] == 2
    assert "so node 0 relays" in dtrain("logs").stderr


def test_status_counts_traffic_and_warns_when_it_passes_the_rent(dtrain, vast):
    # Just under what the sender's bytes cost if spread over the whole minute, so that neither a
    # slow run nor the receiver's acknowledgements in a fast one can cross it.
    rent = 0.04
    dtrain.rent_vast(vast, 2, dph_base=rent, storage_cost=0, inet_up_cost=0.04, inet_down_cost=0)
    before = dtrain.json("status")["nodes"][1]["host"]["sent_bytes"]
    script = "for i in 1 2 3 4; do python3 talker.py echo; done"
    dtrain.deploy_shell(script, "--workdir", TALKER.parent, "--mesh-encrypt", "off")
    dtrain("wait")
    receiver, sender = dtrain.json("status")["nodes"]
    assert 21.6e6 < sender["host"]["sent_bytes"] - before < 25e6
    assert receiver["host"]["received_bytes"] > 21.6e6
    assert sender["traffic_price_per_hour"] > rent > receiver["traffic_price_per_hour"]
    status = dtrain("status")
    assert "for traffic" in status.stdout
    assert re.findall(r"node (\d).*traffic costs more than the rent", status.stderr) == ["1"]
