"""`runpod_schema.py OPENAPI FOLDER` holds the double's recorded exchanges against the file."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from jsonschema import Draft202012Validator

# RunPod began to page after August 2026, so an older file lacks this.
NEWER_PARAMETERS = {"cursor"}


class Schema:
    def __init__(self, path):
        self._document = json.loads(Path(path).read_text())
        self.excused = Counter()

    def faults(self, exchange):
        operation = self._operation(exchange)
        if not operation:
            yield "there is no such operation"
            return
        if exchange["is_from_dtrain"]:
            yield from self._faults_in_query(operation, exchange["query"])
            yield from self._faults_in_body(operation, exchange["body"])
        yield from self._faults_in_reply(operation, exchange)

    def _operation(self, exchange):
        for path, operations in self._document["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), exchange["path"]):
                return operations.get(exchange["method"].lower())
        return None

    def _resolve(self, part):
        if "$ref" not in part:
            return part
        _, _, kind, name = part["$ref"].split("/")
        return self._document["components"][kind][name]

    def _check(self, schema, value, what):
        validator = Draft202012Validator({**schema, "components": self._document["components"]})
        return [
            f"{what} {error.json_path}: {error.message:.200}"
            for error in validator.iter_errors(value)
        ]

    def _faults_in_query(self, operation, query):
        parameters = map(self._resolve, operation.get("parameters", []))
        schemas = {one["name"]: one["schema"] for one in parameters if one["in"] == "query"}
        for name, text in query.items():
            if name in schemas:
                parse = {"integer": int, "array": lambda text: text.split(",")}
                value = parse.get(schemas[name].get("type"), str)(text)
                yield from self._check(schemas[name], value, f"parameter {name}")
            elif name in NEWER_PARAMETERS:
                self.excused[name] += 1
            else:
                yield f"there is no parameter {name}"

    def _faults_in_body(self, operation, body):
        if "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            yield from self._check(schema, body, "request")
        elif body is not None:
            yield "it takes no body"

    def _faults_in_reply(self, operation, exchange):
        status, responses = exchange["status"], operation["responses"]
        response = responses.get(str(status), responses["default"] if status >= 400 else None)
        if response is None:
            yield f"it never answers {status}"
        elif content := self._resolve(response).get("content"):
            if exchange["type"] not in content:
                yield f"it never answers with {exchange['type']}"
            elif exchange["type"].endswith("json"):
                yield from self._check(
                    content[exchange["type"]]["schema"], exchange["reply"], "reply"
                )
        elif exchange["reply"]:
            yield f"its {status} has no body"


def main(schema_path, folder):
    schema, faults = Schema(schema_path), Counter()
    recorded = (json.loads(path.read_text()) for path in Path(folder).iterdir())
    exchanges = [one for some in recorded for one in some if one["path"] != "/graphql"]
    for exchange in exchanges:
        faults.update(
            f"{exchange['method']} {exchange['path']}: {fault}" for fault in schema.faults(exchange)
        )
    for fault, count in faults.most_common():
        print(f"{count} times: {fault}")
    for name, count in schema.excused.items():
        print(f"{count} requests had `{name}`, which is newer than this file")
    print(f"{len(exchanges)} exchanges, {faults.total()} faults")
    return 1 if faults or not exchanges else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
