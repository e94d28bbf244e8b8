"""Run by moto's own Python: serves it on loopback until stdin closes, and prints the port.

Each line on stdin empties the account but for one administrator, with the key in the arguments.
"""

import json
import logging
import sys
import threading

from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.moto_api._internal.models import moto_api_backend
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

EVERYTHING = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}],
}

logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
for _ in sys.stdin:
    moto_api_backend.reset()
    iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
    iam.create_user("us-east-1", "tester")
    iam.put_user_policy("tester", "everything", json.dumps(EVERYTHING))
    key = iam.create_access_key("tester")
    key.access_key_id, key.secret_access_key = sys.argv[1:]
    print(server.port, flush=True)
