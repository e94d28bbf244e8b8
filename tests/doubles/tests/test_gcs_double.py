"""Google's own clients must accept the double of Cloud Storage."""

import datetime
import io
import json
import random

import pytest
import requests
from google.api_core import exceptions
from google.auth import downscoped
from google.auth.exceptions import RefreshError
from google.auth.transport.requests import Request
from google.cloud import storage
from google.cloud.storage import _signing
from google.oauth2 import credentials, service_account

from doubles.gcs import CHUNK, METADATA_TOKEN, Gcs

pytestmark = pytest.mark.quick

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
ODD_NAME = "run/a b+c%20&é?.bin"


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    with Gcs(tmp_path, requires_auth=True) as gcs:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.endpoint)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(downscoped, "_STS_TOKEN_URL_PATTERN", f"{gcs.endpoint}/v1/token")
        gcs.put("data", ODD_NAME, b"0123456789")
        yield gcs


def account(gcs):
    path = gcs.service_account_file
    return service_account.Credentials.from_service_account_file(path, scopes=SCOPES)


def bucket_with(gcs, token, name="data"):
    """The client gets a bare token, as it would look up more about an account at Google."""
    options = {"api_endpoint": gcs.endpoint}
    client = storage.Client("tests", credentials.Credentials(token), client_options=options)
    return client.bucket(name)


def bucket_as(gcs, identity, name="data"):
    identity.refresh(Request())
    return bucket_with(gcs, identity.token, name)


def test_list_and_download(gcs):
    names = [f"many/{number}" for number in range(5)]
    for name in names:
        gcs.put("data", name, name)
    gcs.page_size = 2
    bucket = bucket_as(gcs, account(gcs))
    assert [blob.name for blob in bucket.list_blobs(prefix="many/")] == names
    assert not list(bucket.list_blobs(prefix="none/"))
    blob = bucket.get_blob(ODD_NAME)
    assert blob.size == 10 and blob.updated
    assert blob.download_as_bytes(start=2, end=4) == b"234"
    for checksum in ("md5", "crc32c"):
        assert blob.download_as_bytes(checksum=checksum) == b"0123456789"
    gcs.put("data", ODD_NAME, b"newer")
    with pytest.raises(exceptions.NotFound):
        blob.download_as_bytes()


def test_resumable_upload(gcs):
    data = random.randbytes(2 * CHUNK + 5)
    blob = bucket_as(gcs, account(gcs)).blob("big", chunk_size=CHUNK)
    blob.upload_from_file(io.BytesIO(data), checksum="md5")
    assert gcs.objects["data", "big"] == data
    assert [method for method, _, _ in gcs.requests].count("PUT") == 3
    with pytest.raises(exceptions.PreconditionFailed):
        blob.upload_from_file(io.BytesIO(data), if_generation_match=0)
    blob.md5_hash = blob.md5_hash  # The client sends only properties that were set.
    with pytest.raises(exceptions.BadRequest):
        blob.upload_from_file(io.BytesIO(b"other"), checksum=None)


def test_signed_urls(gcs, monkeypatch):
    blob = bucket_as(gcs, account(gcs)).blob(ODD_NAME)

    def sign(method):
        hour = datetime.timedelta(hours=1)
        return blob.generate_signed_url(
            hour, gcs.endpoint, method, credentials=account(gcs), version="v4"
        )

    assert requests.put(sign("PUT"), b"signed").ok
    assert requests.get(sign("GET"), headers={"Range": "bytes=1-"}).content == b"igned"
    assert requests.put(sign("GET"), b"wrong method").status_code == 403
    monkeypatch.setattr(_signing, "get_v4_now_dtstamps", lambda: ("20200101T000000Z", "20200101"))
    assert "ExpiredToken" in requests.get(sign("GET")).text


@pytest.mark.parametrize("role", ["objectViewer", "objectUser"])
def test_downscoped_token(gcs, role):
    gcs.put("data", "secret", b"no")
    gcs.put("other", ODD_NAME, b"no")
    rule = downscoped.AccessBoundaryRule(
        "//storage.googleapis.com/projects/_/buckets/data",
        [f"inRole:roles/storage.{role}"],
        downscoped.AvailabilityCondition(
            "resource.name.startsWith('projects/_/buckets/data/objects/run/')"
        ),
    )
    identity = downscoped.Credentials(account(gcs), downscoped.CredentialAccessBoundary([rule]))
    bucket = bucket_as(gcs, identity)
    assert bucket.blob(ODD_NAME).download_as_bytes() == b"0123456789"
    for forbidden in (
        bucket.blob("secret").download_as_bytes,
        bucket_as(gcs, identity, "other").blob(ODD_NAME).download_as_bytes,
        lambda: list(bucket.list_blobs(prefix="run/")),
    ):
        with pytest.raises(exceptions.Forbidden):
            forbidden()
    bearer = {"Authorization": f"Bearer {identity.token}"}
    written = requests.put(f"{gcs.endpoint}/data/run/new", b"new", headers=bearer)
    assert written.status_code == (200 if role == "objectUser" else 403)


def test_other_sources_of_tokens(gcs):
    fields = json.loads(gcs.authorized_user_file.read_text())
    del fields["type"]
    assert bucket_as(gcs, credentials.Credentials(None, **fields)).get_blob(ODD_NAME)
    with pytest.raises(RefreshError):
        credentials.Credentials(None, **{**fields, "refresh_token": "wrong"}).refresh(Request())
    granted = requests.get(gcs.endpoint + METADATA_TOKEN, headers={"Metadata-Flavor": "Google"})
    bucket = bucket_with(gcs, granted.json()["access_token"])
    assert bucket.get_blob(ODD_NAME)
    gcs.expire_tokens()
    with pytest.raises(RefreshError):
        bucket.get_blob(ODD_NAME)
