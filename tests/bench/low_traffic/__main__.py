"""What --low-traffic gains and what it costs. Arguments name some of the parts."""

import sys

from bench import long_link
from bench.figures import describe_machine
from bench.low_traffic import loss, pace, race

PARTS = {"pace": pace.main, "loss": loss.main, "race": race.main, "link": long_link.main}

print(f"On {describe_machine()}")
for name in sys.argv[1:] or PARTS:
    part, _, only = name.partition(":")
    PARTS[part](*filter(None, [only]))
