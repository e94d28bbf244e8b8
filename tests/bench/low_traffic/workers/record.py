"""What a worker tells the benchmark."""

import json
import resource
import time
from pathlib import Path


def sent_bytes():
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line)
    return int(line.partition(":")[2].split()[8])


def record(step, **more):
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    now = {"step": step, "time": time.monotonic(), "sent": sent_bytes(), "memory": peak_bytes}
    print("record", json.dumps(now | more))
