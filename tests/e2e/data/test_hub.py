"""The Hugging Face Hub's habits: signed addresses, rate limits, revisions and logins."""

import configparser
import random
import time

import pytest

from doubles.hub import Hub
from support import files_in

pytestmark = pytest.mark.quick

LARGE = random.Random(3).randbytes(20 * 2**20)  # three pieces
FILES = {"LICENSE": b"free", "config.json": b"{}", "model.bin": LARGE}


@pytest.fixture
def hub(dtrain):
    with Hub() as hub:
        dtrain.env.update(hub.env)
        yield hub


def resolves(hub, name="model.bin"):
    return [proof for _, path, proof in hub.requests if "/resolve/" in path and name in path]


@pytest.mark.parametrize("access", ["gated", "private"])
def test_nodes_share_one_address_that_serves_every_range(dtrain, hub, access):
    dtrain.rent_local(2)
    hub.add_repo("me/model", FILES, access=access)
    dtrain.env["HF_TOKEN"] = hub.token
    dtrain.deploy_shell("true", "--data", "hf://me/model")
    assert files_in(dtrain.workspace(1) / "model") == FILES
    assert resolves(hub).count(f"Bearer {hub.token}") == 2  # for the trial, and for the nodes


def test_a_file_is_resolved_once_and_again_when_its_address_runs_out(dtrain, hub):
    hub.add_repo("me/model", FILES)
    dtrain("data", "pull", "hf://me/model", "once")
    assert len(resolves(hub)) == 1
    hub.uses_of_an_address = 2
    dtrain("data", "pull", "hf://me/model", "twice")
    assert len(resolves(hub)) == 3
    assert files_in(dtrain.project / "once") == files_in(dtrain.project / "twice") == FILES


def test_an_address_that_runs_out_before_its_first_use_is_replaced(dtrain, hub):
    hub.add_repo("me/model", FILES, access="gated")
    dtrain.env["HF_TOKEN"] = hub.token
    hub.dead_addresses = 1
    dtrain("data", "pull", "hf://me/model", "here")
    assert files_in(dtrain.project / "here") == FILES


def test_a_file_whose_every_address_is_refused_fails_with_the_refusal(dtrain, hub):
    hub.add_repo("me/model", FILES)
    hub.dead_addresses = float("inf")
    said = dtrain("data", "pull", "hf://me/model", "here", code=1).stderr
    assert "model.bin: AccessDenied (HTTP 403)" in said
    assert len(resolves(hub)) <= 2 * 3  # twice for each piece


@pytest.mark.slow
def test_a_rate_limit_is_waited_out_and_shown(dtrain, nodes, hub):
    hub.add_repo("me/model", {"model.bin": LARGE})
    hub.limited = {"api": 2, "resolvers": 2}
    said = dtrain("data", "pull", "hf://me/model", "here").stderr
    assert f"for the rate limit of {hub.endpoint}" in said
    hub.limited = {"resolvers": 2}
    said = nodes.start_alone("--data", "hf://me/model", "--no-python", "true").finish()
    assert "for the source's rate limit" in said
    assert not hub.refused_early and (dtrain.project / "model/model.bin").read_bytes() == LARGE
    hub.limited = {"api": 24 * 3600}
    assert "HTTP 429" in dtrain("data", "pull", "hf://me/model", "never", code=1).stderr


def test_a_gated_model_without_a_token_is_refused_before_renting(dtrain, hub):
    hub.add_repo("me/model", FILES, access="gated")
    flags = ["--provider", "local", "--data", "hf://me/model"]
    said = dtrain("launch", *flags, "--", "true", code=1).stderr
    assert "nodes could not read model.bin: Access to me/model is restricted" in said
    assert "HF_TOKEN" in said and not (dtrain.home / "clusters/default/local").exists()


def test_a_revision_may_have_slashes(dtrain, nodes, hub):
    hub.add_repo("me/set", {"train/0": b"0"}, "datasets", revision="refs/convert/parquet")
    hub.add_repo("me/model", {"a/b": b"1", "c": b"2"}, revision="refs/pr/12")
    hub.add_repo("me/odd", {"heads/x": b"3"}, revision="refs")
    sources = [
        "hf://datasets/me/set@refs/convert/parquet",
        "hf://me/model@refs/pr/12/a",
        "hf://me/model@refs%2Fpr%2F12/c",
        "hf://me/odd@refs/heads",
    ]
    nodes.start_alone(*(f"--data={source}" for source in sources), "--no-python", "true").finish()
    wanted = {"set/train/0": b"0", "a/b": b"1", "c": b"2", "heads/x": b"3"}
    assert wanted.items() <= files_in(dtrain.project).items()


def test_a_browsers_login_is_renewed_and_saved_for_the_library(dtrain, hub):
    hub.add_repo("me/model", {"a": b"1"}, access="private")
    hub.add_repo("me/open", {"a": b"1"})
    dtrain.env["HF_HOME"] = str(dtrain.project / "hf")
    other = "[work laptop]\nhf_token = hf_100%\n"
    mine = f"hf_token = stale\nrefresh_token = {hub.refresh_token}\nexpires_at = 1000\n"

    def log_in():
        dtrain.write("hf/token", "stale")
        return dtrain.write("hf/stored_tokens", f"[oauth-me]\n{mine}\n{other}")

    path = log_in()
    dtrain("data", "pull", "hf://me/model", "first")
    dtrain("data", "pull", "hf://me/model", "second")
    stored = configparser.ConfigParser(interpolation=None)
    stored.read(path)
    assert stored["oauth-me"]["hf_token"] == path.with_name("token").read_text() == hub.token
    assert stored["oauth-me"]["refresh_token"] == hub.refresh_token == "re+fresh-again"
    assert int(stored["oauth-me"]["expires_at"]) > time.time() + 29 * 24 * 3600
    assert dict(stored["work laptop"]) == {"hf_token": "hf_100%"}
    assert path.stat().st_mode & 0o777 == 0o600

    log_in()  # with a refresh token that has been spent
    assert "login has run out" in dtrain("data", "pull", "hf://me/model", "no", code=1).stderr
    dtrain("data", "pull", "hf://me/open", "open")
    assert hub.requests[-1][2] is None
