"""Holds the calls that the stand-in has recorded to AWS's own parser, API model and schema.

Runs under the Python of `scripts/find-peer pcluster`, and prints what each configuration means.
"""

import json
import os
import sys
from pathlib import Path

import jsonschema
from pcluster.cli import entrypoint, model
from pcluster.models.common import parse_config
from pcluster.schemas.cluster_schema import ClusterSchema

spec = model.package_spec()
parser, parsers = entrypoint.gen_parser(model.load_model(model.package_spec()))
entrypoint.add_cli_commands(parsers)
for schema in spec["components"]["schemas"].values():
    schema["additionalProperties"] = False


def check_reply(operation, reply, has_failed):
    name = operation.title().replace("-", "")
    if has_failed:
        name = f"{name if operation == 'create-cluster' else ''}BadRequestException"
    schema = {"$ref": f"#/components/schemas/{name}ResponseContent", **spec}
    jsonschema.Draft4Validator(schema).validate(reply)


def meaning(text, name):
    config = ClusterSchema(cluster_name=name).load(parse_config(text))
    queue = config.scheduling.queues[0]
    nodes = queue.compute_resources[0]
    return {
        "key_pair": config.head_node.ssh.key_name,
        "subnets": [config.head_node.networking.subnet_id, *queue.networking.subnet_ids],
        "nodes": [queue.capacity_type.value, nodes.instance_type, nodes.min_count, nodes.max_count],
        "writable": [
            access.bucket_name
            for part in (config.head_node, queue)
            for access in part.iam.s3_access or []
            if access.enable_write_access
        ],
        "shared": [storage.mount_dir for storage in config.shared_storage],
    }


meanings = []
for call in json.loads(Path(sys.argv[1]).read_text())["calls"]:
    asked = parser.parse_args(call["argv"])
    if asked.operation != "ssh":  # which is not in the API
        check_reply(asked.operation, call["reply"], call["has_failed"])
    if "config" in call:
        os.environ["AWS_DEFAULT_REGION"] = asked.region
        meanings.append(meaning(call["config"], asked.cluster_name))
print(json.dumps(meanings))
