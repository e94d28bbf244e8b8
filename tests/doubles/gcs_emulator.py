"""gcp-storage-emulator on loopback: a Cloud Storage written by others, without credentials."""

import logging
from pathlib import Path

import requests
from gcp_storage_emulator.server import create_server

from doubles.middlebox import free_ports


class GcsEmulator:
    def __init__(self, folder):
        logging.getLogger("gcp_storage_emulator").setLevel(logging.WARNING)
        Path(folder).mkdir(parents=True, exist_ok=True)
        [self.port] = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.env = {"STORAGE_EMULATOR_HOST": self.endpoint}
        self._server = create_server("127.0.0.1", self.port, data_dir=str(folder))
        self._server.start()
        self._session = requests.Session()
        self._session.trust_env = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._session.close()
        self._server.stop()

    def put(self, bucket, name, data):
        made = self._session.post(f"{self.endpoint}/storage/v1/b", json={"name": bucket})
        assert made.status_code in (200, 409), made.text
        self._session.post(
            f"{self.endpoint}/upload/storage/v1/b/{bucket}/o",
            params={"uploadType": "media", "name": name},
            headers={"Content-Type": "application/octet-stream"},
            data=data,
        ).raise_for_status()
