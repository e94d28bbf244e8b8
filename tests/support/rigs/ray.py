"""A real Ray cluster, whose faults come from a proxy in front of its dashboard."""

import secrets
import threading

from doubles.web import Reply, Server
from real.ray_cluster import NODES, OVER

HOP_HEADERS = ("connection", "content-length", "expect", "transfer-encoding")


class Rig:
    """Rigs can share a `cluster`: each has a name of its own, and stops its jobs at the end.

    The proxy passes on only whole replies, so it cannot follow a log.
    """

    def __init__(self, dtrain, cluster):
        self.cluster = cluster
        self.name = f"rig-{secrets.token_hex(4)}"
        self.order = []
        self.requests = []
        self._dtrain = dtrain
        self._lock = threading.Lock()
        self._refusals = 0
        self._loses_reply = False

    def __enter__(self):
        self._proxy = Server(self._respond)
        self.address = self._proxy.endpoint
        self.flags = ["--provider", "ray", "--address", self.address]
        self._dtrain.env["DTRAIN_CLUSTER"] = self.name
        if self.cluster.token:
            self._dtrain.env.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=self.cluster.token)
        return self

    def __exit__(self, *exception):
        self._proxy.close()
        for job in self.jobs():
            if job["status"] not in OVER:
                self.cluster.call("POST", f"/api/jobs/{job['submission_id']}/stop")

    def spoil_credentials(self):
        self._dtrain.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

    def throttle(self, times):
        self._refusals = times

    def exhaust(self):
        self.order += ["-n", str(len(NODES) + 1)]

    def lose_next_create_reply(self):
        self._loses_reply = True

    def crowd(self):
        """Ray's listing has no pages. These wait for a resource, and so start no process."""
        for metadata in ({}, {"dtrain_cluster": f"not-{self.name}"}, {"owner": self.name}):
            job = {"entrypoint": "true", "metadata": metadata, "entrypoint_resources": {"none": 1}}
            self.cluster.call("POST", "/api/jobs/", job)

    def jobs(self):
        everyones = self.cluster.jobs()
        return [
            job for job in everyones if self.name == (job["metadata"] or {}).get("dtrain_cluster")
        ]

    def made(self):
        return len(self.jobs())

    def alive(self):
        return sum(job["status"] not in OVER for job in self.jobs())

    def _respond(self, request):
        creates = (request.command, request.route) == ("POST", "/api/jobs/")
        with self._lock:
            self.requests.append((request.command, request.path))
            if self._refusals:
                self._refusals -= 1
                return Reply(429, b"Too Many Requests", {"Content-Type": "text/plain"})
            is_lost = creates and self._loses_reply
            self._loses_reply &= not is_lost
        headers = {k: v for k, v in request.headers.items() if k.lower() not in HOP_HEADERS}
        reply = self.cluster.exchange(request.command, request.path, request.body, headers)
        if is_lost:
            raise ConnectionResetError
        return reply
