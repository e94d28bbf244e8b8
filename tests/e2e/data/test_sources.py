"""Staging from each kind of source, by an agent that has credentials of its own."""

import contextlib
import hashlib
import json
import random
import re
import shutil
import socket
import ssl
import subprocess
import threading

import pytest

from doubles.hub import Hub
from doubles.web import Reply, Server, ranged
from support import AGENT, files_in, wait_for
from support.middlebox import Middlebox

MIB = 2**20
LARGE = random.Random(1).randbytes(20 * MIB + 5)
ODD_NAMES = [
    "a b+c",
    "100%",
    "%20",
    "k=v&x?y#z",
    '"it\'s" <here>',
    "größe/雪",
    "two\nlines",
    "a..b",
]


@pytest.fixture
def stage(dtrain, nodes):
    def stage(*sources, code=0, **env):
        flags = [f"--data={source}" for source in sources]
        return nodes.start_alone(*flags, "--no-python", "true", **env).finish(code)

    return stage


@contextlib.contextmanager
def through_middlebox(dtrain, server, **faults):
    with contextlib.closing(Middlebox(server.port, **faults)) as box:
        dtrain.env["AWS_ENDPOINT_URL"] = f"http://{box.endpoint}"
        yield box


def test_s3_takes_and_gives_odd_keys_many_objects_and_a_multipart_file(dtrain, s3, stage):
    bucket = s3.new_bucket()
    files = {name: name.encode() for name in [*ODD_NAMES, *(f"many/{i}" for i in range(1050))]}
    files |= {"large.bin": LARGE, "empty": b""}
    for name, data in files.items():
        dtrain.write(f"mine/{name}", data)
    s3.put(bucket, "my set+2/not-ours", b"")
    url = f"s3://{bucket}/my set+"

    assert dtrain.json("data", "push", "mine", url)["files"] == len(files)
    assert set(s3.keys(bucket, "my set+/")) == {f"my set+/{name}" for name in files}
    assert s3.get(bucket, "my set+/large.bin") == LARGE
    assert s3.client.head_object(Bucket=bucket, Key="my set+/large.bin")["ETag"].endswith('-3"')
    assert dtrain.json("data", "push", "mine", url)["transferred_bytes"] == 0

    stage(url)
    assert files_in(dtrain.project / "my set+") == files
    dtrain.write("my set+/100%", "1000")
    s3.put(bucket, "my set+/a..b", b"b..a")
    assert "fetched 8 B" in stage(url)
    assert files_in(dtrain.project / "my set+") == files | {"a..b": b"b..a"}


def test_a_connection_cut_midway_costs_little_either_way(dtrain, s3, stage):
    bucket = s3.new_bucket()
    dtrain.write("large.bin", LARGE)
    with through_middlebox(dtrain, s3, cut_at=3 * MIB, cuts=2) as box:
        dtrain("data", "push", "large.bin", f"s3://{bucket}/renamed.bin")
        assert not box.cuts and s3.get(bucket, "renamed.bin") == LARGE
    with through_middlebox(dtrain, s3, cut_at=3 * MIB, cuts=3) as box:
        stage(f"s3://{bucket}/renamed.bin:here")
        assert not box.cuts and box.carried() < len(LARGE) + 6 * MIB
    assert files_in(dtrain.project / "here") == {"renamed.bin": LARGE}


def test_a_killed_agent_goes_on_from_the_pieces_that_it_had(dtrain, nodes, stage):
    asked, held = [], threading.Event()

    def respond(request):
        asked.append(request.headers["Range"])
        if asked[-1].startswith(f"bytes={8 * MIB}-"):
            held.wait()
        return ranged(request, LARGE, {"ETag": '"one"'})

    def marks():
        return [path.read_bytes()[len(LARGE) :] for path in dtrain.project.glob("d/.*-partial-*")]

    with contextlib.closing(Server(respond)) as server:
        source = f"{server.endpoint}/large.bin:d"
        agent = nodes.start_alone("--data", source, "--no-python", "true")
        wait_for(lambda: b"\1\0\1" in marks(), "two pieces")
        agent.kill()
        held.set()
        assert not (dtrain.project / "d/large.bin").exists()
        assert "fetched 8.0 MiB" in stage(source)
    assert files_in(dtrain.project / "d") == {"large.bin": LARGE}


def test_damage_on_the_way_is_noticed(dtrain, s3, stage):
    bucket = s3.new_bucket()
    s3.put(bucket, "d/one", LARGE[:MIB])
    with through_middlebox(dtrain, s3, flip_at=MIB // 2):
        assert "one: its checksum is wrong" in stage(f"s3://{bucket}/d", code=1)
    assert not files_in(dtrain.project / "d")


def test_s3s_refusals_are_explained(dtrain, s3, stage):
    bucket = s3.new_bucket()
    s3.put(bucket, "d/one", b"1")
    said = stage(f"s3://{bucket}/d", code=1, AWS_SECRET_ACCESS_KEY="wrong-secret")
    assert "signature" in said and "wrong-secret" not in said and "X-Amz" not in said
    assert "no credentials were found" in stage(f"s3://{bucket}/d", code=1, AWS_ACCESS_KEY_ID="")
    assert "there are no files in" in stage(f"s3://{bucket}/other", code=1)
    assert "names no bucket" in stage("s3:///d", code=2)
    assert "is none of s3://" in stage("ftp://host/d", code=2)


def test_aws_credentials_are_found_as_its_own_tools_find_them(dtrain, s3, stage):
    bucket = s3.new_bucket()
    s3.put(bucket, "one", b"1")
    del dtrain.env["AWS_ACCESS_KEY_ID"], dtrain.env["AWS_SECRET_ACCESS_KEY"]
    keys = {"AccessKeyId": s3.access_key, "SecretAccessKey": s3.secret_key}
    printed = dtrain.write("printed keys", json.dumps(keys))
    lines = [
        "[default]",
        f"aws_access_key_id={s3.access_key}",
        f"AWS_secret_access_key = {s3.secret_key} ",
    ]
    saved = dtrain.write("credentials", "\r\n".join(lines).encode("utf-8-sig"))
    config = dtrain.write("config", f"[profile work]\ncredential_process = cat '{printed}'\n")
    stage(f"s3://{bucket}:a", AWS_SHARED_CREDENTIALS_FILE=saved)
    stage(f"s3://{bucket}:b", AWS_CONFIG_FILE=config, AWS_PROFILE="work")
    assert "'play' has no credentials" in stage(f"s3://{bucket}", code=1, AWS_PROFILE="play")

    def metadata(request):
        if request.command == "PUT":
            return Reply(200, b"session")
        assert request.headers["X-aws-ec2-metadata-token"] == "session"
        return Reply(200, keys if request.route.endswith("/trainer") else b"trainer")

    with contextlib.closing(Server(metadata)) as server:
        instance = {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.endpoint,
            "AWS_EC2_METADATA_DISABLED": "",
        }
        stage(f"s3://{bucket}:c", **instance)
    assert [files_in(dtrain.project / name) for name in "abc"] == [{"one": b"1"}] * 3


@pytest.mark.parametrize("login", ["service_account_file", "authorized_user_file", "metadata"])
def test_gcs_takes_and_gives_with_each_kind_of_login(dtrain, gcs, stage, login):
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(getattr(gcs, login, ""))
    dtrain.env["GCE_METADATA_HOST"] = f"127.0.0.1:{gcs.port}"
    gcs.page_size, gcs.omit_md5 = 3, login == "metadata"
    files = {name: name.encode() for name in ODD_NAMES} | {"large.bin": LARGE, "empty": b""}
    for name, data in files.items():
        dtrain.write(f"mine/{name}", data)
    dtrain("data", "push", "mine", "gs://bucket/set")
    assert gcs.objects == {("bucket", f"set/{name}"): data for name, data in files.items()}
    assert dtrain.json("data", "push", "mine", "gs://bucket/set/")["transferred_bytes"] == 0
    stage("gs://bucket/set")
    assert files_in(dtrain.project / "set") == files


def test_a_cut_upload_to_gcs_goes_on_from_what_was_kept(dtrain, gcs):
    dtrain.write("large.bin", LARGE)
    with contextlib.closing(Middlebox(gcs.port, cut_at=11 * MIB, cuts=1)) as box:
        dtrain.env["STORAGE_EMULATOR_HOST"] = gcs.endpoint = f"http://{box.endpoint}"
        dtrain("data", "push", "large.bin", "gs://bucket/")
        assert not box.cuts and box.carried() < len(LARGE) + 4 * MIB
    assert gcs.objects["bucket", "large.bin"] == LARGE


def test_no_name_leads_outside_the_folder(dtrain, gcs, stage):
    for name in ["../up", "a/../../up", "/rooted", "b//./c", "b/c", "fine", "fine/too"]:
        gcs.put("bucket", f"set/{name}", name)
    gcs.put("bucket", "set/folder/", b"")
    said = stage("gs://bucket/set:in/here")
    assert set(files_in(dtrain.project / "in")) == {"here/rooted", "here/b/c", "here/fine/too"}
    assert said.count("leads outside") == 2 and said.count("has its name") == 2


def test_the_hub_gives_a_revision_a_folder_or_a_file(dtrain, stage):
    files = {"config.json": b"{}", "data/a b.bin": LARGE[:5000], "data/deep/c": b"c"}
    with Hub() as hub:
        hub.page_size = 2
        hub.add_repo("me/model", files, revision="v1")
        hub.add_repo("me/set", files, kind="datasets", access="gated")
        dtrain.env.update(hub.env)
        stage("hf://me/model@v1", "hf://me/model@v1/config.json:one")
        assert "HTTP 401" in stage("hf://datasets/me/set/data", code=1)
        stage("hf://datasets/me/set/data", HF_TOKEN=hub.token)
        for digest in hub.lfs:
            hub.lfs[digest] = bytes(5000)
        assert "its checksum is wrong" in stage("hf://me/model@v1:damaged", code=1)
    assert files_in(dtrain.project / "model") == files
    assert files_in(dtrain.project / "one") == {"config.json": b"{}"}
    assert set(files_in(dtrain.project / "data")) == {"a b.bin", "deep/c"}


@pytest.fixture
def secure(dtrain):
    """An HTTPS server, whose certificate only SSL_CERT_FILE can vouch for."""
    pem = dtrain.folder / "localhost.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run(
        ["openssl", *making.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)

    def respond(request):
        if request.route == "/moved.bin":
            return Reply(302, b"", {"Location": "large.bin?signature=s3cret"})
        if request.route == "/downgraded":
            return Reply(302, b"", {"Location": "http://127.0.0.1:1/"})
        if request.route == "/streamed.txt":
            return Reply(200, b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", {"Transfer-Encoding": "chunked"})
        return ranged(request, LARGE, {})

    with contextlib.closing(Server(respond, tls)) as server:
        server.url, server.pem = f"https://localhost:{server.server_port}", pem
        dtrain.env["SSL_CERT_FILE"] = str(pem)
        yield server


def test_https_follows_redirects_and_checks_what_it_can(dtrain, stage, secure):
    digest = hashlib.sha256(LARGE).hexdigest()
    said = stage(
        f"{secure.url}/moved.bin?key=s3cret#sha256={digest}:d", f"{secure.url}/streamed.txt:d"
    )
    assert files_in(dtrain.project / "d") == {"moved.bin": LARGE, "streamed.txt": b"abc"}
    assert "s3cret" not in said
    assert "checksum is wrong" in stage(f"{secure.url}/other#sha256={'0' * 64}", code=1)
    assert "not https" in stage(f"{secure.url}/downgraded", code=1)
    assert "not correctly signed" in stage(f"{secure.url}/x", code=1, SSL_CERT_FILE="")
    assert "does not match" in stage(f"https://127.0.0.1:{secure.server_port}/x", code=1)


@pytest.mark.static
def test_with_no_authorities_installed_it_still_verifies(nodes, secure, namespaces):
    hidden = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /etc/ssl; exec "$@"', "-")
    agent = nodes.start_alone(
        "--data", f"{secure.url}/x", "true", launcher=(*hidden, AGENT, "run"), SSL_CERT_FILE=""
    )
    assert "not correctly signed" in agent.finish(code=1)
    assert AGENT.read_bytes().count(b"BEGIN CERTIFICATE") > 100


def test_https_goes_through_a_proxy(dtrain, stage, secure):
    asked = []

    def tunnel(listener, box):
        with contextlib.suppress(OSError):
            while True:
                near, _ = listener.accept()
                asked.append(near.recv(4096))
                near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                threading.Thread(target=box.join, args=(near,), daemon=True).start()

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        contextlib.closing(Middlebox(secure.server_port)) as box,
    ):
        threading.Thread(target=tunnel, args=(listener, box), daemon=True).start()
        proxy = f"me:pw@127.0.0.1:{listener.getsockname()[1]}"
        stage("https://localhost:1/streamed.txt", https_proxy=proxy)
        assert re.match(rb"CONNECT localhost:1 .*Basic bWU6cHc=", asked[0], re.S)
        asked.clear()
        stage(f"{secure.url}/streamed.txt:d", https_proxy=proxy, no_proxy="a.b, localhost")
    assert not asked and (dtrain.project / "streamed.txt").read_text() == "abc"


def test_staging_that_makes_progress_holds_the_barrier_open(dtrain, nodes):
    def respond(request):
        request.send_response(200)
        request.send_header("Content-Length", "30")
        request.end_headers()
        for _ in range(30):  # for three times the barrier's timeout
            request.wfile.write(b".")
            threading.Event().wait(0.3)
        raise ConnectionError

    with contextlib.closing(Server(respond)) as server:
        flags = ["--barrier-timeout", 3, "--no-python", "true"]
        slow = nodes.start(1, "--data", f"{server.endpoint}/slow", *flags)
        slow.wait_to_say("command: ")
        assert "node 1 is still staging its data" in nodes.start(0, *flags).finish()


def test_nodes_that_share_a_folder_fetch_it_once(dtrain, nodes, s3):
    bucket = s3.new_bucket()
    s3.put(bucket, "large.bin", LARGE)
    logs = nodes.run(
        "--data", f"s3://{bucket}:d", "--no-python", "cmp", "d/large.bin", "d/large.bin"
    )
    assert sorted("fetched 0 B" in log for log in logs) == [False, True]


def test_a_folder_is_copied_with_what_its_links_lead_to(dtrain, stage):
    dtrain.write("blobs/1", "one")
    dtrain.write("set/tool", "two", 0o755)
    (dtrain.project / "set/file").symlink_to("../blobs/1")
    (dtrain.project / "set/folder").symlink_to("../blobs")
    stage("set:copy", "set")
    assert files_in(dtrain.project / "copy") == {"file": b"one", "folder/1": b"one", "tool": b"two"}
    assert shutil.which("tool", path=dtrain.project / "copy")
    (dtrain.project / "blobs/again").symlink_to(".")
    assert "links go round" in stage("set:other", code=1)
