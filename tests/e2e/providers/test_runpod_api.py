"""Keys, searching, renting and listing at RunPod, with pods that are only records."""

import itertools
import json
import time

import pytest

from doubles.runpod import DROP, NO_CAPACITY, FakeRunPod, problem, server_error
from doubles.vast.wire import Reply

pytestmark = pytest.mark.quick

DISKS = 2 * 100 * 0.10 / 720  # an hour of the two, at their default size
A100 = {"gpu_id": "NVIDIA A100-SXM4-80GB", "name": "A100 SXM", "memory": 80, "price": 1.5}
RTX_5090 = {"gpu_id": "NVIDIA GeForce RTX 5090", "name": "RTX 5090", "memory": 32, "price": 0.9}


@pytest.fixture
def runpod(dtrain):
    with FakeRunPod(dtrain.folder / "runpod", real_pods=False) as runpod:
        dtrain.use_runpod(runpod)
        dtrain.env["DTRAIN_PROVIDER"] = "runpod"
        yield runpod


@pytest.fixture
def market(runpod):
    for centre in ("EU-RO-1", "EUR-IS-1", "US-DE-1", "CA-MTL-1"):
        runpod.add_stock(data_centre=centre)
    runpod.add_stock(data_centre="US-TX-3", free=0)
    runpod.add_stock(data_centre="US-KS-2", cuda="12.4")
    runpod.add_stock(data_centre="US-CA-2", free=1, **A100)
    runpod.add_stock(data_centre="EU-CZ-1", **RTX_5090)
    runpod.add_stock(data_centre="EU-SE-1", cuda="12.8", **RTX_5090)
    runpod.add_stock(gpu_id="AMD Instinct MI300X OAM", name="MI300X", memory=192)


def places(dtrain, *flags):
    return {offer["id"].split("@")[1] for offer in dtrain.json("search", *flags)}


def rent_one(dtrain, runpod, *flags, **stock):
    runpod.add_stock(**stock)
    dtrain("rent", *flags)
    runpod.wait_until(lambda: runpod.live()[-1].ready or stock.get("held"))
    return runpod.live()[-1]


def node(dtrain):
    [only] = json.loads(dtrain("status", "--json", code=None).stdout)["nodes"]
    return only


def write_config(dtrain, text):
    (dtrain.folder / ".runpod").mkdir(exist_ok=True)
    (dtrain.folder / ".runpod/config.toml").write_bytes(text.encode())


@pytest.mark.parametrize(
    "layout",
    [
        'apiKey = "{}"\napiUrl = "https://api.runpod.io/graphql"\n',
        "apikey = '{}'\n",
        '[other]\napi_key = "no"\n\n[default]\napi_key = "{}"\n',
        '\ufeffapikey = ""\r\n[ default ]\r\n  api_key="{}" # the "team" one\r\n',
    ],
)
def test_the_key_is_read_from_the_files_of_runpods_own_tools(dtrain, runpod, layout):
    write_config(dtrain, layout.format(dtrain.env.pop("RUNPOD_API_KEY")))
    assert "accepted" in dtrain("doctor").stdout


def test_the_variable_outranks_the_file_and_a_key_that_is_missing_or_wrong_is_named(dtrain, runpod):
    write_config(dtrain, 'apiKey = "rpa_stale"\n')
    dtrain("search")
    del dtrain.env["RUNPOD_API_KEY"]
    refusal = dtrain("search", code=1).stderr
    assert "refused the API key" in refusal and "rpa_stale" not in refusal
    write_config(dtrain, '[work]\napi_key = "rpa_other"\n')
    assert "there is no RunPod API key" in dtrain("search", code=1).stderr
    write_config(dtrain, "rpa_bare\n")
    assert "config.toml: line 1" in dtrain("search", code=1).stderr
    assert "config.toml: line 1" in dtrain("doctor", code=1).stdout


def test_an_offer_has_its_place_and_its_price_with_disks(dtrain, market):
    offers = dtrain.json("search", "--region", "RO", "--gpus", 2)
    assert [offer["id"] for offer in offers] == ["2xRTX_4090@EU-RO-1"]
    assert offers[0]["price_per_hour"] == pytest.approx(2 * 0.69 + DISKS, abs=1e-5)
    expected = {"location": "EU-RO-1, RO", "gpu_name": "RTX 4090", "num_gpus": 2, "disk_gb": 100}
    expected |= {"download_price_per_gb": 0, "upload_price_per_gb": 0, "reliability": None}
    assert expected.items() <= offers[0].items()


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("", "EU-RO-1 EUR-IS-1 US-DE-1 CA-MTL-1 US-CA-2 EU-CZ-1"),
        ("--region EU", "EU-RO-1 EU-CZ-1"),
        ("--region ca,IS", "CA-MTL-1 EUR-IS-1"),
        ("--region DE", ""),
        ("--region us-de-1,RO", "US-DE-1 EU-RO-1"),
        ("--gpu A100", "US-CA-2"),
        ("--gpu A100_SXM4", "US-CA-2"),
        ("--gpu rtx_5090", "EU-CZ-1"),
        ("--gpu RTX_5090 --image nvidia/cuda:12.8.1-base", "EU-CZ-1 EU-SE-1"),
        ("--vram 32", "US-CA-2 EU-CZ-1"),
        ("--vram 32 --gpus 2", "EU-CZ-1"),
        ("--gpus 9", ""),
        ("--vram 32 --max-price 0.93", "EU-CZ-1"),
        ("--vram 32 --max-price 0.93 --disk 200", ""),
        ("2xRTX_4090@US-DE-1", "US-DE-1"),
    ],
)
def test_the_flags_choose_as_they_do_at_vast(dtrain, market, flags, expected):
    assert places(dtrain, *flags.split()) == set(expected.split())


@pytest.mark.parametrize(
    "flags, code, reason",
    [
        ("--spot", 2, "RunPod has no spot machines"),
        ("--bid 0.2", 2, "RunPod has no spot machines"),
        ("--gpu RTX_4900", 1, "--gpu 'RTX 4090'"),
        ("--region Romania", 2, "not a two-letter country code"),
        ("gpu_ram>=24", 2, "no query language"),
        ("--gpus 1 2xRTX_4090@US-DE-1", 2, "does not have 1 GPU"),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_reason(dtrain, runpod, market, flags, code, reason):
    for command in (["search"], ["rent"]):
        assert reason in dtrain(*command, *flags.split(), code=code).stderr
    assert {request.method for request in runpod.requests} <= {"GET"}


def test_a_launch_on_spot_is_refused(dtrain, runpod, market):
    assert "no spot machines" in dtrain("launch", "--spot", "--", "true", code=2).stderr
    assert not runpod.pods


def test_a_request_names_what_the_offer_said(dtrain, runpod, market):
    dtrain("rent", "--cluster", "c" * 32, "--gpu", "5090", "--disk", 4.5)
    [request] = runpod.calls("create")
    body = request.body
    assert body["gpu"] == {"id": RTX_5090["gpu_id"], "count": 1, "minCudaVersion": "13.0"}
    assert "cuda13.0" in body["image"] and body["dataCenterIds"] == ["EU-CZ-1"]
    assert body["mounts"] == {"persistent": {"size": 10, "path": "/workspace"}}
    assert len(body["name"]) <= 60 and runpod.api_key not in json.dumps(body)


def test_each_refusal_of_a_place_leads_to_the_next(dtrain, runpod):
    runpod.add_stock(data_centre="CA-MTL-1", free=0, listed_when_sold_out=True)
    runpod.add_stock(data_centre="EU-CZ-1", closed_to_account=True)
    runpod.add_stock(data_centre="EU-FR-1", placed_in="US-TX-3")
    runpod.add_stock(data_centre="EU-NL-1", free=1)
    runpod.add_stock(data_centre="EU-RO-1")
    runpod.add_stock(data_centre="EU-SE-1")
    said = dtrain("rent", "-n", 2).stderr
    assert NO_CAPACITY in said and "may not use that pool" in said and "only in US-TX-3" in said
    dtrain("rent", "--region", "SE")
    assert [pod.data_centre for pod in runpod.live()] == ["EU-NL-1", "EU-RO-1", "EU-SE-1"]
    assert len(runpod.templates) == 3


def test_a_pod_that_is_placed_elsewhere_after_the_reply_is_given_back(dtrain, runpod):
    runpod.add_stock(placed_in="US-TX-3", placed_late=True)
    assert "placed in US-TX-3, not in EU-RO-1" in dtrain("rent", "--region", "EU", code=1).stderr
    assert not runpod.ledger.open()


@pytest.mark.parametrize(
    "reply, reason, tries",
    [
        (problem(400, "That disk is too large."), "That disk is too large", 2),
        (problem(402, "The balance is too low."), "cannot spend", 1),
        (problem(422, "Invalid.", ["disk: too small"]), "disk: too small", 1),
    ],
)
def test_only_a_refusal_that_may_be_about_the_place_is_tried_elsewhere(
    dtrain, runpod, reply, reason, tries
):
    runpod.add_stock()
    runpod.add_stock(data_centre="EU-SE-1")
    runpod.faults.add(reply, endpoint="create", times=None)
    assert reason in dtrain("rent", code=1).stderr
    assert len(runpod.calls("create")) == tries and not runpod.templates


def test_a_read_only_key_rents_nothing(dtrain, runpod):
    runpod.add_stock()
    runpod.settings.key_is_read_only = True
    assert "may read and write" in dtrain("rent", code=1).stderr
    assert not runpod.calls("create")


@pytest.mark.parametrize("fault", [DROP, server_error(502)])
def test_whichever_reply_is_lost_no_pod_is_doubled_or_forgotten(dtrain, runpod, fault):
    runpod.add_stock()
    for nth in itertools.count(1):
        rule = runpod.faults.add(fault, nth=nth, when="after")
        dtrain("rent", "-n", 2)
        assert len(runpod.pods) == 2 * nth and len(runpod.templates) == 2
        dtrain("destroy")
        assert not runpod.ledger.open() and not runpod.templates
        if not rule.fired:
            break
    assert nth > 10


@pytest.mark.parametrize(
    "endpoint, reply",
    [
        ("list", Reply(200, {})),
        ("list", Reply(200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": None}})),
        ("list", Reply(200, {"pods": [{"name": "nameless"}]})),
        ("list", problem(404, "Not found.")),
        ("list_templates", problem(404, "Not found.")),
    ],
)
def test_a_listing_that_fails_is_never_an_empty_one(dtrain, runpod, endpoint, reply):
    pod = rent_one(dtrain, runpod)
    runpod.faults.add(reply, endpoint=endpoint, times=None)
    assert "listing runpod machines" in dtrain("destroy", code=1).stderr
    assert not pod.destroyed


def test_a_pod_is_gone_only_when_the_list_says_so(dtrain, runpod):
    pod = rent_one(dtrain, runpod)
    runpod.settings.page_size = None
    runpod.faults.add(Reply(204, ""), endpoint="destroy")
    runpod.faults.add(Reply(404, "<html>no route</html>"), endpoint="destroy", nth=2)
    dtrain("destroy")
    assert pod.destroyed and len(runpod.calls("destroy")) == 3


def test_a_status_is_believed_only_with_the_ports_that_go_with_it(dtrain, runpod):
    pod = rent_one(dtrain, runpod, held=True)
    runpod.wait_until(lambda: pod.status == "RUNNING")
    assert node(dtrain)["state"] == "booting"
    runpod.release(pod)
    runpod.wait_until(lambda: pod.ready)
    unmapped = {"private": 7071, "public": None, "ip": None, "type": "tcp"}
    pod.overrides["runtime"] = {"ports": [unmapped, *pod.row()["runtime"]["ports"][1:]]}
    assert node(dtrain)["state"] == "booting"
    pod.overrides.clear()
    runpod.stop(pod)
    stopped = node(dtrain)
    assert (stopped["state"], stopped["ssh"]) == ("stopped", None)
    assert stopped["price_per_hour"] == pytest.approx(runpod.ledger.open()[0].disk, abs=1e-5)


def test_a_renamed_pod_is_still_ours_and_a_strangers_is_left_alone(dtrain, runpod):
    pod = rent_one(dtrain, runpod)
    pod.name = "my favourite"
    strangers = [
        runpod.add_stranger("dtrain1:default:1"),
        runpod.add_stranger(env={"DTRAIN_SLOT2": "dtrain2:default:1:ab"}),
    ]
    dtrain("destroy")
    assert runpod.live() == strangers


@pytest.mark.slow
def test_a_pod_without_its_seal_is_kept_when_its_files_cannot_be_reached(dtrain, runpod):
    pod = rent_one(dtrain, runpod)
    runpod.templates.clear()
    runpod.stop(pod)
    runpod.faults.add(problem(400, "Its host has too few free GPUs."), endpoint="action")
    assert "stopped but not destroyed" in dtrain("destroy", code=1).stderr
    assert pod.status == "EXITED"
    dtrain("destroy", "--discard")
    assert pod.destroyed


def test_only_old_seals_without_a_pod_are_tidied_away(dtrain, runpod):
    rent_one(dtrain, runpod)
    [own] = runpod.templates.values()
    own["name"] = f"dtrain1-unused:1:{own['name'].split(':')[2]}"
    kept = [own["name"], "mine", f"dtrain1-unused:{int(time.time())}:new", "dtrain2-unused:1:x"]
    for name in [*kept[1:], "dtrain1-unused:1:old"]:
        runpod.call("POST", "/v2/templates", {"name": name, "image": "ubuntu"})
    for _ in range(2):
        dtrain("status", "--all")
    assert [template["name"] for template in runpod.templates.values()] == kept
