"""AWS's and Google's settings, read by dtrain and by the vendors' own libraries."""

import contextlib
import json
import os
import re
import socket
import sys
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import botocore.exceptions
import botocore.session
import google.auth.transport.requests
import pytest
from botocore.config import Config
from google.auth import identity_pool

from doubles.google_auth import FEDERATION, IMPERSONATION
from doubles.web import Reply, Server
from support import files_in

pytestmark = pytest.mark.quick

ROLE = "arn:aws:iam::123456789012:role/trainer"
LONG_NAME = "123456789012_AWSAdministratorAccess-for-the-training-team"
KEYS = "aws_access_key_id = {0}\naws_secret_access_key = secret\n".format
PROCESS = "credential_process = cat {folder}/printed\n"
OTHER_STORE = "s3 =\n  endpoint_url = {url}/other\n  region = auto\n"
WEB_IDENTITY = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "{folder}/token"}
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{url}/container"}
# Each has the config file, the credentials file and the variables, and then what they come to:
# the key, and the endpoints of S3 and STS. {own} sets the profile's endpoint and region.
CASES = {
    "a nested block": (
        "[default]\n{own}" + OTHER_STORE + KEYS("CONFIG"),
        "",
        {},
        "CONFIG own own",
    ),
    "a nested block that comes last": (
        "[default]\n{own}" + KEYS("CONFIG") + OTHER_STORE,
        "",
        {},
        "CONFIG own own",
    ),
    "services": (
        "[default]\n{own}services = r2\n[services r2]\ns3 =\n  endpoint_url = {url}/r2\n",
        "[default]\n" + KEYS("FILE"),
        {},
        "FILE r2 own",
    ),
    "services and a variable": (
        "[default]\n{own}services = r2\n[services r2]\nsts =\n\tendpoint_url = {url}/r2\n",
        "[default]\n" + KEYS("FILE"),
        {"AWS_ENDPOINT_URL_S3": "{url}/env"},
        "FILE env r2",
    ),
    "web identity": (
        "[default]\n{own}",
        "[default]\n" + KEYS("FILE"),
        WEB_IDENTITY | CONTAINER,
        "WEB own own",
    ),
    "web identity in a profile": (
        f"[default]\n{{own}}role_arn = {ROLE}\nweb_identity_token_file = {{folder}}/token\n",
        "",
        {},
        "WEB own own",
    ),
    "profile default": (
        "[profile default]\n{own}" + KEYS("CONFIG"),
        "",
        {},
        "CONFIG own own",
    ),
    "a role and a process": (
        f"[default]\n{{own}}role_arn = {ROLE}\nsource_profile = base\n" + PROCESS,
        "[base]\n" + KEYS("FILE"),
        {},
        "ROLE own own",
    ),
    "keys and a process": (
        "[default]\n{own}" + PROCESS,
        "[default]\n" + KEYS("FILE"),
        {},
        "FILE own own",
    ),
    "a process and the config's keys": (
        "[default]\n{own}" + PROCESS + KEYS("CONFIG"),
        "",
        {},
        "PROCESS own own",
    ),
    "a profile and a container": (
        "[profile work]\n{own}",
        "",
        {"AWS_PROFILE": "work"} | CONTAINER,
        "CONTAINER own own",
    ),
    "a quoted name": (
        '[profile  "my work"]\n{own}' + KEYS("CONFIG"),
        "",
        {"AWS_PROFILE": "my work"},
        "CONFIG own own",
    ),
    "a long name": (
        f"[profile {LONG_NAME}]\n{{own}}" + KEYS("CONFIG"),
        "",
        {"AWS_PROFILE": LONG_NAME},
        "CONFIG own own",
    ),
}
# As `aws configure export-credentials --profile NAME` does.
CLI = """import json, sys, botocore.session
keys = botocore.session.Session(profile=sys.argv[4]).get_credentials().get_frozen_credentials()
print(json.dumps(dict(zip(["AccessKeyId", "SecretAccessKey", "SessionToken"], keys))))
"""


def keys_of(name):
    return {"AccessKeyId": name, "SecretAccessKey": "secret", "Expiration": "2100-01-01T00:00:00Z"}


@pytest.fixture
def amazon(dtrain, tools):
    """Gives out credentials, and refuses all else. `seen` has how each service was called."""

    def respond(request):
        form = dict(parse_qsl(request.body.decode()))
        action = form.get("Action", "")
        if request.route == "/container":
            return Reply(200, {**keys_of("CONTAINER"), "Token": "token"})
        if action.startswith("AssumeRole") and form["RoleArn"] == ROLE and form["RoleSessionName"]:
            is_web = form.get("WebIdentityToken") == "j+w.t" and not request.authorization
            keys = {**keys_of("WEB" if is_web else "ROLE"), "SessionToken": "token"}
            fields = "".join(f"<{name}>{text}</{name}>" for name, text in keys.items())
            result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
            return Reply(200, f"<{action}Response>{result}</{action}Response>".encode())
        proof = request.query.get("X-Amz-Credential") or request.authorization
        key, region, service = re.search(r"(\w+)/\d{8}/([\w-]+)/(\w+)", proof).groups()
        server.seen[service] = key, region, request.route.split("/")[1]
        return Reply(403, b"<Error><Code>AccessDenied</Code></Error>")

    del dtrain.env["AWS_ENDPOINT_URL"]
    # Whatever is read wrongly leads to this closed port, and not to Amazon.
    dtrain.env |= {"https_proxy": "http://127.0.0.1:1", "no_proxy": "127.0.0.1"}
    (tools / "aws").write_text(f"#!{sys.executable}\n{CLI}")
    (tools / "aws").chmod(0o755)
    with contextlib.closing(Server(respond)) as server:
        server.seen = {}
        yield server


def configure(dtrain, config, credentials=""):
    dtrain.write("../.aws/config", config)
    dtrain.write("../.aws/credentials", credentials)


@contextlib.contextmanager
def botocore_session(dtrain):
    with mock.patch.dict(os.environ, dtrain.env, clear=True):
        yield botocore.session.Session()


@pytest.mark.parametrize("case", CASES)
def test_aws_settings_mean_what_they_do_to_botocore(dtrain, amazon, case):
    config, credentials, variables, outcome = CASES[case]
    url = amazon.endpoint
    own = f"endpoint_url = {url}/own\nregion = eu-west-1\n"
    blanks = {"url": url, "folder": dtrain.project, "own": own}
    configure(dtrain, config.format(**blanks), credentials)
    dtrain.env |= {name: text.format(**blanks) for name, text in variables.items()}
    dtrain.write("printed", json.dumps({"Version": 1, **keys_of("PROCESS")}))
    dtrain.write("token", "j+w.t")
    key, *endpoints = outcome.split()
    wanted = {"s3": (key, "eu-west-1", endpoints[0]), "sts": (key, "eu-west-1", endpoints[1])}

    with botocore_session(dtrain) as session:
        s3, sts = (session.create_client(name) for name in wanted)
        for call in lambda: s3.list_objects_v2(Bucket="bucket"), sts.get_caller_identity:
            with pytest.raises(botocore.exceptions.ClientError):
                call()
    assert amazon.seen == wanted

    amazon.seen.clear()
    assert "HTTP 403" in dtrain("data", "pull", "s3://bucket", "here", code=1).stderr
    dtrain("doctor", "--provider", "aws", code=1)
    assert wanted.items() <= amazon.seen.items()


@pytest.mark.parametrize(
    ("settings", "bucket"),
    [
        ("", "bucket"),
        ("", "dotted.name"),
        ("", "Old_Name"),
        ("s3 =\n addressing_style = path", "bucket"),
        ("endpoint_url = https://store.invalid", "bucket"),
        ("endpoint_url = https://store.invalid\ns3 =\n addressing_style = virtual", "bucket"),
        ("endpoint_url = https://192.0.2.1\ns3 =\n addressing_style = virtual", "bucket"),
        ("endpoint_url = https://store.invalid\nignore_configured_endpoint_urls = true", "bucket"),
    ],
)
def test_a_bucket_is_at_the_host_that_botocore_would_call(dtrain, amazon, settings, bucket):
    configure(dtrain, f"[default]\nregion = eu-west-1\n{KEYS('CONFIG')}{settings}\n")
    with botocore_session(dtrain) as session:
        client = session.create_client("s3", config=Config(signature_version="s3v4"))
        client.meta.events.register("before-send", raise_url)
        with pytest.raises(UrlError) as caught:
            client.list_objects_v2(Bucket=bucket)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        dtrain.env["https_proxy"] = f"127.0.0.1:{proxy.getsockname()[1]}"
        dtrain.start("data", "pull", f"s3://{bucket}", "here")
        with proxy.accept()[0] as connection:
            host = urlsplit(str(caught.value)).hostname
            assert connection.recv(4096).decode().startswith(f"CONNECT {host}:443 ")


class UrlError(Exception):
    pass


def raise_url(request, **_):
    raise UrlError(request.url)


def test_aws_settings_that_lead_nowhere_are_named(dtrain, amazon):
    def refusal():
        return dtrain("data", "pull", "s3://bucket", "here", code=1).stderr

    configure(dtrain, "[default]\nservices = r2\n")
    assert "names [services r2], which is not there" in refusal()
    configure(dtrain, "[default]\nweb_identity_token_file = token\n")
    assert "no role to assume" in refusal()
    dtrain.env |= {
        "AWS_PROFILE": "typo",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{amazon.endpoint}/container",
    }
    assert "neither of AWS's files has it" in refusal() and not amazon.seen


def pull_with(dtrain, gcs, file, code=0):
    """With a metadata server at hand, whose identity would be the wrong one."""
    gcs.put("bucket", "set/a", b"1")
    dtrain.env["GCE_METADATA_HOST"] = f"127.0.0.1:{gcs.port}"
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(dtrain.write("adc", json.dumps(file)))
    said = dtrain("data", "pull", "gs://bucket/set", "here", code=code).stderr
    assert files_in(dtrain.project / "here") == ({} if code else {"a": b"1"})
    assert not any("computeMetadata" in path for _, path, _ in gcs.requests)
    return said


def readers(gcs):
    return {proof.split()[1] for _, path, proof in gcs.requests if "/storage/" in path}


@pytest.mark.parametrize("source", ["authorized_user_file", "service_account_file"])
def test_an_impersonated_service_account_is_who_reads(dtrain, gcs, source):
    file = {
        "type": "impersonated_service_account",
        "service_account_impersonation_url": gcs.endpoint + IMPERSONATION,
        "delegates": [],
        "source_credentials": json.loads(getattr(gcs, source).read_text()),
    }
    pull_with(dtrain, gcs, file)
    assert readers(gcs) == gcs.tokens.impersonated


@pytest.mark.parametrize("kind", ["file", "url"])
def test_an_external_account_is_who_reads(dtrain, gcs, kind):
    subject = FEDERATION["subject_token"]
    file = {
        "type": "external_account",
        "audience": FEDERATION["audience"],
        "subject_token_type": FEDERATION["subject_token_type"],
        "token_url": f"{gcs.endpoint}/v1/token",
        "credential_source": {"file": str(dtrain.write("subject", subject))},
    }

    def issue(request):
        return (
            Reply(200, {"value": subject}) if request.authorization == "Bearer ci" else Reply(401)
        )

    with contextlib.closing(Server(issue)) as issuer:
        if kind == "url":  # as GitHub Actions has it
            file["service_account_impersonation_url"] = gcs.endpoint + IMPERSONATION
            file["credential_source"] = {
                "url": issuer.endpoint,
                "headers": {"Authorization": "Bearer ci"},
                "format": {"type": "json", "subject_token_field_name": "value"},
            }
        pull_with(dtrain, gcs, file)
    assert readers(gcs) == (gcs.tokens.impersonated if kind == "url" else set(gcs.tokens.issued))
    if kind == "file":
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        theirs = identity_pool.Credentials.from_info(file, scopes=scopes)
        theirs.refresh(google.auth.transport.requests.Request())
        assert gcs.tokens.is_valid(theirs.token)


def test_other_kinds_of_file_are_left_to_gcloud_and_never_passed_over(dtrain, gcs, tools):
    file = {"type": "external_account", "credential_source": {"environment_id": "aws1"}}
    gcloud = tools / "gcloud"
    gcloud.write_text("#!/bin/sh\necho cannot >&2; exit 1\n")
    gcloud.chmod(0o755)
    assert "of type 'external_account', need gcloud" in pull_with(dtrain, gcs, file, code=1)
    token = gcs.tokens.issue()["access_token"]
    gcloud.write_text(f'#!/bin/sh\n[ "$2" = application-default ] && echo {token}\n')
    pull_with(dtrain, gcs, file)
    assert readers(gcs) == {token}
