"""The vast provider against the double's API, with instances that are only records."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from doubles.vast import BROKEN_HOSTS, MISSING_IMAGES, FakeVast, Reply, faults, too_frequent
from real.ssh_host import make_key
from support import wait_for

pytestmark = pytest.mark.quick


@pytest.fixture
def vast(dtrain):
    with FakeVast(dtrain.folder / "vast", real_instances=False) as vast:
        dtrain.use_vast(vast)
        yield vast


def add_offers(vast, *prices, **fields):
    return [vast.add_offer(dph_base=price, storage_cost=0.18, **fields) for price in prices]


def found(dtrain, *arguments):
    return [int(offer["id"]) for offer in dtrain.json("search", *arguments)]


def rented_offers(vast):
    return sorted(vast.instances[charge.instance_id].offer.id for charge in vast.ledger.open())


def test_search_shows_the_whole_price_cheapest_first(dtrain, vast):
    dear, cheap = add_offers(vast, 0.5, 0.2)
    blank = vast.add_offer(dph_base=0.9, cpu_cores=None, geolocation=None, inet_up=None)
    vast.add_offer(resource_type="disk", dph_base=0.01)
    del dtrain.env["VAST_API_KEY"]
    offers = dtrain.json("search", "--vram", 8)
    assert [int(offer["id"]) for offer in offers] == [cheap.id, dear.id, blank.id]
    assert [offers[0][key] for key in ("gpu_name", "num_gpus", "vram_gb")] == ["RTX 4090", 1, 24]
    assert offers[0]["price_per_hour"] == pytest.approx(0.2 + 100 * 0.18 / 720)
    assert offers[2]["location"] is None
    dtrain.env["TZ"] = "UTC"
    ends = time.strftime("%Y-%m-%d %H:%M", time.gmtime(cheap.fields["end_date"]))
    row = dtrain("search", "--disk", 40).stdout.splitlines()[1]
    assert (
        " ".join(row.split()[1:])
        == f"1x RTX 4090 24 GB 0.210 0.003/0.004 884/712 99.3% {ends} Texas, US"
    )
    assert offers[0]["ends_at"] == int(cheap.fields["end_date"])
    spot = dtrain.json("search", "--spot")[0]
    assert (spot["bid"], spot["price_per_hour"]) == pytest.approx((0.115, 0.14))


@pytest.mark.parametrize("server_ignores_filters", [False, True])
def test_filters_hold_whatever_the_server_does(dtrain, vast, server_ignores_filters):
    vast.settings.ignore_filters = server_ignores_filters
    add = vast.add_offer
    a10 = add(dph_base=0.1, gpu_name="A10", gpu_ram=22731, geolocation=", DE", reliability=0.9).id
    small = add(dph_base=0.2, gpu_name="RTX 2080 Ti", gpu_ram=22528, driver_version="560.35.03").id
    pair = add(dph_base=0.3, gpu_name="RTX 3090", gpu_ram=24576, num_gpus=2).id
    a100 = add(dph_base=0.4, gpu_name="A100 SXM4", gpu_ram=81920, cuda_max_good=13.0).id
    unverified = add(dph_base=0.5, verification="unverified").id
    add(cuda_max_good=12.2)
    add(cuda_max_good=None)
    add(direct_port_count=2)
    add(disk_space=50)
    add(cpu_arch="arm64")
    add(gpu_name="RTX 5090", compute_cap=1200, cuda_max_good=12.8)
    expectations = {
        (): [a10, small, pair, a100],
        ("--vram", 24): [a10, pair, a100],
        ("--gpu", "rtx_3090"): [pair],
        ("--gpu", "a100"): [a100],
        ("--gpu", "A10"): [a10],
        ("--gpus", 2): [pair],
        ("--max-price", 0.32): [a10, small],
        ("--region", "eu"): [a10],
        ("--min-reliability", 98): [small, pair, a100],
        ("--image", "nvidia/cuda:13.0.0-runtime"): [a100],
        ("--image", "me/torch:cuda130"): [a100],
        ("gpu_ram>=24 gpu_name in [RTX_4090, RTX_3090]",): [pair],
        ("num_gpus", "=", "1", "dph lt 0.3", 'gpu_name != "A10"'): [small],
        (f"id={pair}",): [pair],
        ("driver_version < 570.0.0",): [small],
        ("verified=any geolocation not in [DE] dph>0.4",): [a100, unverified],
    }
    for arguments, expected in expectations.items():
        assert found(dtrain, *arguments) == expected, arguments


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["gpu_rma>=24"], 2, "try: gpu_ram"),
        (["gpu_ram>=lots"], 2, "gpu_ram needs a number, not 'lots'"),
        (["gpu_ram"], 2, "an operator and a value"),
        (["gpu_name in [A10"], 2, "an operator and a value"),
        (["--region", "Texas"], 2, "two-letter country code"),
        (["--gpu", "RTX_4009"], 1, "try: --gpu 'RTX 4090'"),
        (["--bid", 2, "--max-price", 1], 2, "--bid is above --max-price"),
    ],
)
def test_a_bad_search_says_why(dtrain, vast, arguments, code, message):
    vast.add_offer()
    assert message in dtrain("search", *arguments, code=code).stderr


def test_rent_shows_the_total_and_a_dry_run_spends_nothing(dtrain, vast):
    first, _, second = add_offers(vast, 0.2, 0.9, 0.3)
    assert "total: $0.550 an hour" in dtrain("rent", "-n", 2, "--vram", 8, "--dry-run").stderr
    assert "4 machines wanted, and 3 can be had" in dtrain("rent", "-n", 4, code=1).stderr
    assert not vast.calls("create")

    assert "billing $0.550 an hour" in dtrain("rent", "-n", 2, "--vram", 8).stdout
    assert rented_offers(vast) == [first.id, second.id]
    instances = vast.live()
    assert len({instance.label for instance in instances}) == 2
    for instance in instances:
        assert (instance.bid, instance.disk) == (None, 100)
        assert instance.ssh_keys == [" ".join(dtrain.public_key.split()[:2])]


def test_rent_by_id_takes_those_or_nothing(dtrain, vast):
    _, named, gone = add_offers(vast, 0.1, 0.5, 0.6)
    old = vast.add_offer(cuda_max_good=11.8)
    gone.behaviour.gone = True
    assert "driver is too old" in dtrain("rent", named.id, old.id, code=1).stderr
    assert "not on the market" in dtrain("rent", 5, code=1).stderr
    assert "released 1 machine" in dtrain("rent", named.id, gone.id, code=1).stderr
    assert vast.ledger.open() == []
    dtrain("rent", named.id)
    assert rented_offers(vast) == [named.id]


@pytest.mark.parametrize(
    ("flags", "bid"),
    [([], 0.23), (["--max-price", 0.235], 0.21), (["dph<=0.235"], 0.21), (["--bid", 0.3], 0.3)],
)
def test_spot_sends_a_bid_that_respects_the_limit(dtrain, vast, flags, bid):
    add_offers(vast, 0.4)
    dtrain("rent", "--spot", *flags)
    assert vast.live()[0].bid == pytest.approx(bid, abs=2e-4)


def test_cheap_rent_does_not_win_over_slow_or_dear_traffic(dtrain, vast):
    vast.add_offer(dph_base=0.20, inet_down=10)
    vast.add_offer(dph_base=0.20, inet_down_cost=0.04)
    sound = vast.add_offer(dph_base=0.22)
    dtrain("rent")
    assert rented_offers(vast) == [sound.id]


def test_several_nodes_are_of_one_model_in_one_region_on_different_hosts(dtrain, vast):
    vast.add_offer(dph_base=0.29, gpu_name="RTX 3090", geolocation="Ohio, US")
    vast.add_offer(dph_base=0.29, geolocation="Oslo, NO")
    alike = add_offers(vast, 0.30, 0.32)
    vast.add_offer(dph_base=0.31, machine_id=alike[0].fields["machine_id"])
    dtrain("rent", "-n", 2)
    assert rented_offers(vast) == [offer.id for offer in alike]


@pytest.mark.parametrize(
    "trouble",
    [
        {"gone": True},
        {"unavailable": True},
        {"actual_min_bid": 0.9},
        {"granted_disk": 20},
        {"fatal_message": "Error: OCI runtime create failed: no device"},
        {"outbid_while_loading": True},
    ],
    ids=lambda trouble: next(iter(trouble)),
)
def test_a_useless_offer_is_passed_over_and_leaves_nothing(dtrain, vast, trouble):
    vast.add_offer(dph_base=0.30, **trouble)
    good = vast.add_offer(dph_base=0.31)

    def has_settled(instance):
        went_wrong = "OCI" in str(instance.status_msg) or instance.intended_status == "stopped"
        return went_wrong or instance.actual_status == "running"

    def let_boots_settle(_):
        wait_for(lambda: all(map(has_settled, vast.live())))

    vast.faults.add(let_boots_settle, endpoint="list", times=None)
    dtrain("rent", "--spot")
    assert rented_offers(vast) == [good.id]


def test_a_bad_host_is_remembered(dtrain, vast):
    vast.add_offer(dph_base=0.30, granted_disk=20)
    add_offers(vast, 0.31)
    assert "given 20 GB of disk, not 100" in dtrain("rent").stderr
    dtrain("destroy")
    dtrain("rent")
    assert len(vast.calls("create")) == 3


def list_only_after_boots(vast):
    def has_settled(instance):
        return instance.status_msg != instance.offer.behaviour.loading_message

    vast.faults.add(
        lambda _: wait_for(lambda: all(map(has_settled, vast.live()))), endpoint="list", times=None
    )


@pytest.mark.parametrize(
    ("shape", "flags"),
    [*((shape, []) for shape in BROKEN_HOSTS), ("error-stopped", ["--spot"])],
)
def test_a_broken_host_is_rented_once_and_its_error_is_shown(dtrain, vast, shape, flags):
    broken = vast.add_offer(dph_base=0.30, **BROKEN_HOSTS[shape])
    good = vast.add_offer(dph_base=0.31)
    list_only_after_boots(vast)
    said = broken.behaviour.fatal_message or "its host stopped it before it had started"
    assert said in dtrain("rent", *flags).stderr
    dtrain("destroy")
    dtrain("rent", *flags)
    assert [instance.offer for instance in vast.instances.values()] == [broken, good, good]


def test_a_stop_is_not_taken_for_a_broken_host(dtrain, vast):
    add_offers(vast, 0.3)
    dtrain("rent")
    instance = vast.wait_running(vast.live()[0].id)
    error = BROKEN_HOSTS["error-stopped"]["fatal_message"]
    for row in (
        {"actual_status": "exited"},
        {"actual_status": "loading", "is_bid": True, "status_msg": "Unpacking liberror-perl"},
        {"actual_status": "created", "label": f"{instance.label}:used", "status_msg": error},
    ):
        instance.overrides = {"intended_status": "stopped", **row}
        assert dtrain.json("status")["nodes"][0]["state"] == "stopped", row
    assert "vast.ai says: Error response from daemon" in dtrain("status").stderr


@pytest.mark.parametrize("shape", MISSING_IMAGES)
def test_a_wrong_image_is_not_blamed_on_the_host(dtrain, vast, shape):
    offers = add_offers(vast, 0.30, 0.31, **MISSING_IMAGES[shape])
    vast.settings.missing_images = {"me/typo"}
    done = dtrain("rent", "--image", "me/typo", "--wait", code=1)
    assert "the image me/typo cannot be pulled: Error response from daemon" in done.stderr
    assert len(vast.calls("create")) == 1 and vast.ledger.open() == []
    dtrain("rent")
    assert rented_offers(vast) == [offers[0].id]


def test_if_too_few_can_be_had_only_this_commands_machines_are_released(dtrain, vast):
    earlier, _, second = add_offers(vast, 0.1, 0.2, 0.21)
    add_offers(vast, 5.0)
    dtrain("rent")
    second.behaviour.gone = True
    assert "no offer is left at $0.352" in dtrain("rent", "-n", 2, code=1).stderr
    assert rented_offers(vast) == [earlier.id]


def test_an_account_without_credit_tries_no_other_offer(dtrain, vast):
    add_offers(vast, 0.1, 0.1)
    vast.settings.credit = 0
    assert "add credit" in dtrain("rent", code=1).stderr
    assert len(vast.calls("create")) == 1


@pytest.mark.parametrize("moment", ["create", "waiting"])
def test_an_interrupt_releases_what_was_rented(dtrain, vast, moment):
    add_offers(vast, 0.1, 0.1, 0.1, held=True)
    vast.settings.create_lag = 2
    rule = vast.faults.add(faults.HANG, endpoint="create", nth=2, when="after")
    rent = dtrain.start("rent", "-n", 3, "--wait")
    rule.wait()
    if moment == "waiting":
        rule.release()
        wait_for(lambda: rent.err.read_text().count("Downloading") >= 3)
    rent.send_signal(signal.SIGINT)
    wait_for(lambda: "interrupted" in rent.err.read_text())
    rule.release()
    assert rent.wait() == 1
    assert vast.ledger.open() == []


def test_a_low_bids_instance_is_destroyed_even_before_it_is_listed(dtrain, vast):
    add_offers(vast, 0.3, actual_min_bid=0.9)
    vast.settings.create_lag = 50
    assert "the bid was too low" in dtrain("rent", "--spot", code=1).stderr
    assert len(vast.instances) == 1 and vast.ledger.open() == []


@pytest.mark.slow
def test_a_machine_that_is_never_listed_is_destroyed_by_its_id(dtrain, vast):
    add_offers(vast, 0.3)
    vast.settings.create_lag = 1000
    assert "does not list machine" in dtrain("rent", code=1).stderr
    assert len(vast.instances) == 1 and vast.ledger.open() == []


def test_a_price_that_rose_after_the_search_is_not_paid(dtrain, vast):
    (offer,) = add_offers(vast, 0.1)
    vast.faults.add(lambda _: offer.fields.update(dph_base=2.0), endpoint="create")
    assert "over the limit of $0.150" in dtrain("rent", "--max-price", 0.15, code=1).stderr
    assert vast.ledger.open() == []


def fail_to_boot(vast, instance):
    instance.offer.behaviour.fatal_message = "OCI runtime create failed"
    vast.release(instance.id)
    wait_for(lambda: "OCI" in instance.status_msg)


@pytest.mark.parametrize("second_fails", ["before it is listed", "while it is awaited"])
def test_replacements_keep_to_the_first_rents_terms_without_local_state(dtrain, vast, second_fails):
    first, second, _ = add_offers(vast, 0.10, 0.14, 0.20, held=True, geolocation=", DE")
    add_offers(vast, 0.11, geolocation="Texas, US")
    dtrain("rent", "--region", "EU")
    fail_to_boot(vast, vast.live()[0])
    shutil.rmtree(dtrain.home)
    rule = vast.faults.add(faults.HANG, endpoint="create", when="after")
    deploy = dtrain.start("deploy", "--", "true")
    rule.wait()
    if second_fails == "while it is awaited":
        rule.release()
        wait_for(lambda: "Downloading" in deploy.err.read_text())
    fail_to_boot(vast, vast.live()[0])
    rule.release()
    assert deploy.wait() == 1
    assert deploy.err.read_text().endswith(
        "replacing node 0: no offer is left at $0.188 an hour or less\n"
        "  try: `dtrain rent` another, with looser filters or a higher --max-price\n"
    )
    assert [instance.offer for instance in vast.instances.values()] == [first, second]
    assert vast.ledger.open() == []


def test_a_waiting_deploy_rents_nothing_after_a_destroy(dtrain, vast):
    add_offers(vast, 0.1, 0.1, held=True)
    dtrain("rent")
    fail_to_boot(vast, vast.live()[0])
    rule = vast.faults.add(faults.HANG, endpoint="destroy")
    destroy = dtrain.start("destroy")
    rule.wait()
    deploy = dtrain.start("deploy", "--", "true")
    wait_for(lambda: "waiting for another dtrain command" in deploy.err.read_text())
    rule.release()
    assert (destroy.wait(), deploy.wait()) == (0, 1)
    assert len(vast.instances) == 1 and vast.ledger.open() == []


def test_a_moment_offline_does_not_cost_a_machine(dtrain, vast):
    add_offers(vast, 0.1, 0.1)
    dtrain("rent")
    vast.set_offline(vast.wait_running(vast.live()[0].id).id)
    assert "it is offline" in dtrain.deploy_shell("true", "--boot-timeout", 2, code=1).stderr
    assert not vast.calls("destroy")


def test_a_lost_reply_is_settled_by_looking_and_never_by_sending_again(dtrain, vast):
    add_offers(vast, 0.1, 0.11)
    vast.settings.repeat_rentals = True
    vast.settings.create_lag = 3
    vast.faults.add(faults.DROP, endpoint="create", when="after")
    dtrain("rent")
    assert len(vast.calls("create")) == len(vast.ledger.open()) == 1


FAILURES = {
    "dropped": faults.DROP,
    "502": faults.server_error(502),
    "429": too_frequent("detail", 1, None),
    "lying-failure": faults.LYING_FAILURE,
    "lying-404": faults.LYING_404,
    "lying-success": faults.LYING_SUCCESS,
    "auth-404": faults.AUTH_404,
    "killed": None,
}


@pytest.mark.parametrize("command", ["rent", "destroy"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.slow
def test_no_fault_at_any_call_leaks_a_machine(dtrain, command, when, failure):
    """Each call fails in a world of its own, side by side, as some faults take 20 s to settle."""

    def trial(position):
        laptop = dtrain.sibling(f"trial-{position}")
        with FakeVast(laptop.folder / "vast", real_instances=False) as vast:
            laptop.use_vast(vast)
            vast.settings.repeat_rentals = True
            vast.settings.page_size = 2
            add_offers(vast, 0.10, 0.11, 0.12, 0.13)
            stranger = vast.add_instance(label="dtrain-lookalike")
            if command == "destroy":
                laptop("rent", "-n", 2)

            def kill(_):
                wait_for(lambda: laptop.background)[-1].kill()

            actions = [FAILURES[failure]] if FAILURES[failure] else [kill, faults.DROP]
            rule = vast.faults.add(*actions, nth=position, when=when)
            arguments = ["rent", "-n", 2] if command == "rent" else ["destroy"]
            code = laptop.start(*arguments).wait()
            vast.faults.clear()
            if code == 0:
                assert len(vast.ledger.open()) == (2 if command == "rent" else 0), position
            assert code in (0, 1) or failure == "killed"

            laptop("destroy")
            assert vast.ledger.open() == [], position
            assert (stranger.destroyed, stranger.actual_status) == (False, "running")
            return rule.fired

    with ThreadPoolExecutor(9) as pool:
        fired = list(pool.map(trial, range(1, 10)))
    assert fired[0] and not fired[-1], "the trials must cover every call"


def test_destroy_lists_until_the_machines_are_gone(dtrain, vast):
    add_offers(vast, 0.1)
    dtrain("rent")
    vast.settings.destroy_lag = 2
    before = len(vast.calls("list"))
    assert dtrain("destroy").stdout == "destroyed 1 node\n"
    assert len(vast.calls("list")) - before == 4


@pytest.mark.slow
def test_destroy_names_what_still_bills(dtrain, vast):
    add_offers(vast, 0.1, 0.1)
    dtrain("rent", "-n", 2)
    stuck = vast.live()[1]
    vast.faults.add(faults.LYING_SUCCESS, endpoint="destroy", path=str(stuck.id), times=None)
    assert f"({stuck.id}): STILL BILLING $0.125 an hour" in dtrain("destroy", code=1).stderr


def test_every_page_is_followed_and_strangers_are_only_mentioned(dtrain, vast):
    strangers = [vast.add_instance(label=None) for _ in range(60)]
    add_offers(vast, 0.1, 0.2)
    dtrain("rent")
    dtrain("rent", "--cluster", "other")
    assert "the account has 61 other instances" in dtrain("status").stderr
    assert "cluster 'other' still bills $0.225 an hour" in dtrain("destroy").stderr
    assert len(vast.live()) == 61

    dtrain("destroy", strangers[0].id)
    assert strangers[0].destroyed and len(vast.live()) == 60
    assert f"NOT dtrain's, at vast: {strangers[1].id} " in dtrain("destroy", "--all", "-y").stderr
    assert vast.live() == []


@pytest.mark.parametrize(
    "reply",
    [
        Reply(410, {"success": False, "error": "deprecated_endpoint"}),
        faults.AUTH_404,
        Reply(200, {}),
    ],
    ids=["410", "404", "empty"],
)
def test_a_failed_listing_is_never_an_empty_one(dtrain, vast, reply):
    add_offers(vast, 0.1, 0.1)
    dtrain("rent")
    vast.faults.add(reply, endpoint="list", times=None)
    for command in ("status", "rent", "destroy"):
        assert "listing vast machines" in dtrain(command, code=1).stderr
    assert len(vast.calls("create")) == 1


def test_status_shows_a_stopped_instance_and_its_disk_bill(dtrain, vast):
    add_offers(vast, 0.4)
    dtrain("rent", "--spot")
    vast.preempt(vast.wait_running(vast.live()[0].id).id)
    (node,) = dtrain.json("status")["nodes"]
    assert (node["state"], node["price_per_hour"]) == ("stopped", pytest.approx(0.025))
    assert "bills for its disk" in dtrain("status").stderr


@pytest.mark.slow
def test_rate_limits_are_waited_out_and_polling_is_one_listing(dtrain, vast):
    add_offers(vast, *[0.1] * 4, held=True)
    vast.settings.rate_limits = {"create": 0.5, "destroy": 0.5, "list": 0.3}
    vast.faults.add(faults.HTML_403, endpoint="search")
    vast.faults.add(faults.server_error(503), endpoint="list", times=2)
    dtrain("rent", "-n", 4)
    assert len(vast.ledger.open()) == 4
    done = dtrain.deploy_shell("true", "--boot-timeout", 2, code=1)
    assert done.stderr.count("not there after 2s: it is booting: a1b2c3d4e5f6: Downloading") == 4
    dtrain("destroy")
    assert any(call.status == 429 for call in vast.requests)
    assert vast.ledger.open() == [] and not vast.calls("show")


@pytest.mark.parametrize("place", [".config/vastai/vast_api_key", ".vast_api_key", "xdg"])
def test_the_key_is_found_where_the_official_cli_keeps_it(dtrain, vast, place):
    del dtrain.env["VAST_API_KEY"]
    assert "there is no vast.ai API key" in dtrain("status", code=1).stderr
    if place == "xdg":
        dtrain.env["XDG_CONFIG_HOME"] = str(dtrain.folder / "xdg")
        place = "xdg/vastai/vast_api_key"
    dtrain.write(dtrain.folder / place, f"\ufeff {vast.api_key}\r\n".encode())
    assert dtrain.json("status")["nodes"] == []


def test_two_factor_sessions_are_used_and_a_stale_one_does_no_harm(dtrain, vast):
    dtrain.write(dtrain.folder / ".config/vastai/vast_api_key", dtrain.env.pop("VAST_API_KEY"))
    vast.settings.two_factor = True
    assert "vastai tfa login" in dtrain("status", code=1).stderr
    dtrain.write(dtrain.folder / ".config/vastai/vast_tfa_key", vast.new_session_key())
    dtrain("status")
    vast.expire_session_keys()
    vast.settings.two_factor = False
    dtrain("status")


def test_a_team_key_and_an_echoed_key_do_no_harm(dtrain, vast):
    add_offers(vast, 0.1)
    vast.settings.team_key = True
    dtrain("rent")
    vast.faults.add(Reply(400, {"msg": f"bad request from {vast.api_key}"}), endpoint="list")
    errors = dtrain("status", code=1).stderr
    assert "bad request from ***" in errors and vast.api_key not in errors


def test_doctor_checks_the_key_the_credit_and_the_ssh_key(dtrain, vast):
    def problems():
        findings = dtrain.json("doctor", code=None)
        return {f["check"]: f["remedy"] for f in findings if f["result"] == "problem"}

    assert problems() == {}
    assert vast.api_key not in dtrain("doctor").stdout
    key = dtrain.folder / ".ssh/id_ed25519"
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "passphrase", "-f", key], check=True)
    vast.settings.credit = 0.2
    assert problems() == {
        "credit": "add some at cloud.vast.ai/billing",
        "ssh key": f"ssh-add {key}",
    }

    os.unlink(key)
    add_offers(vast, 0.1)
    assert "ssh-keygen" in dtrain("rent", code=1).stderr and not vast.calls("create")
    assert "ssh-keygen" in problems()["ssh key"]
    make_key(key)
    vast.settings.bad_key_status = 404
    dtrain.env["VAST_API_KEY"] = "wrong"
    assert "vastai set api-key" in problems()["vast key"]


@pytest.mark.parametrize(
    ("bits", "name", "has_key"), [(4096, "default", True), (6144, "n" * 32, False)]
)
def test_onstart_fits_vasts_limit_with_a_long_key(dtrain, vast, bits, name, has_key):
    add_offers(vast, 0.3)
    key = dtrain.folder / "rsa"
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "rsa", "-b", str(bits), "-N", "", "-f", key], check=True
    )
    dtrain("rent", "--ssh-key", key, "--cluster", name, "--idle-timeout", "1h")
    assert ("ssh-rsa" in vast.live()[0].rental.onstart) == has_key
    assert len(vast.live()[0].rental.onstart) < 4048
