"""How much of a lone node's pace is kept on a slow link, and how much less is sent than by DDP."""

from bench.low_traffic.jobs import SLOW_LINK, run

FIXED = ["--low-traffic", "--sync-every", 25]
LATE = ["--steps-before", 10_000]
# The flags, the worker's arguments, and the steps that are measured. Each such window has whole
# rounds, and begins just before one.
CASES = {
    "12M": [
        ("`--sync-every 25`", FIXED, [], (24, 124)),
        ("Default, a run's first 400 steps", ["--low-traffic"], [], (0, 399)),
        ("Default, later in a run", ["--low-traffic"], LATE, (24, 124)),
    ],
    "124M": [
        ("`--sync-every 25`", FIXED, ["--in-turns"], (49, 124)),
        ("Default, a run's first 400 steps", ["--low-traffic"], ["--in-turns"], (0, 399)),
        ("Default, later in a run", ["--low-traffic"], ["--in-turns", *LATE], (100, 350)),
    ],
}


def measure(count, flags, millions, arguments, window):
    """Seconds and bytes for each step, and the peak of memory."""
    records = run(count, SLOW_LINK, flags, "paced.py", millions, window[1] + 1, *arguments)
    first, last = (records[step] for step in window)
    steps = window[1] - window[0]
    return *((last[key] - first[key]) / steps for key in ("time", "sent")), last["memory"]


def main(only=None):
    print("\nAt 100 Mbit/s and 40 ms. A sleep pads each step to 0.25 s, in place of a GPU.")
    print("| Model | Training | Nodes | Step | Pace | Sent a step | Less than DDP | More memory |")
    for model, cases in CASES.items():
        if only in (None, model):
            measure_model(model, cases)


def measure_model(model, cases):
    millions = int(model.removesuffix("M"))
    lone_s, _, lone_memory = measure(1, [], millions, cases[0][2], (5, 55))
    for count in (2, 4):
        ddp = measure(count, [], millions, [], (1, 4) if millions < 100 else (0, 1))
        rows = [("DDP", *ddp[:2], None)]
        rows += [(name, *measure(count, flags, millions, *more)) for name, flags, *more in cases]
        for name, seconds, sent, memory in rows:
            cells = [model, name, count, f"{seconds:.3f} s", f"{lone_s / seconds:.1%}"]
            cells += [f"{sent / 1e6:.2f} MB", f"{ddp[1] / sent:.0f}x" if memory else ""]
            cells += [f"{(memory - lone_memory) / 1e6:.0f} MB" if memory else ""]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
