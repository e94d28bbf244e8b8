"""The RunPod double, held against its own promises."""

import contextlib
import json

import pytest

from doubles.runpod import NO_CAPACITY
from real.netns import socket_in
from real.ssh_host import SshHost
from support import wait_for

# Only a connection that is meant to fail waits this briefly.
SILENCE = 0.3
LISTEN = "touch /erased /workspace/kept; exec python3 -m http.server 8000"
REQUEST = {
    "name": "test",
    "image": "ubuntu",
    "gpu": {"id": "NVIDIA GeForce RTX 4090"},
    "ports": ["8000/tcp"],
    "mounts": {"persistent": {"size": 10, "path": "/workspace"}},
    "args": json.dumps({"entrypoint": ["sh", "-c"], "cmd": [LISTEN]}),
}


def answers(namespace, address, port, patience=SILENCE):
    with socket_in(namespace) as connection:
        connection.settimeout(patience)
        return connection.connect_ex((address, port)) == 0


def create(runpod, data_centre="EU-RO-1"):
    runpod.add_stock(data_centre=data_centre)
    reply = runpod.call("POST", "/v2/pods", {**REQUEST, "dataCenterIds": [data_centre]})
    pod = runpod.pods[reply.body["id"]]
    runpod.wait_until(lambda: pod.ready)
    wait_for(lambda: answers(runpod.network.laptop, pod.address, pod.public_port(8000)))
    return pod


@pytest.mark.parametrize(
    "change, status, words",
    [
        ({"interruptible": True}, 422, "body.interruptible is not a known field"),
        ({"gpu": {"count": 1}}, 422, "body.gpu.id is missing"),
        ({"disk": 10.5}, 422, "body.disk cannot be"),
        ({"ports": ["22/udp"]}, 422, "body.ports[] cannot be"),
        ({"env": {f"V{number}": "" for number in range(51)}}, 400, "too many variables"),
        ({"dataCenterIds": ["US-TX-3"]}, 400, NO_CAPACITY),
    ],
)
def test_a_bad_request_and_no_capacity_are_refused(runpod, change, status, words):
    runpod.add_stock()
    reply = runpod.call("POST", "/v2/pods", {**REQUEST, **change})
    assert reply.status == status and words in json.dumps(reply.body)
    assert not runpod.pods


def test_a_stop_keeps_the_volume_and_its_bill_and_nothing_else(runpod):
    pod = create(runpod)
    address = (pod.address, pod.public_port(8000))
    stop = ("POST", f"/v2/pods/{pod.id}/action", {"action": "stop"})
    assert runpod.call("GET", "/v2/pods", key=pod.api_key).status == 403
    assert runpod.call(*stop, key=pod.api_key).body["cost"] == 0
    assert runpod.call(*stop).status == 409
    assert pod.host.path("/workspace/kept").exists() and not pod.host.path("/erased").exists()
    assert not answers(runpod.network.laptop, *address)
    [charge] = runpod.ledger.open()
    assert (charge.gpu, charge.disk) == (0, pytest.approx(10 * 0.2 / 720))
    assert [runpod.call("DELETE", f"/v2/pods/{pod.id}").status for _ in range(2)] == [204, 404]
    assert not runpod.ledger.open()


def test_only_neighbours_are_parted_beside_vast_and_a_plain_host(dtrain, vast, runpod):
    runpod.settings.neighbours_can_dial = False
    first, second, far = create(runpod), create(runpod), create(runpod, "US-TX-3")
    [instance] = dtrain.rent_vast(vast, 1)
    with contextlib.closing(SshHost(dtrain.folder / "box", "box")) as box:
        box_address = vast.network.new_address()
        vast.internet.plug(box.network, f"{box_address}/16")
        box.start()
        ends = {pod.host: (pod.address, pod.public_port(8000)) for pod in (first, second, far)}
        ends[instance.host] = (instance.address, instance.public_port(22))
        ends[box] = (box_address, 22)
        for caller in ends:
            for callee, address in ends.items():
                if {caller, callee} == {first.host, second.host}:
                    assert not answers(caller.network, *address)
                elif caller is not callee:
                    assert answers(caller.network, *address, patience=10)
