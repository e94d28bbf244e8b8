"""HTTP and TLS as both clients speak them: the one for data, and libcurl for providers' APIs."""

import contextlib
import socket
import ssl
import subprocess
import threading
import time

import pytest

from doubles.web import Reply, Server
from support import AGENT, DTRAIN

ANSWERED = "said by the server"
REFUSED = "its certificate is refused"
ADDING_VARIABLES = ["AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]


def openssl(words, *more):
    subprocess.run(["openssl", *words.split(), *more], check=True, capture_output=True)


class Authority:
    """A private certificate authority. Others trust it by its `file`."""

    REQUEST = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

    def __init__(self, folder, name):
        self.file, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        openssl(f"{self.REQUEST} -subj /CN={name}", "-keyout", self.key, "-out", self.file)

    def certify(self, address, version="TLSv1_3"):
        """A server's context, which speaks that one version."""
        pem = self.file.with_name(f"{address}.pem")
        openssl(
            f"{self.REQUEST} -subj /CN=server -addext subjectAltName={address}",
            *("-addext", "basicConstraints=CA:FALSE", "-CA", self.file, "-CAkey", self.key),
            *("-keyout", pem, "-out", pem),
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.minimum_version = tls.maximum_version = ssl.TLSVersion[version]
        tls.load_cert_chain(pem)
        return tls


@pytest.fixture
def authority(dtrain):
    return Authority(dtrain.folder, "ours")


@pytest.fixture
def serve():
    """Starts a server, and returns its address."""
    with contextlib.ExitStack() as servers:

        def serve(respond, tls=None, host="127.0.0.1"):
            server = servers.enter_context(contextlib.closing(Server(respond, tls)))
            return f"{'https' if tls else 'http'}://{host}:{server.server_port}"

        yield serve


def refuse(request):
    """A refusal that both clients repeat, which shows that they got through."""
    return Reply(400, {"msg": ANSWERED, "error": {"message": ANSWERED}})


@pytest.fixture(params=["data", "provider"])
def ask(request, dtrain):
    """Has one of the clients send a request that fails, and returns what dtrain said."""

    def ask(address, **env):
        dtrain.env.update({name: str(value) for name, value in env.items()})
        if request.param == "data":
            return dtrain("data", "pull", f"{address}/file", "here", code=1).stderr
        dtrain.env.update(VAST_URL=address, VAST_API_KEY="made-up")
        return dtrain("search", "--provider", "vast", code=1).stderr

    return ask


@pytest.fixture
def download(dtrain, nodes):
    def download(url, code=0):
        return nodes.start_alone("--data", f"{url}:d", "--no-python", "true").finish(code)

    return download


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_an_agent_downloads_from_a_server_of_one_version(
    dtrain, authority, serve, download, version
):
    data = bytes(range(256)) * 4096
    tls = authority.certify("DNS:localhost", version)
    dtrain.env["SSL_CERT_FILE"] = str(authority.file)
    download(serve(lambda request: Reply(200, data), tls, "localhost") + "/file")
    assert (dtrain.project / "d/file").read_bytes() == data


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_an_agent_takes_a_certificate_for_the_ip_address_and_no_other(
    dtrain, authority, serve, download, version
):
    def address(certified):
        return serve(lambda request: Reply(200, b"data"), authority.certify(certified, version))

    dtrain.env["SSL_CERT_FILE"] = str(authority.file)
    assert "does not match" in download(address("IP:127.0.0.2") + "/file", code=1)
    assert not (dtrain.project / "d/file").exists()
    download(address("IP:127.0.0.1") + "/file")
    assert (dtrain.project / "d/file").read_bytes() == b"data"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", *ADDING_VARIABLES])
def test_a_variable_names_a_private_authority(ask, authority, serve, variable):
    address = serve(refuse, authority.certify("IP:127.0.0.1"))
    said = ask(address)
    assert REFUSED in said and "SSL_CERT_FILE" in said and "trying again" not in said
    assert ANSWERED in ask(address, **{variable: authority.file})
    assert REFUSED in ask(serve(refuse, authority.certify("IP:127.0.0.2")))


def test_a_variable_that_names_no_certificates_is_an_error(dtrain, ask, authority, serve):
    address = serve(refuse, authority.certify("IP:127.0.0.1"))
    said = ask(address, AWS_CA_BUNDLE=dtrain.write("notes.txt", "none here"))
    assert "AWS_CA_BUNDLE names no file of certificates" in said


def with_only(file, path):
    """What goes before a command, for the file to be all that the system trusts."""
    script = f"""mount -t tmpfs none /etc/ssl &&
        mkdir -p {path.rpartition("/")[0]} && cp {file} {path} && exec "$@" """
    return ["unshare", "--mount", "sh", "-c", script, "-"]


@pytest.mark.parametrize(
    "path", ["/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"]
)
def test_the_systems_authorities_hold_unless_ssl_cert_file_replaces_them(
    dtrain, ask, authority, serve, namespaces, path
):
    address = serve(refuse, authority.certify("IP:127.0.0.1"))
    other = Authority(dtrain.folder, "other")
    dtrain.enter = with_only(authority.file, path)
    assert ANSWERED in ask(address)
    assert ANSWERED in ask(address, AWS_CA_BUNDLE=other.file)
    assert REFUSED in ask(address, SSL_CERT_FILE=other.file)


def test_a_system_with_no_authorities_gets_the_built_in_ones(
    dtrain, ask, authority, serve, namespaces
):
    dtrain.enter = with_only("/dev/null", "/etc/ssl/nothing")
    assert REFUSED in ask(serve(refuse, authority.certify("IP:127.0.0.1")))
    assert DTRAIN.read_bytes().count(b"BEGIN CERT") > AGENT.read_bytes().count(b"BEGIN CERT") + 100


def test_a_failing_server_gets_seven_tries_and_the_pause_that_it_asks_for(ask, serve):
    moments = []

    def respond(request):
        moments.append(time.monotonic())
        return Reply(503, b"", {"Retry-After": 2} if len(moments) == 1 else {})

    assert "HTTP 503" in ask(serve(respond))
    assert len(moments) == 7 and moments[1] - moments[0] >= 2


def test_a_path_is_sent_as_it_was_written(serve, download):
    paths = []

    def respond(request):
        paths.append(request.path)
        return Reply(200, b"data")

    download(serve(respond) + "/a//b/./%7e%e9/file?c=%2f//")
    assert set(paths) == {"/a//b/./%7e%e9/file?c=%2f//"}


@contextlib.contextmanager
def raw_server(start, filling=b""):
    """Answers each request with `start`, and then with up to 64 MiB of `filling`."""

    def answer(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection, contextlib.suppress(OSError):
                    connection.recv(4096)
                    connection.sendall(start)
                    for _ in range(1024):
                        connection.sendall(filling * 2**16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/file"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\nX-Empty:\nContent-Length: 4\n\ndata",
        b"HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n4 \r\ndata\r\n0\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\nHTTP/1.1 200 OK\r\n\r\ndata",
    ],
    ids=["bare line feeds", "a padded chunk", "an interim reply and no length"],
)
def test_an_unusual_reply_is_read(dtrain, download, reply):
    with raw_server(reply) as url:
        download(url)
    assert (dtrain.project / "d/file").read_bytes() == b"data"


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 ", b"HTTP/1.1 200 OK\r\nName: "])
def test_a_line_without_end_is_cut_off(download, start):
    with raw_server(start, b"x") as url:
        assert "over the limit of 1 MiB" in download(url, code=1)


def test_a_status_is_put_in_words_even_if_nobody_knows_it(serve, download):
    assert "Not Found (HTTP 404)" in download(serve(lambda request: Reply(404)) + "/x", code=1)
    assert "(HTTP 477)" in download(serve(lambda request: Reply(477)) + "/x", code=1)
