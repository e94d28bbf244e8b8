"""A double of Google Cloud Storage and of the services that issue its tokens.

It follows Google's documents and client libraries, and has not been compared with the live service.
"""

import base64
import calendar
import functools
import hashlib
import itertools
import json
import re
import secrets
import threading
import time
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

import google_crc32c
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from doubles.hub import Reply, Server, ranged

EMAIL = "trainer@tests.iam.gserviceaccount.com"
USER = {"client_id": "tests.apps", "client_secret": "se+cr&et", "refresh_token": "1//re+fresh="}
AUDIENCE = "https://oauth2.googleapis.com/token"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
METADATA_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"
ROLES = {
    "inRole:roles/storage.objectViewer": {"get", "list"},
    "inRole:roles/storage.objectCreator": {"create"},
    "inRole:roles/storage.objectUser": {"get", "list", "create", "delete"},
    "inRole:roles/storage.objectAdmin": {"get", "list", "create", "delete"},
}
QUOTED = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
LIST_PREFIX = r"""api\.getAttribute\(['"]storage.googleapis.com/objectListPrefix['"], *['"]{2}\)"""
TERM = rf"\s*(resource\.name|{LIST_PREFIX})\.startsWith\({QUOTED}\)\s*"
CHUNK = 256 * 1024


@functools.cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def is_signed(text, signature):
    try:
        key = private_key().public_key()
        key.verify(signature, text.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        return False
    return True


def error(status, message):
    return Reply(status, {"error": {"code": status, "message": message}})


def xml_error(status, code, message):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode(), {"Content-Type": "application/xml"})


def demand(condition, message, code="invalid_grant"):
    if not condition:
        raise Reply(400, {"error": code, "error_description": message})


def from_base64url(text):
    demand(re.fullmatch(r"[\w-]+", text), "The JWT is not in base64url.")
    return base64.urlsafe_b64decode(text + "==")


def checksums(data):
    digests = {"md5Hash": hashlib.md5(data), "crc32c": google_crc32c.Checksum(data)}
    return {name: base64.b64encode(state.digest()).decode() for name, state in digests.items()}


def check_signed_url(request):
    query = dict(request.query)
    signature = bytes.fromhex(query.pop("X-Goog-Signature"))
    email, scope = query["X-Goog-Credential"].split("/", 1)
    date, lifetime = query["X-Goog-Date"], int(query["X-Goog-Expires"])
    names = query["X-Goog-SignedHeaders"].split(";")
    unsigned = {name.lower() for name in request.headers if name.lower().startswith("x-goog-")}
    if (
        query["X-Goog-Algorithm"] != "GOOG4-RSA-SHA256"
        or not re.fullmatch(rf"{date[:8]}/[\w-]+/storage/goog4_request", scope)
        or not 0 < lifetime <= 7 * 24 * 3600
        or "host" not in names
        or unsigned - {*names, "x-goog-content-sha256"}
    ):
        raise xml_error(400, "MalformedSecurityHeader", "The signed URL is malformed.")
    pairs = sorted((quote(name, safe=""), quote(text, safe="")) for name, text in query.items())
    canonical = [
        request.command,
        quote(unquote(request.route)),
        "&".join(map("=".join, pairs)),
        "".join(f"{name}:{request.headers.get(name, '').strip()}\n" for name in sorted(names)),
        ";".join(names),
        request.headers.get("x-goog-content-sha256", "UNSIGNED-PAYLOAD"),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    if email != EMAIL or not is_signed(f"GOOG4-RSA-SHA256\n{date}\n{scope}\n{digest}", signature):
        raise xml_error(403, "SignatureDoesNotMatch", "Check your key and signing method.")
    if time.time() > calendar.timegm(time.strptime(date, "%Y%m%dT%H%M%SZ")) + lifetime:
        raise xml_error(400, "ExpiredToken", "The provided token has expired.")


class Rule:
    """One rule of a Credential Access Boundary. Its condition is startsWith terms joined by ||."""

    def __init__(self, rule):
        resource = r"//storage\.googleapis\.com/projects/_/buckets/([^/]+)"
        found = re.fullmatch(resource, rule["availableResource"])
        demand(found, "availableResource is not a bucket.", "invalid_request")
        self.bucket = found[1]
        self.actions = {action for role in rule["availablePermissions"] for action in ROLES[role]}
        self.terms = [("resource.name", "")]
        if "availabilityCondition" in rule:
            expression = rule["availabilityCondition"]["expression"]
            is_known = re.fullmatch(rf"{TERM}(?:\|\|{TERM})*", expression)
            demand(is_known, "The condition is not understood.", "invalid_request")
            self.terms = [
                (subject, re.sub(r"\\(.)", r"\1", text[1:-1]))
                for subject, text in re.findall(TERM, expression)
            ]

    def allows(self, action, bucket, name):
        # The resource of a listing is the bucket, so a condition on objects does not allow one.
        resource, listed = f"projects/_/buckets/{bucket}", name
        if action != "list":
            resource, listed = f"{resource}/objects/{name}", ""
        holds = any(
            (resource if subject == "resource.name" else listed).startswith(prefix)
            for subject, prefix in self.terms
        )
        return holds and bucket == self.bucket and action in self.actions


class Tokens:
    """The OAuth endpoint, the token exchange and the metadata server."""

    def __init__(self):
        self.lifetime = 3600
        self.issued = {}  # Each token's deadline and its Rules, which are None if it is unbounded.

    def issue(self, rules=None, deadline=None):
        token = f"ya29.{secrets.token_urlsafe(24)}"
        deadline = deadline or time.time() + self.lifetime
        self.issued[token] = deadline, rules
        left = round(deadline - time.time())
        return {"access_token": token, "expires_in": left, "token_type": "Bearer"}

    def is_valid(self, token):
        return time.time() < self.issued.get(token, [0])[0]

    def for_machine(self, request):
        if request.headers["Metadata-Flavor"] != "Google":
            return Reply(403, b"Missing Metadata-Flavor:Google header.")
        return Reply(200, self.issue(), {"Metadata-Flavor": "Google"})

    def grant(self, request):
        form = self._form(request)
        if form["grant_type"] == "refresh_token":
            demand(USER.items() <= form.items(), "Token has been expired or revoked.")
            return Reply(200, self.issue())
        is_jwt = form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        demand(is_jwt, "Invalid grant_type.", "unsupported_grant_type")
        signed, _, signature = form["assertion"].rpartition(".")
        demand(is_signed(signed, from_base64url(signature)), "Invalid JWT Signature.")
        header, claims = (json.loads(from_base64url(part)) for part in signed.split("."))
        demand(header["alg"] == "RS256" and claims["iss"] == EMAIL, "Invalid issuer or algorithm.")
        demand(claims["aud"] in (AUDIENCE, f"{request.server.endpoint}/token"), "Invalid audience.")
        is_current = claims["iat"] - 300 <= time.time() < claims["exp"] <= claims["iat"] + 3900
        demand(is_current, "Token must be short-lived and in a reasonable timeframe.")
        has_scope = re.search(r"/auth/(cloud-platform|devstorage\.)", claims.get("scope", ""))
        demand(has_scope, "Invalid OAuth scope.", "invalid_scope")
        return Reply(200, self.issue())

    def exchange(self, request):
        form = self._form(request)
        is_exchange = form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
        demand(is_exchange, "Invalid grant_type.", "unsupported_grant_type")
        types = {form["subject_token_type"], form["requested_token_type"]}
        demand(types == {ACCESS_TOKEN}, "Invalid token type.", "invalid_request")
        demand(self.is_valid(form["subject_token"]), "Invalid subject_token.")
        deadline, bounds = self.issued[form["subject_token"]]
        demand(bounds is None, "The token already has a boundary.", "invalid_request")
        # google-auth percent-encodes the options once more than a form needs.
        options = form["options"] if "{" in form["options"] else unquote(form["options"])
        rules = json.loads(options)["accessBoundary"]["accessBoundaryRules"]
        demand(1 <= len(rules) <= 10, "A boundary has 1 to 10 rules.", "invalid_request")
        token = self.issue([Rule(rule) for rule in rules], deadline)
        return Reply(200, {**token, "issued_token_type": ACCESS_TOKEN})

    def _form(self, request):
        is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
        demand(is_form, "The body is not a form.", "invalid_request")
        return dict(parse_qsl(request.body.decode()))


class Gcs:
    """`requests` holds (method, path with query, Authorization header)."""

    def __init__(self, folder, requires_auth=False):
        self.requires_auth = requires_auth
        self.page_size = 1000
        self.omit_md5 = False
        self.buckets = set()
        self.objects = {}
        self.requests = []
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
