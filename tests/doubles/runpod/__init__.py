"""A test double of RunPod: REST v2, its billing, and pods that run their start command behind NAT.

It follows the vendor's documents, and has not been compared with the live service. Its network, its
ledger and its rules for faults are those of the vast.ai double, so that the two can share a test.
"""

from doubles.runpod.fake import FakeRunPod
from doubles.runpod.wire import NO_CAPACITY, problem, too_many_requests
from doubles.vast.faults import DROP, HANG, server_error

__all__ = [
    "DROP",
    "HANG",
    "NO_CAPACITY",
    "FakeRunPod",
    "problem",
    "server_error",
    "too_many_requests",
]
