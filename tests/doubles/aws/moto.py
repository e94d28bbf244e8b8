"""One moto for each test process, as it takes seconds to start."""

import atexit
import functools
import http.client
import subprocess
from pathlib import Path

import boto3
import botocore.config

from doubles.web import Reply
from real.s3 import S3
from support import REPOSITORY

ACCOUNT = "123456789012"
HERE = Path(__file__).parent
SETTINGS = {
    "INITIAL_NO_AUTH_ACTION_COUNT": "0",  # every signature is checked
    "MOTO_AMIS_PATH": str(HERE / "images.json"),
    "MOTO_ENABLE_AMI_VALIDATION": "true",
    "MOTO_ENABLE_KEYPAIR_VALIDATION": "true",
    "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Moto:
    """The account's key is SeaweedFS's too."""

    def __init__(self):
        peer = subprocess.check_output([REPOSITORY / "scripts/find-peer", "moto"], text=True)
        python = Path(peer.strip(), "bin/python")
        self._process = subprocess.Popen(
            [python, "-I", HERE / "moto_main.py", S3.access_key, S3.secret_key],
            env=SETTINGS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        atexit.register(self._process.communicate)
        self._session = boto3.Session(S3.access_key, S3.secret_key)
        self.client = functools.cache(self._make_client)

    def reset(self):
        print(file=self._process.stdin, flush=True)
        self._port = int(self._process.stdout.readline())

    def forward(self, request):
        """Byte for byte, so that moto judges the signature."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request("POST", request.path, request.body, dict(request.headers))
            reply = connection.getresponse()
            return Reply(
                reply.status, reply.read(), {"Content-Type": reply.headers["Content-Type"]}
            )
        finally:
            connection.close()

    def _make_client(self, service, region):
        config = botocore.config.Config(proxies={})
        endpoint = f"http://127.0.0.1:{self._port}"
        return self._session.client(service, region, endpoint_url=endpoint, config=config)


shared_moto = functools.cache(Moto)
