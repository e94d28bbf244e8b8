"""Where Amazon's S3 is stricter than SeaweedFS: a front that refuses what Amazon would."""

import base64
import contextlib
import hashlib
import http.client
import re
from xml.etree import ElementTree

from doubles.web import Reply, Server

REGION = "us-east-1"
OWN_HEADERS = ("connection", "date", "server", "transfer-encoding")


def refusal(status, code, message, **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode(), headers)


def action_of(request, key):
    if "lifecycle" in request.query:
        return "LifecycleConfiguration"
    if not key:
        return "ListBucketVersions" if "versions" in request.query else "ListBucket"
    if request.command == "DELETE":
        return "DeleteObjectVersion" if "versionId" in request.query else "DeleteObject"
    return "GetObject" if request.command in ("GET", "HEAD") else "PutObject"


def check_signed_headers(request):
    signed = request.query.get("X-Amz-SignedHeaders")
    sent = {name.lower() for name in request.headers}
    needed = {name for name in sent if name == "content-md5" or name.startswith("x-amz-")}
    if signed and needed - set(signed.split(";")):
        message = "There were headers present in the request which were not signed"
        raise refusal(403, "AccessDenied", message)


class AmazonFront(Server):
    """By bucket: its `regions`, how many of its next requests get `slowed`, and what is `denied`,
    as "ACTION", "ACTION KEY" or "ACTION by KEY_ID". `requests` holds (bucket, action, key, key id).
    """

    def __init__(self, backend_port):
        self.regions, self.denied, self.slowed = {}, {}, {}
        self.requests = []
        self.lifecycles = {}  # The text of each bucket's rules.
        self._backend_port = backend_port
        super().__init__(self._respond)

    def _respond(self, request):
        bucket, _, key = request.route[1:].partition("/")
        credential = request.query.get("X-Amz-Credential") or request.authorization or ""
        signer = re.search(r"(\w+)/\d{8}/([\w-]+)/s3/", credential)
        action, denied = action_of(request, key), self.denied.get(bucket, ())
        who = signer and signer[1]
        self.requests.append((bucket, action, key, who))
        if self.slowed.get(bucket):
            self.slowed[bucket] -= 1
            return refusal(503, "SlowDown", "Please reduce your request rate.")
        region = self.regions.get(bucket, REGION)
        where = {"x-amz-bucket-region": region}
        if signer and signer[2] != region:
            message = "The bucket must be addressed using the specified endpoint."
            return refusal(301, "PermanentRedirect", message, **where)
        check_signed_headers(request)
        if {action, f"{action} {key}", f"{action} by {who}"} & set(denied):
            return refusal(403, "AccessDenied", "Access Denied", **({} if key else where))
        if action == "LifecycleConfiguration":
            return self._lifecycle(request, bucket)
        reply = self._pass_on(request)
        # Only whoever may list a bucket is told what it lacks.
        if reply.status == 404 and action == "GetObject" and "ListBucket" in denied:
            return refusal(403, "AccessDenied", "Access Denied")
        return reply

    def _lifecycle(self, request, bucket):
        if request.command == "DELETE":
            self.lifecycles.pop(bucket, None)
            return Reply(204)
        if request.command == "PUT":
            digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            if request.headers["Content-MD5"] != digest:
                return refusal(400, "InvalidRequest", "Missing required header: Content-MD5")
            if not len(ElementTree.fromstring(request.body)):
                return refusal(400, "MalformedXML", "The XML you provided was not well-formed")
            self.lifecycles[bucket] = request.body
            return Reply(200)
        if bucket not in self.lifecycles:
            message = "The lifecycle configuration does not exist"
            return refusal(404, "NoSuchLifecycleConfiguration", message)
        return Reply(200, self.lifecycles[bucket])

    def _pass_on(self, request):
        backend = http.client.HTTPConnection("127.0.0.1", self._backend_port)
        with contextlib.closing(backend):
            backend.request(request.command, request.path, request.body, dict(request.headers))
            answer = backend.getresponse()
            headers = {k: v for k, v in answer.getheaders() if k.lower() not in OWN_HEADERS}
            return Reply(answer.status, answer.read(), headers)
