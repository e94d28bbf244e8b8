"""The vast.ai double, held against the official CLI and against its own promises."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

from doubles.vast import FakeVast, faults, too_frequent
from real import netns, vast_cli
from real.netns import socket_in
from real.ssh_host import make_key

DIRECT = "ssh_direc ssh_proxy"
PUBLIC_KEY = "ssh-ed25519 AAAAC3Nza test"
# Only a connection that is meant to fail waits this briefly.
SILENCE = 0.3


@pytest.fixture
def records(tmp_path):
    with FakeVast(tmp_path, real_instances=False) as vast:
        yield vast


@pytest.fixture
def vast(tmp_path):
    if reason := netns.unavailable():
        pytest.skip(reason)
    with FakeVast(tmp_path / "vast", python_bin="/venv/main/bin") as vast:
        yield vast


@pytest.fixture
def cli(vast, tmp_path):
    if reason := vast_cli.unavailable():
        pytest.skip(reason)
    return vast_cli.OfficialCli(vast, tmp_path / "home")


@pytest.fixture
def key(tmp_path):
    make_key(tmp_path / "key")
    return tmp_path / "key"


def create(vast, offer, **body):
    body = {"image": "pytorch/pytorch", "runtype": DIRECT, **body}
    return vast.call("PUT", f"/api/v0/asks/{offer.id}/", body)


def rent(vast, offer=None, **body):
    return vast.instances[create(vast, offer or vast.add_offer(), **body).body["new_contract"]]


def boot(vast, offer=None, **body):
    return vast.wait_running(rent(vast, offer, **body).id)


def search(vast, **body):
    return vast.call("POST", "/api/v0/bundles/", body, key=None).body["offers"]


def listing(vast, **parameters):
    return vast.call("GET", f"/api/v1/instances/?{urlencode(parameters)}")


def listed_ids(vast):
    return [row["id"] for row in listing(vast).body["instances"]]


def path_of(instance):
    return f"/api/v0/instances/{instance.id}/"


def show(vast, instance):
    return vast.call("GET", path_of(instance)).body["instances"]


def ssh(vast, key, address, port, command):
    options = ["BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "ConnectTimeout=20"]
    options += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
    argv = ["ssh", "-F", "/dev/null", "-i", key, *(f"-o{option}" for option in options)]
    return subprocess.run(
        [*vast.laptop.enter, *argv, "-p", str(port), f"root@{address}", command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def dial(namespace, address, port, timeout=10):
    with socket_in(namespace) as connection:
        connection.settimeout(timeout)
        try:
            connection.connect((address, port))
        except TimeoutError:
            return "silent"
        except ConnectionRefusedError:
            return "refused"
        return "open"


def listen(instance, port):
    listener = socket_in(instance.host.network)
    listener.bind(("0.0.0.0", port))
    listener.listen()
    return listener


def lines_once_there_are(path, count):
    deadline = time.monotonic() + 20
    while not path.exists() or path.read_text().count("\n") < count:
        assert time.monotonic() < deadline, f"{path} stayed under {count} lines"
        time.sleep(0.01)
    return path.read_text().splitlines()


def test_official_cli_rents_uses_and_destroys_an_instance(vast, cli, key):
    vast.add_offer(gpu_name="RTX 3060", gpu_ram=12288, num_gpus=2)
    vast.add_offer(num_gpus=2, verification="unverified")
    wanted = vast.add_offer(num_gpus=2, min_bid=0.2)

    terms = "gpu_ram>=24 num_gpus=2 geolocation in [US,CA] driver_version>=535.86.05"
    (offer,) = cli.json("search", "offers", terms, "--type", "bid", "--storage", 40)
    assert (offer["id"], offer["dph_total"]) == (wanted.id, pytest.approx(0.21))

    created = cli.json(
        *("create", "instance", offer["id"], "--image", "pytorch/pytorch", "--disk", 40),
        *("--ssh", "--direct", "--bid_price", 0.25, "--label", "mine"),
        *("--env", "-e GREETING=hello -p 7070:7070"),
        *("--onstart-cmd", 'echo "$GREETING $CONTAINER_ID $VAST_TCP_PORT_7070" >>/workspace/boots'),
    )
    instance = vast.wait_running(created["new_contract"])
    assert vast.ledger.open() == [(instance.id, "mine", 0.25, pytest.approx(0.01))]

    cli.run("attach", "ssh", instance.id, f"{key}.pub")
    (row,) = cli.json("show", "instances")
    direct = row["public_ipaddr"], row["ports"]["22/tcp"][0]["HostPort"]
    for route in (direct, (row["ssh_host"], row["ssh_port"])):
        login = ssh(vast, key, *route, "nvidia-smi -L")
        assert login.stdout.count("NVIDIA GeForce RTX 4090") == 2, login.stderr
        assert "Welcome to vast.ai" in login.stderr

    cli.run("stop", "instance", instance.id)
    assert vast.ledger.open() == [(instance.id, "mine", 0, pytest.approx(0.01))]
    assert dial(vast.laptop, direct[0], int(direct[1])) == "refused"

    cli.run("start", "instance", instance.id)
    boots = instance.host.path("/workspace/boots")
    expected = f"hello {instance.id} {row['ports']['7070/tcp'][0]['HostPort']}"
    assert lines_once_there_are(boots, 2) == [expected] * 2

    (request,) = cli.requests("destroy", "instance", instance.id, "--yes")
    assert (request.method, request.path, request.body) == ("DELETE", path_of(instance), {})
    assert vast.ledger.open() == []
    assert vast.ledger.accrued() > 0
    assert boots.exists()


def test_official_cli_follows_pages_through_a_429_and_an_expired_session(vast, cli):
    ids = [vast.add_instance(label=f"other-{n}").id for n in range(60)]
    cli.key_file.with_name("vast_tfa_key").write_text(vast.new_session_key())
    vast.expire_session_keys()
    vast.faults.add(too_frequent("text"), endpoint="list", nth=3)

    output = cli.run("show", "instances", "--raw").stdout

    assert [row["id"] for row in json.loads(output[output.index("[") :])] == ids
    assert [request.status for request in vast.calls("list")] == [404, 200, 429, 200, 200]


def test_only_mapped_ports_lead_through_the_nat(vast):
    env = {"-p 7070:7070": "1", "-p 70000:70000": "1"}
    server, client = boot(vast, env=env), boot(vast)
    inside = client.host.network
    same_port = server.public_port(70000)
    assert "172.17.0.2/16" in server.host.network.run("ip address")

    with listen(server, 7070) as mapped, listen(server, same_port), listen(server, 8080):
        assert dial(inside, server.address, server.public_port(7070)) == "open"
        connection, (source, _) = mapped.accept()
        connection.close()
        assert source == client.address
        assert dial(inside, server.address, same_port) == "open"
        assert dial(inside, "172.17.0.2", 7070) == "refused"
        for port in (22, 7070, 8080, server.proxy_port):
            assert dial(inside, server.address, port, SILENCE) == "silent"
        vast.laptop.run(f"ip route add 172.17.0.0/16 via {server.address}")
        assert dial(vast.laptop, "172.17.0.2", 8080, SILENCE) == "silent"

        server.router.configure(blocked=[client.address])
        assert dial(inside, server.address, same_port, SILENCE) == "silent"
        assert dial(vast.laptop, server.address, same_port) == "open"


def test_hosts_can_lose_direct_ports_the_proxy_or_everything(vast):
    instance = boot(vast, vast.add_offer(dead_direct=True))
    row = show(vast, instance)
    proxy = vast.laptop, row["ssh_host"], row["ssh_port"]
    api_address, api_port = vast.url.removeprefix("http://").split(":")
    api = instance.host.network, api_address, int(api_port)

    assert dial(vast.laptop, instance.address, instance.public_port(22), SILENCE) == "silent"
    assert dial(*proxy) == "open"
    instance.router.configure(proxy=False)
    assert (dial(*proxy, SILENCE), dial(*api)) == ("silent", "open")
    vast.set_offline(instance.id)
    assert (dial(*api, SILENCE), show(vast, instance)["actual_status"]) == ("silent", "offline")


def test_logins_meet_the_quirks_of_a_vast_container(vast, key):
    public_key = Path(f"{key}.pub").read_text().strip()
    onstart = f"echo '{public_key}' >>~/.ssh/authorized_keys; echo $CONTAINER_API_KEY >/tmp/key"
    instance = boot(vast, onstart=onstart)
    assert lines_once_there_are(instance.host.path("/tmp/key"), 1) == [instance.api_key]

    def login(command):
        return ssh(vast, key, instance.address, instance.public_port(22), command)

    noise, variables = login('echo "[$CONTAINER_ID] $PATH"').stdout.splitlines()
    assert noise.startswith("Provisioning")
    assert variables.startswith("[] ") and "/venv" not in variables
    assert "tmux" in login("bash -ic true").stderr
    assert "/venv/main/bin:" in login("touch .no_auto_tmux; bash -ic 'echo $PATH'").stdout
    vast.rewrite_authorized_keys(instance.id)
    assert "Permission denied" in login("true").stderr


def test_preemption_kills_processes_and_keeps_the_disk(vast):
    onstart = "exec 9>/tmp/alive; flock 9; echo boot >>/workspace/boots; sleep 1000"
    instance = boot(vast, price=0.2, onstart=onstart)
    boots = instance.host.path("/workspace/boots")
    lines_once_there_are(boots, 1)
    take_lock = ["flock", "--nonblock", instance.host.path("/tmp/alive"), "true"]
    assert subprocess.run(take_lock).returncode == 1

    vast.preempt(instance.id)
    row = show(vast, instance)
    states = ("actual_status", "intended_status", "cur_state", "next_state")
    assert {row[state] for state in states} == {"stopped"}
    assert subprocess.run(take_lock).returncode == 0

    assert vast.resume(instance.id)
    assert lines_once_there_are(boots, 2) == ["boot", "boot"]


def test_an_instance_can_destroy_itself_from_inside(vast):
    onstart = (
        "printf 'DELETE /api/v0/instances/%s/ HTTP/1.1\\r\\nAuthorization: Bearer %s\\r\\n\\r\\n' "
        f"$CONTAINER_ID $CONTAINER_API_KEY >/dev/tcp/{vast.url[len('http://') :].replace(':', '/')}"
    )
    instance = rent(vast, onstart=onstart)
    vast.wait_until(lambda: instance.destroyed)
    assert [request.source for request in vast.calls("destroy")] == [instance.address]
    assert vast.ledger.open() == []


def test_search_filters_orders_prices_and_caps(records):
    for n in range(70):
        records.add_offer(dph_base=1 + n, cpu_cores=None if n == 69 else 8)
    storage = records.add_offer(resource_type="disk", dph_base=0.01)

    assert len(search(records, limit=500)) == 71
    records.settings.search_cap = 64
    assert len(search(records, limit=500)) == 64
    assert search(records, order=[["dph_total", "asc"]])[0]["id"] == storage.id
    assert search(records, gpu_name={"eq": "RTX_4090"}) == []
    query = {"cpu_cores": {"gte": "8"}, "order": [["dph_base", "desc"]], "limit": 1}
    (offer,) = search(records, **query, allocated_storage=400)
    assert offer["dph_total"] == pytest.approx(69.1)
    new = records.call("PUT", "/api/v0/search/asks/", {"q": {**query, "type": "bid"}})
    assert new.body["offers"][0]["dph_base"] == 34.5
    records.settings.ignore_filters = True
    assert search(records, **query)[0]["cpu_cores"] is None


@pytest.mark.parametrize(
    ("host", "body", "status", "error"),
    [
        ({"gone": True}, {}, 404, "invalid_args"),
        ({"unavailable": True}, {}, 410, "no_such_ask"),
        ({}, {"price": 200}, 400, "invalid_price"),
        ({}, {"onstart": "#" * 16385}, 400, "invalid_args"),
        ({}, {"env": "-p 80:80"}, 400, "invalid_args"),
        ({}, {"vm": True}, 400, "no_ssh_key_for_vm"),
    ],
)
def test_a_refused_create_bills_nothing(records, host, body, status, error):
    reply = create(records, records.add_offer(**host), **body)
    assert (reply.status, reply.body["error"]) == (status, error)
    assert records.ledger.open() == []


def test_a_low_bid_leaves_a_stopped_instance_that_a_higher_bid_starts(records):
    reply = create(records, records.add_offer(actual_min_bid=0.3), price=0.2, disk=40)
    instance = records.instances[reply.body["new_contract"]]
    assert (reply.status, reply.body["success"]) == (200, False)
    assert records.ledger.open() == [(instance.id, None, 0, pytest.approx(0.01))]
    start = records.call("PUT", path_of(instance), {"state": "running"})
    assert (start.status, start.body["error"]) == (200, "resources_unavailable")

    records.call("PUT", f"/api/v0/instances/bid_price/{instance.id}/", {"price": 0.31})
    records.wait_running(instance.id)
    assert records.ledger.open()[0].gpu == 0.31


def test_rent_without_a_price_is_on_demand_and_uses_up_credit(records):
    offer = records.add_offer(dph_base=0.5, granted_disk=40)
    row = show(records, boot(records, offer, disk=100))
    assert (row["is_bid"], row["disk_space"], row["dph_base"]) == (False, 40, 0.5)
    assert create(records, offer).status == 404
    assert search(records) == []

    records.ledger.advance(hours=100)
    user = records.call("GET", "/api/v0/users/current").body
    assert user["credit"] == pytest.approx(49, abs=0.01)
    records.exhaust_credit()
    assert records.ledger.open()[0].gpu == 0
    assert create(records, records.add_offer()).body["error"] == "insufficient_credit"


def test_boots_can_be_slow_fatal_or_outbid(records):
    records.settings.missing_images = {"typo"}
    slow = rent(records, records.add_offer(held=True))
    broken = rent(records, records.add_offer(fatal_message="OCI runtime create failed"))
    outbid = rent(records, records.add_offer(outbid_while_loading=True), price=0.2)
    misspelt = rent(records, image="typo")
    lagging = rent(records, records.add_offer(sshd_delay=1000))

    records.wait_until(lambda: broken.actual_status == "created" and outbid.outbid)
    records.wait_until(lambda: "manifest unknown" in misspelt.status_msg)
    records.wait_until(lambda: lagging.actual_status == "running")
    assert "ports" not in show(records, lagging)
    row = show(records, outbid)
    assert (row["actual_status"], row["intended_status"]) == ("loading", "stopped")
    assert show(records, slow)["actual_status"] == "loading"
    records.release(slow.id)
    assert "22/tcp" in show(records, records.wait_running(slow.id))["ports"]


def test_ports_of_a_mere_record_are_on_loopback_and_refuse(records):
    instance = boot(records)
    assert instance.address == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((instance.address, instance.public_port(22)))


def test_pages_survive_a_destroy_and_bad_parameters_are_refused(records):
    ids = [records.add_instance(label=label).id for label in "aab"]
    token = listing(records, limit=1).body["next_token"]
    records.call("DELETE", "/api/v0/instances/", {"instance_ids": ids[:1]})

    rest = listing(records, after_token=token, select_cols='["id"]').body
    assert (rest["instances"], rest["next_token"]) == ([{"id": ids[1]}, {"id": ids[2]}], None)
    labelled = listing(records, select_filters='{"label": {"in": ["b"]}}').body
    assert labelled["label_counts"] == {"b": 1}
    unencoded = records.call("GET", f"/api/v1/instances/?after_token={token}")
    assert unencoded.body["error"] == "invalid_token"
    assert listing(records, select_filters='{"dph_total": {"lt": 1}}').status == 400
    assert records.call("GET", "/api/v0/instances/").status == 410


def test_listings_lag_behind_create_and_destroy(records):
    records.settings.create_lag, records.settings.destroy_lag = 2, 1
    instance = rent(records)
    assert [listed_ids(records) for _ in range(3)] == [[], [], [instance.id]]
    assert records.call("DELETE", path_of(instance)).body == {"success": True}
    assert [listed_ids(records) for _ in range(2)] == [[instance.id], []]
    assert show(records, instance) is None
    assert records.call("DELETE", path_of(instance)).body["error"] == "not_found"


def test_an_instance_key_lists_all_and_changes_only_its_own(records):
    own, other = rent(records), rent(records)
    assert records.call("DELETE", path_of(other), key=own.api_key).status == 401
    assert records.call("GET", "/api/v1/instances/", key=own.api_key).status == 200
    assert records.call("DELETE", path_of(own), key=own.api_key).status == 200
    assert records.live() == [other]


def test_bad_keys_and_two_factor_accounts(records):
    def user(key):
        return records.call("GET", "/api/v0/users/current/", key=key)

    assert (user("wrong").status, user(None).status) == (401, 401)
    records.settings.bad_key_status = 404
    assert (user("wrong").status, user("wrong").body["error"]) == (404, "auth_error")

    records.settings.two_factor = True
    assert "Two Factor Authentication" in user(records.api_key).body["msg"]
    login = records.call("POST", "/api/v0/tfa/", {"tfa_method": "totp", "code": "123456"})
    assert user(login.body["session_key"]).status == 200


def test_account_keys_reach_new_instances_and_teams_have_none(records):
    body = {"ssh_key": PUBLIC_KEY}
    old = rent(records)
    records.call("POST", "/api/v0/ssh/", body)
    new = rent(records)
    assert (old.ssh_keys, new.ssh_keys) == ([], [PUBLIC_KEY])
    assert records.call("GET", "/api/v0/ssh/").body == [{"id": 1, "key": PUBLIC_KEY}]
    assert "already associated" in records.call("POST", f"{path_of(new)}ssh/", body).body["msg"]
    records.settings.team_key = True
    assert records.call("POST", "/api/v0/ssh/", body).body["error"] == "team_ssh_keys_not_supported"


def test_logs_are_not_ready_at_once(vast):
    instance = boot(vast, onstart="echo one; echo two")
    lines_once_there_are(instance.host.path("/var/log/onstart.log"), 2)
    reply = vast.call("PUT", f"/api/v0/instances/request_logs/{instance.id}/", {"tail": "1"})
    path = reply.body["result_url"].removeprefix(vast.url)
    assert [vast.call("GET", path, key=None).body for _ in range(2)] == ["AccessDenied", "two\n"]


def test_rate_limits_count_each_endpoint_apart(records):
    records.settings.rate_limits = {"list": 1000, "user": 1000}
    records.settings.search_quota = 1
    records.add_offer()
    assert [listing(records).status for _ in range(2)] == [200, 429]
    assert records.call("GET", "/api/v0/users/current").status == 200
    search(records)
    assert records.call("POST", "/api/v0/bundles/", {}).body["error"] == "search_quota_exceeded"


@pytest.mark.parametrize(("when", "billing"), [("before", 0), ("after", 1)])
def test_a_dropped_create_takes_effect_or_not(records, when, billing):
    seen = []
    records.faults.add(
        lambda request: seen.append((request.body["label"], len(records.ledger.open()))),
        faults.DROP,
        method="PUT",
        path="/asks/",
        when=when,
    )
    with pytest.raises(ConnectionError):
        create(records, records.add_offer(), label="lost")
    assert seen == [("lost", billing)]
    assert len(records.ledger.open()) == billing


def test_a_rule_fires_from_the_nth_call_so_many_times(records):
    listing(records)
    rule = records.faults.add(faults.server_error(503), nth=2, times=2)
    records.faults.add(faults.HTML_403, nth=5)
    assert [listing(records).status for _ in range(6)] == [200, 503, 503, 200, 403, 200]
    assert rule.fired == 2


@pytest.mark.parametrize("lie", [faults.LYING_SUCCESS, faults.LYING_FAILURE, faults.LYING_404])
def test_a_destroy_that_lies_leaves_the_bill_open(records, lie):
    instance = rent(records)
    records.faults.add(lie, endpoint="destroy")
    assert records.call("DELETE", path_of(instance)).body == lie.body
    assert [charge.instance_id for charge in records.ledger.open()] == [instance.id]


def test_a_hung_call_blocks_no_other_and_lands_when_released(records):
    rule = records.faults.add(faults.HANG, endpoint="create")
    with ThreadPoolExecutor() as background:
        pending = background.submit(rent, records)
        rule.wait()
        assert listed_ids(records) == []
        rule.release()
        instance = pending.result()
    assert listed_ids(records) == [instance.id]


def test_an_error_in_a_callback_fails_the_test(tmp_path):
    with pytest.raises(ZeroDivisionError), FakeVast(tmp_path, real_instances=False) as vast:
        vast.faults.add(lambda request: 1 / 0)
        listing(vast)


def test_exit_ends_hung_calls_and_namespaces_but_hides_no_leak(tmp_path):
    if reason := netns.unavailable():
        pytest.skip(reason)
    with ThreadPoolExecutor() as background, FakeVast(tmp_path) as vast:
        running, loading = boot(vast), rent(vast, vast.add_offer(held=True))
        rule = vast.faults.add(faults.HANG)
        pending = background.submit(listing, vast)
        rule.wait()
    assert isinstance(pending.exception(), ConnectionError)
    namespaces = [vast.internet, vast.laptop, running.router, running.host.network, loading.router]
    assert not any(Path(f"/proc/{namespace.pid}").exists() for namespace in namespaces)
    assert len(vast.ledger.open()) == 2
