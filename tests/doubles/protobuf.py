"""Packs the messages of dtrain.proto from dictionaries, with no regard for what they mean."""

import re
import struct

from support import REPOSITORY

SCHEMA = re.sub(r"//.*", "", (REPOSITORY / "proto/dtrain.proto").read_text())
FIELDS = {
    message: {
        name: (kind, int(number))
        for kind, name, number in re.findall(r"(\w+) (\w+) = (\d+);", body)
    }
    for message, body in re.findall(r"message (\w+) \{(.*?)\}", SCHEMA, re.DOTALL)
}
CONSTANTS = {name: int(value) for name, value in re.findall(r"\b([A-Z_0-9]+) = (\d+);", SCHEMA)}
REPLIES = dict(re.findall(r"rpc (\w+)\(.*?\) returns \((?:stream )?(\w+)\)", SCHEMA))


def varint(number):
    packed, number = bytearray(), number % 2**64
    while number > 0x7F:
        packed.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*packed, number])


def pack_field(kind, number, value):
    if kind in FIELDS or kind in ("string", "bytes"):
        value = pack(kind, value) if isinstance(value, dict) else value
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value
    if kind in ("double", "fixed64"):
        return varint(number << 3 | 1) + struct.pack("<d" if kind == "double" else "<Q", value)
    value = CONSTANTS.get(value, value)
    return varint(number << 3) + varint(value << 1 ^ value >> 63 if kind == "sint64" else value)


def pack(message, fields):
    """A list repeats its field. Packed messages merge when they are joined."""
    return b"".join(
        pack_field(*FIELDS[message][name], value)
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
    )
