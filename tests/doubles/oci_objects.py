"""Object Storage, for the double of OCI. A bucket is a folder, so that a job can mount it."""

import base64
import hashlib
import json
from urllib.parse import unquote

from doubles.web import Reply, ranged
from real.oci_sdk import check_body

NAMESPACE = "acme"


def no_bucket(name):
    message = f"Either the bucket named '{name}' does not exist, or you are not authorized."
    return Reply(404, {"code": "BucketNotFound", "message": message})


def etag(path):
    return hashlib.sha256(path.read_bytes() if path.is_file() else b"").hexdigest()[:32]


class ObjectStorage:
    def __init__(self, folder, compartment):
        self.folder, self._compartment = folder, compartment
        self.folder.mkdir()
        self.is_allowed = True
        self.page_size = 3
        self.broken_downloads = 0  # So many send only the first half.

    def routes(self):
        bucket = f"/n/{NAMESPACE}/b/([^/]+)"
        return (
            ("GET /n/?", lambda request: Reply(200, NAMESPACE)),
            (f"POST /n/{NAMESPACE}/b/?", self._make),
            (f"GET {bucket}", self._describe),
            (f"GET {bucket}/o", self._list),
            (f"GET {bucket}/o/(.+)", self._get),
        )

    def _find(self, bucket):
        if not (self.is_allowed and (self.folder / bucket).is_dir()):
            raise no_bucket(bucket)
        return self.folder / bucket

    def _make(self, request):
        body = json.loads(request.body)
        check_body("object_storage", "CreateBucketDetails", body)
        is_taken = (self.folder / body["name"]).exists()
        if is_taken or not self.is_allowed or body["compartmentId"] != self._compartment:
            message = "Either the bucket already exists or you are not authorized to create it"
            return Reply(409, {"code": "BucketAlreadyExists", "message": message})
        (self.folder / body["name"]).mkdir()
        return Reply(200, body)

    def _describe(self, request, bucket):
        return Reply(200, {"name": self._find(bucket).name, "namespace": NAMESPACE})

    def _list(self, request, bucket):
        """A mount makes an empty object for each folder. Only the names come unasked."""
        root, fields = self._find(bucket), request.query.get("fields", "name").split(",")
        paths = {f"{path.relative_to(root)}{'/' * path.is_dir()}": path for path in root.rglob("*")}
        names = [
            name
            for name in sorted(paths)
            if name.startswith(request.query.get("prefix", ""))
            and name >= request.query.get("start", "")
        ]
        reply = {"objects": []}
        for name in names[: self.page_size]:
            data = paths[name].read_bytes() if paths[name].is_file() else b""
            md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
            about = {"name": name, "size": len(data), "etag": etag(paths[name]), "md5": md5}
            reply["objects"].append({field: about[field] for field in fields})
        if names[self.page_size :]:
            reply["nextStartWith"] = names[self.page_size]
        return Reply(200, reply)

    def _get(self, request, bucket, name):
        path = self._find(bucket) / unquote(name)
        if request.headers.get("if-match", etag(path)) != etag(path):
            return Reply(412, {"code": "IfMatchFailed", "message": "The object has changed"})
        reply = ranged(request, path.read_bytes(), {})
        if self.broken_downloads:
            self.broken_downloads -= 1
            reply.body = reply.body[: len(reply.body) // 2]
        return reply
