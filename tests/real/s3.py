"""A real SeaweedFS on loopback, as an S3 that checks signatures. dtrain reaches it through
`front`, which is as strict as Amazon."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from doubles.amazon_s3 import REGION, AmazonFront
from real.conda import from_conda
from support import wait_for
from support.middlebox import free_ports

PARTS = ("s3", "master", "volume", "filer")
PORTS = [f"{part}.port{grpc}" for part in PARTS for grpc in ("", ".grpc")]
FLAGS = """-dir=. -ip=127.0.0.1 -master.peers=none -master.telemetry=false -volume.max=10000
    -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.config=s3.json
    -s3.localSocket=s3.sock -s3.port.iceberg=0"""
# Ends the server when its input closes, so that none outlives the tests.
KEEPER = """
exec 3<&0
"$@" &
server=$!
(cat <&3; kill -9 $server) &
wait $server
rm -f $LITTER
"""
# Each bucket is given volumes of its own, by default seven.
MASTER_TOML = """
[master.volume_growth]
copy_1 = 1
[master.maintenance]
scripts = ""
"""


class S3:
    access_key = "AKIADTRAINTESTS00001"
    secret_key = "only/for+tests/0123456789abcdefghijklmno"
    # As an instance's role would be, these are good for objects alone.
    role_key = "AKIADTRAINTESTSROLE1"
    role_secret = "only/for+roles/0123456789abcdefghijklmno"

    def __init__(self, folder):
        self._folder = Path(folder).absolute()
        self._numbers = itertools.count()
        self._log = self._folder / "weed.log"
        self._folder.mkdir(parents=True, exist_ok=True)
        weed = from_conda("find-seaweedfs")
        # Another process can take a free port before SeaweedFS binds it.
        for _ in range(3):
            if self._start(weed):
                return
            self.close()
        raise AssertionError(f"SeaweedFS did not start:\n{self._log.read_text()}")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.client.close()
        self.front.close()
        self._process.communicate()

    def new_bucket(self, is_versioned=False):
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        if is_versioned:
            setting = {"Status": "Enabled"}
            self.client.put_bucket_versioning(Bucket=name, VersioningConfiguration=setting)
        return name

    def old_versions(self, bucket):
        versions = self.client.list_object_versions(Bucket=bucket).get("Versions", [])
        return [version["Key"] for version in versions if not version["IsLatest"]]

    def put(self, bucket, key, data):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def _start(self, weed):
        ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.front = AmazonFront(ports["s3.port"])
        self.port, self.endpoint = self.front.server_port, self.front.endpoint
        self.env = {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = self._make_client(ports["s3.port"])
        data = self._folder / f"data-{self.port}"
        data.mkdir()
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        owner = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
        keys = {"accessKey": self.role_key, "secretKey": self.role_secret}
        role = {"name": "role", "credentials": [keys], "actions": ["Read", "Write", "List"]}
        (data / "s3.json").write_text(json.dumps({"identities": [owner, role]}))
        (data / "master.toml").write_text(MASTER_TOML)
        # It puts these in /tmp, whatever it is told.
        sockets = [
            f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock" for part in PARTS
        ]
        flags = [*FLAGS.split(), *(f"-{name}={port}" for name, port in ports.items())]
        with open(self._log, "ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", KEEPER, "sh", weed, "server", *flags],
                cwd=data,
                env={"PATH": os.defpath, "HOME": str(data), "LITTER": " ".join(sockets)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self._process.poll() is not None or self._stores(), "SeaweedFS")
        return self._process.returncode is None

    def _make_client(self, port):
        config = botocore.config.Config(
            s3={"addressing_style": "path"},
            signature_version="s3v4",
            retries={"total_max_attempts": 4},  # a young server fails now and then
            proxies={},
        )
        session = boto3.Session(self.access_key, self.secret_key, region_name=REGION)
        return session.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=config)

    def _stores(self):
        """The port opens before there is anywhere to keep an object."""
        failures = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
        with contextlib.suppress(*failures):
            self.put(self.new_bucket(), "ready", b"x")
            return True
        return False
