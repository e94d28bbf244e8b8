"""Checks calls against the discovery documents that Google ships in its Python client."""

import functools
import json
import re

from support import peer_packages

PLAIN_TYPES = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "any": object,
}
FORMATS = {
    "int64": r"-?\d+",
    "google-duration": r"\d+(\.\d{1,9})?s",
    "google-datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z",
}


class Mismatch(Exception):
    pass


def expect(condition, message):
    if not condition:
        raise Mismatch(message)


@functools.cache
def document(name):
    folder = peer_packages("vertex") / "googleapiclient/discovery_cache/documents"
    return json.loads((folder / f"{name}.json").read_text())


def check_schema(api, name, body):
    checker = Method.__new__(Method)
    checker._schemas = document(api)["schemas"]
    checker._check(body, {"$ref": name}, "body", True)


class Method:
    """Such as Method("logging.v2", "entries.list")."""

    def __init__(self, api, name):
        node = document(api)
        self._schemas = node["schemas"]
        *resources, verb = name.split(".")
        for resource in resources:
            node = node["resources"][resource]
        self._spec = node["methods"][verb]
        path = re.sub(r"\{\w+\}", "([^/:]+)", self._spec["flatPath"])
        self.route = f"{self._spec['httpMethod']} /{path}"

    def check_request(self, query, body):
        for name in query:
            place = self._spec["parameters"].get(name, {}).get("location")
            expect(place == "query", f'Unknown name "{name}": Cannot bind query parameter.')
        expect((body is not None) == ("request" in self._spec), "Unexpected or missing body.")
        if body is not None:
            self._check(body, self._spec["request"], "body", True)

    def check_reply(self, body):
        self._check(body, self._spec["response"], "reply", False)

    def _check(self, value, schema, path, is_request):
        schema = self._schemas[schema["$ref"]] if "$ref" in schema else schema
        if schema["type"] == "object":
            self._check_object(value, schema, path, is_request)
        elif schema["type"] == "array":
            expect(isinstance(value, list), f"{path} is not a list.")
            for item in value:
                self._check(item, schema["items"], f"{path}[]", is_request)
        else:
            expect(isinstance(value, PLAIN_TYPES[schema["type"]]), f"{path} has the wrong type.")
            expect(value in schema.get("enum", [value]), f"Invalid value at '{path}': {value}")
            pattern = FORMATS.get(schema.get("format"))
            expect(not pattern or re.fullmatch(pattern, value), f"Invalid value at '{path}'")

    def _check_object(self, value, schema, path, is_request):
        expect(isinstance(value, dict), f"{path} is not an object.")
        fields = schema.get("properties", {})
        for name, item in value.items():
            field = fields.get(name, schema.get("additionalProperties"))
            expect(field, f"Unknown name \"{name}\" at '{path}': Cannot find field.")
            is_unwelcome = field.get("readOnly") or field.get("deprecated")
            expect(not (is_request and is_unwelcome), f"{path}.{name} may not be set.")
            self._check(item, field, f"{path}.{name}", is_request)
        for name, field in fields.items():
            is_required = is_request and field.get("description", "").startswith("Required.")
            expect(name in value or not is_required, f"{path}.{name} is required.")
