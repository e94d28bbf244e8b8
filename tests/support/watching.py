"""What the tests of top, serve and alerts share."""

import http.client
import json
from urllib.parse import urlsplit

from support import REPOSITORY

HOSTILE = '<img src=x onerror="window.hit=1">\\ \x1b]0;retitled\x07\x1b[2J"end'


def learner(dtrain):
    """The flags for a job that prints a loss. Other flags go before these."""
    dtrain.write("learner.py", (REPOSITORY / "tests/workers/learner.py").read_text())
    return ["--checkpoint-dir", "ckpt", "--settle", "300ms", "--script", "learner.py"]


def make_it_say(workspace, text):
    (workspace / "say.tmp").write_text(text)
    (workspace / "say.tmp").replace(workspace / "say")


class Dashboard:
    def __init__(self, dtrain, *flags):
        self.process = dtrain.start("serve", "--port", 0, *flags)
        (self.url,) = self.process.wait_to_say(r"(http://\S+)\n")

    def get(self, path, method="GET", **headers):
        """Return the reply, with its `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(self.url).port, timeout=60)
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        connection.close()
        return reply

    def json(self, path):
        return json.loads(self.get(path).text)
