"""Reading requests, and judging them by botocore's own signer and service models."""

import functools
import json
import re
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.validate import validate_parameters

from doubles.web import Reply
from real.s3 import S3

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/([\w-]+)/(\w+)/aws4_request, "
    r"SignedHeaders=(\S+), Signature=(\w+)"
)


@functools.cache
def model(service):
    return botocore.session.get_session().get_service_model(service)


def ec2_name(name, shape):
    wire = shape.serialization
    name = wire.get("queryName") or wire.get("name", name)
    return name[0].upper() + name[1:]


def check_ec2_field(shape, field, value):
    """moto ignores a field that it does not know, where EC2 would refuse it."""
    for part in field.split("."):
        if shape.type_name == "list":
            assert part.isdigit(), field
            shape = shape.member
        else:
            shape = {ec2_name(*member): member[1] for member in shape.members.items()}[part]
    assert shape.type_name not in ("list", "structure"), field
    assert shape.name == "InstanceType" or value in (getattr(shape, "enum", []) or [value]), field


class Call:
    def __init__(self, request):
        self.request = request
        key_id, self.region, self.service, names, signature = AUTHORIZATION.fullmatch(
            request.authorization
        ).groups()
        self.is_authentic = key_id == S3.access_key and signature == self._sign(names.split(";"))
        prefix, _, self.action = request.headers.get("X-Amz-Target", "").partition(".")
        self.is_json = bool(prefix)
        if self.is_json:
            self.fields = json.loads(request.body)
            assert prefix == model(self.service).metadata["targetPrefix"]
            validate_parameters(self.fields, self._shape())
            return
        self.fields = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        self.action = self.fields.pop("Action")
        assert self.fields.pop("Version") == model(self.service).api_version
        for field in self.fields.items() if self.service == "ec2" else ():
            check_ec2_field(self._shape(), *field)

    def values(self, prefix):
        return [value for name, value in self.fields.items() if name.startswith(prefix)]

    def refusal(self, status, code, message):
        if self.is_json:
            return Reply(status, {"__type": code, "message": message})
        error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        if self.service == "ec2":
            return Reply(status, f"<Response><Errors>{error}</Errors></Response>".encode())
        return Reply(status, f"<ErrorResponse>{error}</ErrorResponse>".encode())

    def _shape(self):
        return model(self.service).operation_model(self.action).input_shape

    def _sign(self, names):
        headers = {name: self.request.headers[name] for name in names}
        url = f"http://{headers['host']}{self.request.path}"
        request = AWSRequest("POST", url, headers, self.request.body)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(S3.access_key, S3.secret_key), self.service, self.region)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return signer.signature(text, request)
