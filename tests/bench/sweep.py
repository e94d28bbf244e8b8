"""How long a GPU waits between two trials, and what a thousand trials do to memory."""

import re
import statistics
import time

from bench.figures import describe_machine, laptop, memory_of
from doubles import nvidia_smi
from support import processes_with

TRIALS = 1000
TRIAL_SECONDS = 0.2
CODE_FILES = 200
STRETCHES = 5
# The gap runs from one trial's last line to the next one's first.
TRIAL = f"""
began=$EPOCHREALTIME
echo "step 1 loss 0.$1"
head -c 10000 /dev/urandom >model.pt
sleep {TRIAL_SECONDS}
echo "$CUDA_VISIBLE_DEVICES $began $EPOCHREALTIME" >times
"""


def prepare(dtrain):
    tools = nvidia_smi.install(dtrain.folder / "tools", [{}] * 2).parent
    dtrain.env["PATH"] = f"{tools}:{dtrain.env['PATH']}"
    del dtrain.env["CUDA_VISIBLE_DEVICES"]
    dtrain.write("trial.sh", TRIAL)
    dtrain.write("trials.csv", "\n".join(["n", *map(str, range(TRIALS))]))
    for number in range(CODE_FILES):
        dtrain.write(f"package/module{number}.py", "pass\n" * 1000)


def watch_memory(dtrain, sweep):
    """The most that the supervisor and the agent held in each stretch of the sweep."""
    sweep.wait_to_say(r"\[1/")
    pids = [sweep.pid, max(processes_with(f"serve.*{dtrain.state(0)}"), key=memory_of)]
    most = [[0] * STRETCHES for _ in pids]
    while (done := int(re.findall(r"\[(\d+)/", sweep.err.read_text())[-1])) < TRIALS - 10:
        for row, pid in zip(most, pids, strict=True):
            stretch = done * STRETCHES // TRIALS
            row[stretch] = max(row[stretch], memory_of(pid))
        time.sleep(0.5)
    return most


def gaps_ms(results):
    lanes = {}
    for path in results.glob("trial-*/times"):
        gpu, began, ended = path.read_text().split()
        lanes.setdefault(gpu, []).append((float(began), float(ended)))
    assert sum(map(len, lanes.values())) == TRIALS
    return sorted(
        1000 * (after[0] - before[1])
        for lane in map(sorted, lanes.values())
        for before, after in zip(lane, lane[1:], strict=False)
    )


def main():
    print(describe_machine())
    with laptop() as dtrain:
        prepare(dtrain)
        flags = ["--provider", "local", "--check", "off", "-o", "out", "--trials", "trials.csv"]
        sweep = dtrain.start("sweep", *flags, "--", "bash", "trial.sh", "{n}")
        memory = watch_memory(dtrain, sweep)
        sweep.finish()
        gaps = gaps_ms(dtrain.project / "out")
    print(
        f"between trials on a GPU: median {statistics.median(gaps):.0f} ms, "
        f"99th percentile {gaps[len(gaps) * 99 // 100]:.0f} ms, longest {gaps[-1]:.0f} ms"
    )
    for name, row in zip(("supervisor", "agent"), memory, strict=True):
        sizes = ", ".join(f"{size / 2**20:.1f}" for size in row)
        print(f"{name}, in each {TRIALS // STRETCHES} trials: {sizes} MiB")


if __name__ == "__main__":
    main()
