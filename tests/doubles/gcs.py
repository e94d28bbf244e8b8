"""A double of Google Cloud Storage and of the services that issue its tokens.

It follows Google's documents and client libraries, and has not been compared with the live service.
"""

import base64
import hashlib
import itertools
import json
import re
import secrets
import threading
import time
from pathlib import Path
from urllib.parse import unquote

import google_crc32c
from cryptography.hazmat.primitives import serialization

from doubles.google_auth import (
    EMAIL,
    IMPERSONATION,
    METADATA_TOKEN,
    USER,
    Tokens,
    check_signed_url,
    error,
    private_key,
    xml_error,
)
from doubles.web import Reply, Server, ranged

CHUNK = 256 * 1024


def checksums(data):
    digests = {"md5Hash": hashlib.md5(data), "crc32c": google_crc32c.Checksum(data)}
    return {name: base64.b64encode(state.digest()).decode() for name, state in digests.items()}


class Gcs:
    """`requests` holds (method, path with query, Authorization header)."""

    def __init__(self, folder, requires_auth=False):
        self.requires_auth = requires_auth
        self.page_size = 1000
        self.omit_md5 = False
        self.buckets = set()
        self.objects = {}
        self.requests = []
        # Every bucket has these settings. Soft delete is on by default.
        self.settings = {
            "metageneration": "1",
            "softDeletePolicy": {"retentionDurationSeconds": "604800"},
        }
        self.is_versioned = False
        self.old_versions = {}  # Descriptions, by bucket, name and generation.
        self.tokens = Tokens()
        self._generations = {}
        self._clock = itertools.count(time.time_ns() // 1000)
        self._uploads = {}
        self._lock = threading.RLock()
        self._server = Server(self._respond)
        self.port, self.endpoint = self._server.server_port, self._server.endpoint
        self.env = {"STORAGE_EMULATOR_HOST": self.endpoint}
        self._write_credentials(Path(folder))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._server.close()

    def put(self, bucket, name, data):
        with self._lock:
            self.buckets.add(bucket)
            if self.is_versioned and (bucket, name) in self.objects:
                old = self._describe(bucket, name)
                self.old_versions[bucket, name, old["generation"]] = {
                    **old,
                    "timeDeleted": old["updated"],
                }
            self.objects[bucket, name] = data if isinstance(data, bytes) else data.encode()
            self._generations[bucket, name] = next(self._clock)

    def expire_tokens(self):
        with self._lock:
            self.tokens.issued.clear()

    def _write_credentials(self, folder):
        pem = private_key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {"client_email": EMAIL, "private_key_id": "1", "private_key": pem.decode()}
        folder.mkdir(parents=True, exist_ok=True)

        def write(kind, **fields):
            path = folder / f"{kind}.json"
            path.write_text(json.dumps(dict(fields, type=kind, token_uri=f"{self.endpoint}/token")))
            return path

        self.service_account_file = write("service_account", project_id="tests", **account)
        self.authorized_user_file = write("authorized_user", **USER)

    def _respond(self, request):
        self.requests.append((request.command, request.path, request.authorization))
        objects = "storage/v1/b/([^/]+)/o"
        for pattern, answer in (
            ("POST /token", self.tokens.grant),
            ("POST /v1/token", self.tokens.exchange),
            (f"GET {METADATA_TOKEN}", self.tokens.for_machine),
            (f"POST {IMPERSONATION}", self.tokens.impersonate),
            ("(?:GET|PATCH) /storage/v1/b/([^/]+)", self._bucket),
            (f"GET /{objects}", self._list),
            (f"GET /(?:download/)?{objects}/([^/]+)", self._get),
            (f"DELETE /{objects}/([^/]+)", self._delete),
            (f"POST /upload/{objects}", self._upload),
            (f"PUT /upload/{objects}", self._resume),
            ("(?:GET|HEAD|PUT) /(?!(?:download/|upload/)?storage/v1/)([^/]+)/(.+)", self._xml),
        ):
            if found := re.fullmatch(pattern, f"{request.command} {request.route}"):
                try:
                    with self._lock:
                        return answer(request, *map(unquote, found.groups()))
                except (KeyError, TypeError, ValueError) as fault:
                    return error(400, f"Malformed request: {fault!r}")
        return error(404, "Not Found")

    def _admit(self, request, action, bucket, name):
        if self.requires_auth and "X-Goog-Signature" in request.query:
            check_signed_url(request)
        elif self.requires_auth:
            scheme, _, token = (request.authorization or "").partition(" ")
            if scheme != "Bearer" or not self.tokens.is_valid(token):
                anonymous = f"Anonymous caller does not have storage.objects.{action} access."
                raise error(401, "Invalid Credentials" if scheme else anonymous)
            _, rules = self.tokens.issued[token]
            if rules and not any(rule.allows(action, bucket, name) for rule in rules):
                raise error(403, f"{EMAIL} does not have storage.objects.{action} access.")
        if bucket not in self.buckets:
            raise error(404, "The specified bucket does not exist.")

    def _admit_write(self, request, bucket, name):
        self._admit(request, "create", bucket, name)
        if (bucket, name) in self.objects:
            self._admit(request, "delete", bucket, name)
        self._check_generation(request, bucket, name)

    def _generation(self, bucket, name):
        return str(
            self._generations.get((bucket, name), 1) if (bucket, name) in self.objects else 0
        )

    def _check_generation(self, request, bucket, name):
        header = request.headers["x-goog-if-generation-match"]
        if request.query.get("ifGenerationMatch", header) not in (
            None,
            self._generation(bucket, name),
        ):
            raise error(412, "At least one of the pre-conditions you specified did not hold.")

    def _describe(self, bucket, name):
        data, generation = self.objects[bucket, name], self._generation(bucket, name)
        about = {
            "kind": "storage#object",
            "bucket": bucket,
            "name": name,
            "size": str(len(data)),
            "generation": generation,
            "metageneration": "1",
            "updated": time.strftime("%FT%T.000Z", time.gmtime(int(generation) // 10**6)),
            **checksums(data),
        }
        if self.omit_md5:
            del about["md5Hash"]
            about["componentCount"] = 2
        return about

    def _bucket(self, request, bucket):
        self._admit(request, "administer", bucket, "")
        if request.command == "PATCH":
            now = self.settings["metageneration"]
            if request.query.get("ifMetagenerationMatch", now) != now:
                raise error(412, "At least one of the pre-conditions you specified did not hold.")
            self.settings |= {**json.loads(request.body), "metageneration": str(int(now) + 1)}
        return Reply(200, self.settings)

    def _list(self, request, bucket):
        prefix, delimiter = request.query.get("prefix", ""), request.query.get("delimiter")
        self._admit(request, "list", bucket, prefix)
        after = base64.b64decode(request.query.get("pageToken", ""), validate=True).decode()
        is_folder = {}
        for place, name in list(self.objects):
            if place == bucket and name.startswith(prefix):
                cut = name.find(delimiter, len(prefix)) if delimiter else -1
                is_folder[name if cut < 0 else name[: cut + len(delimiter)]] = cut >= 0
        names = sorted(name for name in is_folder if name > after)
        page = names[: min(self.page_size, int(request.query.get("maxResults", 1000)))]
        listing = {
            "kind": "storage#objects",
            "items": [self._describe(bucket, name) for name in page if not is_folder[name]],
            "prefixes": [name for name in page if is_folder[name]],
            "nextPageToken": page != names and base64.b64encode(page[-1].encode()).decode(),
        }
        if request.query.get("versions") == "true" and not after:
            listing["items"] += [
                old
                for (place, name, _), old in self.old_versions.items()
                if place == bucket and name.startswith(prefix)
            ]
        return Reply(200, {key: value for key, value in listing.items() if value})

    def _find(self, request, action, bucket, name):
        self._admit(request, action, bucket, name)
        generation = self._generation(bucket, name)
        if generation == "0" or request.query.get("generation", generation) != generation:
            raise error(404, f"No such object: {bucket}/{name}")
        self._check_generation(request, bucket, name)

    def _get(self, request, bucket, name, is_media=False):
        self._find(request, "get", bucket, name)
        about = self._describe(bucket, name)
        if not is_media and request.query.get("alt") != "media":
            return Reply(200, about)
        sums = [f"{key.removesuffix('Hash')}={about[key]}" for key in about.keys() & checksums(b"")]
        headers = {"x-goog-generation": about["generation"], "x-goog-hash": ",".join(sorted(sums))}
        return ranged(request, self.objects[bucket, name], headers)

    def _delete(self, request, bucket, name):
        self._admit(request, "delete", bucket, name)
        if self.old_versions.pop((bucket, name, request.query.get("generation")), None):
            return Reply(204)
        self._find(request, "delete", bucket, name)
        del self.objects[bucket, name]
        return Reply(204)

    def _store(self, request, bucket, name, data, claims):
        actual = checksums(data)
        claimed = [(key, claims[key]) for key in actual if key in claims]
        if "Content-MD5" in request.headers:
            claimed.append(("md5Hash", request.headers["Content-MD5"]))
        for key, text in re.findall(r"(md5|crc32c)=([^, ]+)", request.headers["x-goog-hash"] or ""):
            claimed.append(("md5Hash" if key == "md5" else key, text))
        for key, text in claimed:
            if text != actual[key]:
                raise error(400, f"Provided {key} {text} doesn't match calculated {actual[key]}.")
        self.put(bucket, name, data)
        return Reply(200, self._describe(bucket, name))

    def _upload(self, request, bucket):
        kind = request.query["uploadType"]
        if kind not in ("media", "resumable"):
            raise error(400, f"This double has no {kind} upload.")
        claims = json.loads(request.body or "{}") if kind == "resumable" else {}
        name = request.query.get("name") or claims["name"]
        self._admit_write(request, bucket, name)
        if kind == "media":
            return self._store(request, bucket, name, request.body, claims)
        session = secrets.token_hex()
        condition = {k: v for k, v in request.query.items() if k == "ifGenerationMatch"}
        self._uploads[bucket, session] = name, claims, condition, bytearray()
        # The client may have come through a proxy.
        url = f"http://{request.headers['Host']}{request.route}?uploadType=resumable"
        return Reply(200, b"", {"Location": f"{url}&upload_id={session}"})

    def _resume(self, request, bucket):
        """The session's URL is the only credential."""
        session = bucket, request.query["upload_id"]
        if session not in self._uploads:
            raise error(404, "No such upload.")
        if isinstance(self._uploads[session], Reply):
            return self._uploads[session]
        name, claims, condition, kept = self._uploads[session]
        body = request.body
        whole = f"bytes 0-{len(body) - 1}/{len(body)}" if body else "bytes */0"
        pattern = r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)"
        span = re.fullmatch(pattern, request.headers.get("Content-Range", whole))
        first, end = (int(span[1]), int(span[2]) + 1) if span and span[1] else (len(kept),) * 2
        if not span or first > len(kept) or end - first != len(body):
            raise error(400, "Content-Range fits neither the body nor what has been kept.")
        is_last = span[3] == str(end)
        if body and not is_last and len(body) < CHUNK:
            raise error(400, f"A chunk must hold at least {CHUNK} bytes, except the last.")
        kept += body[len(kept) - first : None if is_last else len(body) // CHUNK * CHUNK]
        if not is_last:
            return Reply(308, b"", {"Range": f"bytes=0-{len(kept) - 1}"} if kept else {})
        del self._uploads[session]
        request.query.update(condition)
        self._check_generation(request, bucket, name)
        self._uploads[session] = self._store(request, bucket, name, bytes(kept), claims)
        return self._uploads[session]

    def _xml(self, request, bucket, name):
        try:
            if request.command != "PUT":
                return self._get(request, bucket, name, is_media=True)
            self._admit_write(request, bucket, name)
            about = self._store(request, bucket, name, request.body, {}).body
        except Reply as refusal:
            if isinstance(refusal.body, bytes):
                raise
            codes = {400: "BadDigest", 401: "AuthenticationRequired", 403: "AccessDenied"}
            code = {**codes, 404: "NoSuchKey", 412: "PreconditionFailed"}[refusal.status]
            return xml_error(refusal.status, code, refusal.body["error"]["message"])
        etag = f'"{hashlib.md5(request.body).hexdigest()}"'
        return Reply(200, b"", {"ETag": etag, "x-goog-generation": about["generation"]})
