"""Oracle's own SDK, as the judge of signatures and bodies."""

import functools
import importlib
import json
import sys

from support import peer_packages

SERVICES = {
    "data_science": "DataScienceClient",
    "loggingsearch": "LogSearchClient",
    "object_storage": "ObjectStorageClient",
    "resource_search": "ResourceSearchClient",
}


class Mismatch(Exception):
    pass


@functools.cache
def sdk():
    sys.path.append(str(peer_packages("oci")))
    return importlib.import_module("oci")


def signed_headers(signer, method, url, body, date):
    """What the SDK would send."""
    requests = importlib.import_module(f"{sdk().__name__}._vendor.requests")
    return signer(requests.Request(method, url, {"date": date}, data=body).prepare()).headers


@functools.cache
def _codec(service):
    client = getattr(getattr(sdk(), service), SERVICES[service])
    signer = sdk().auth.signers.SecurityTokenSigner.__new__(sdk().auth.signers.SecurityTokenSigner)
    return client({}, signer=signer, service_endpoint="http://127.0.0.1:1").base_client


def _check_required(model):
    for item in model if isinstance(model, list) else []:
        _check_required(item)
    for name in getattr(model, "swagger_types", []):
        value = getattr(model, name)
        if value is None and "**[Required]**" in getattr(type(model), name).__doc__:
            raise Mismatch(f"{model.attribute_map[name]} must not be null")
        _check_required(value)


def check_body(service, model_name, body):
    """An unknown field, a wrong type or an unknown name of a kind does not survive the trip."""
    codec = _codec(service)
    model = codec.deserialize_response_data(json.dumps(body).encode(), model_name)
    _check_required(model)
    if (again := codec.sanitize_for_serialization(model)) != body:
        raise Mismatch(f"{model_name} reads this as {again}")
