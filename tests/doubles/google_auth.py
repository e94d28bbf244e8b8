"""How the double of Google Cloud Storage gives out tokens, and checks them and signed URLs."""

import base64
import calendar
import functools
import hashlib
import json
import re
import secrets
import time
from urllib.parse import parse_qsl, quote, unquote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from doubles.web import Reply

EMAIL = "trainer@tests.iam.gserviceaccount.com"
USER = {"client_id": "tests.apps", "client_secret": "se+cr&et", "refresh_token": "1//re+fresh="}
AUDIENCE = "https://oauth2.googleapis.com/token"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
METADATA_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"
IMPERSONATION = f"/v1/projects/-/serviceAccounts/{EMAIL}:generateAccessToken"
# What another identity provider has issued, and the pool that trusts it.
FEDERATION = {
    "audience": "//iam.googleapis.com/locations/global/workforcePools/a/providers/b",
    "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    "subject_token": "header.cla+ims.signature",
}
ROLES = {
    "inRole:roles/storage.objectViewer": {"get", "list"},
    "inRole:roles/storage.objectCreator": {"create"},
    "inRole:roles/storage.objectUser": {"get", "list", "create", "delete"},
    "inRole:roles/storage.objectAdmin": {"get", "list", "create", "delete"},
}
QUOTED = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
LIST_PREFIX = r"""api\.getAttribute\(['"]storage.googleapis.com/objectListPrefix['"], *['"]{2}\)"""
TERM = rf"\s*(resource\.name|{LIST_PREFIX})\.startsWith\({QUOTED}\)\s*"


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
        self.impersonated = set()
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
        if "audience" in form:
            demand(FEDERATION.items() <= form.items(), "The subject token is invalid.")
            demand("/auth/cloud-platform" in form["scope"], "Invalid scope.", "invalid_scope")
            return Reply(200, {**self.issue(), "issued_token_type": ACCESS_TOKEN})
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

    def impersonate(self, request):
        if not self.is_valid((request.authorization or "").removeprefix("Bearer ")):
            raise error(401, "Request had invalid authentication credentials.")
        asked = json.loads(request.body)
        if not asked["scope"] or not re.fullmatch(r"\d+s", asked["lifetime"]):
            raise error(400, "Request contains an invalid argument.")
        token = self.issue()["access_token"]
        self.impersonated.add(token)
        end = time.strftime("%FT%TZ", time.gmtime(self.issued[token][0]))
        return Reply(200, {"accessToken": token, "expireTime": end})

    def _form(self, request):
        is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
        demand(is_form, "The body is not a form.", "invalid_request")
        return dict(parse_qsl(request.body.decode()))
