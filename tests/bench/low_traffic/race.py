"""Which way of training gets to one node's final loss first. It draws the manual's plot.

Two cores cannot train 12M parameters four times over at a GPU's pace. So the model is smaller, and
the link is slowed until it has as many bits for each parameter and step as pace.py's does.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.low_traffic.jobs import SLOW_LINK, run
from support import REPOSITORY

PLOT = REPOSITORY / "docs/images/low-traffic.svg"
PARAMETERS, STEP_S = 354e3, 0.1
LINK = (round(SLOW_LINK[0] * (PARAMETERS / STEP_S) / (12e6 / 0.25)), SLOW_LINK[1])
NODE_DOLLARS_PER_HOUR, DOLLARS_PER_GB = 0.30, 0.01  # each way
ALONE, OURS = "One node", "--low-traffic"
# Nodes, flags and arguments. The slow ones stop once they are surely past the mark.
RUNS = {
    ALONE: (1, [], []),
    "DDP": (4, [], ["--stop-after", 600]),
    "DDP with PowerSGD": (4, [], ["--power-sgd", 4]),
    OURS: (4, ["--low-traffic"], []),
}
COLOURS = ["#7a7a75", "#d95f02", "#1b9e77", "#2a62c9"]


class Point(NamedTuple):
    step: int
    seconds: float
    dollars: float
    loss: float


def curve(count, flags, arguments):
    """Of rank 0's own weights, as a save in the middle of a round would have them at worst."""
    more = ["--seconds", STEP_S, "--curve", 25, *arguments]
    start, *records = run(count, LINK, flags, "learner.py", "transformer", 1, *more)
    losses = {each["step"]: each["loss"] for each in records if "loss" in each}
    points = []
    for each in records[: len(losses)]:
        seconds, gigabytes = each["time"] - start["time"], (each["sent"] - start["sent"]) / 1e9
        dollars = count * (seconds / 3600 * NODE_DOLLARS_PER_HOUR + 2 * gigabytes * DOLLARS_PER_GB)
        points.append(Point(each["step"], seconds, dollars, losses[each["step"]]))
    return points


def draw(curves, mark):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dtrain", "font.size": 10})
    figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.6), sharey=True, layout="constrained")
    axes = {"seconds": "Seconds", "dollars": "Dollars, for rent and traffic"}
    for panel, (field, label) in zip(panels, axes.items(), strict=True):
        panel.axhline(mark, color="#b5b5b0", linewidth=1, linestyle="--")
        for (name, points), colour in zip(curves.items(), COLOURS, strict=True):
            across = [getattr(point, field) for point in points]
            width = 2.5 if name == OURS else 1.5
            panel.plot(
                across, [point.loss for point in points], colour, linewidth=width, label=name
            )
        panel.set(xscale="log", xlabel=label, ylim=(None, 3))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Held-out loss")
    panels[0].text(0.01, mark, "one node's final loss", va="top", color="#55554f",
                   transform=panels[0].get_yaxis_transform())  # fmt: skip
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper center", ncol=4, frameon=False)
    figure.get_layout_engine().set(rect=(0, 0, 1, 0.91))
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def main():
    print(f"\nTo one node's final loss, at {LINK[0]} Mbit/s and {LINK[1]} ms.")
    print(f"A sleep pads each step to {STEP_S} s, in place of a GPU.")
    curves = {name: curve(*RUNS[name]) for name in (ALONE, OURS)}
    slow = [name for name in RUNS if name not in curves]
    with ThreadPoolExecutor() as together:  # they mostly wait
        curves |= zip(slow, together.map(lambda name: curve(*RUNS[name]), slow), strict=True)
    curves = {name: curves[name] for name in RUNS}
    mark = curves[ALONE][-1].loss
    print("| Training | Steps | Seconds | Dollars | Last loss |")
    for name, points in curves.items():
        there = next((point for point in points if point.loss <= mark), None)
        cells = "{} | {:.0f} | {:.4f}".format(*there) if there else "never | |"
        print(f"| {name} | {cells} | {points[-1].loss:.3f} at step {points[-1].step} |")
    draw(curves, mark)
