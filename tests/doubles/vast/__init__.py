"""A test double of vast.ai: its HTTP API, its billing, and instances with a real sshd behind NAT.

It follows the vendor's documents and official CLI, and has not been compared with the live service.
"""

from doubles.vast import faults
from doubles.vast.failures import BROKEN_HOSTS, MISSING_IMAGES
from doubles.vast.fake import FakeVast
from doubles.vast.settings import DOCUMENTED_RATE_LIMITS
from doubles.vast.wire import Reply, too_frequent

__all__ = [
    "BROKEN_HOSTS",
    "DOCUMENTED_RATE_LIMITS",
    "MISSING_IMAGES",
    "FakeVast",
    "Reply",
    "faults",
    "too_frequent",
]
