"""gcp-storage-emulator: a Cloud Storage written by others, without credentials.

It listens on every address, so run it only in a test's own network namespace:

    gcs_emulator.py FOLDER PORT BUCKET NAME FILE
"""

import sys
from pathlib import Path

import requests
from gcp_storage_emulator.server import create_server

folder, port, bucket, name, path = sys.argv[1:]
Path(folder).mkdir()
server = create_server("0.0.0.0", int(port), data_dir=folder)
server.start()
endpoint = f"http://127.0.0.1:{port}"
requests.post(f"{endpoint}/storage/v1/b", json={"name": bucket}).raise_for_status()
requests.post(
    f"{endpoint}/upload/storage/v1/b/{bucket}/o",
    params={"uploadType": "media", "name": name},
    headers={"Content-Type": "application/octet-stream"},
    data=Path(path).read_bytes(),
).raise_for_status()
print("ready", flush=True)
sys.stdin.read()
server.stop()
