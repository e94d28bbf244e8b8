"""What keeping a job's files costs: CPU, traffic and step time. Arguments choose the parts."""

import re
import statistics
import sys
import time

from bench.figures import cpu_seconds_of, describe_machine, laptop, spread
from bench.recovery import market
from support import wait_for
from support.spot import Run, offer_machines, order

PATIENCE = 600
WATCHED_SECONDS = 60
LINK_MBITS = 50
ROUNDS = 3
STEPS = 60
# A step's files follow its line, as dtrain may leave behind bulk that came before the first step.
PRELUDE = """
import itertools, os, socket, threading, time
from pathlib import Path

def report(step):
    print(f"step {step} loss {1 / step:.4f}", flush=True)

def save(step, megabytes=0):
    with open("model.new", "wb") as file:
        file.write(b"%d" % step)
        file.writelines(os.urandom(1 << 20) for _ in range(megabytes))
    os.replace("model.new", "model.pt")
"""
MANY_FILES = """
report(1)
for folder in map(Path, map("samples/{}".format, range(100))):
    folder.mkdir(parents=True)
    for number in range(1000):
        (folder / f"{number}.txt").write_text(f"sample {number} in {folder}")
for step in itertools.count(2):
    report(step)
    if step == 3:
        save(step)
    if os.environ["APPENDS"] == "True":
        with open("metrics.csv", "a") as log:
            print(step, 1 / step, file=log)
    time.sleep(0.2)
"""
LARGE_FILE = """
report(1)
with open("history.txt", "w") as file:
    file.writelines(os.urandom(1 << 19).hex()[:-1] + "\\n" for _ in range(1024))
for step in itertools.count(2):
    report(step)
    if is_ordered := Path(os.environ["ORDER"]).exists():
        Path(os.environ["ORDER"]).unlink()
        with open("history.txt", "a") as file:
            print("one more line", file=file)
        print(f"added a line before save {step}", flush=True)
    # A tiny save after each change, so that `status` tells when the change is safe.
    if step == 3 or is_ordered:
        save(step)
    time.sleep(0.2)
"""
EXCHANGE = """
rank = int(os.environ["RANK"])
address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    link = socket.create_server(("", address[1])).accept()[0]
else:
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.1)
gradients, incoming = os.urandom(int(os.environ["BYTES"])), link.makefile("rb")
while not os.path.exists("go"):
    time.sleep(0.05)
for step in itertools.count(1):
    began = time.monotonic()
    time.sleep(0.25)
    computed = time.monotonic()
    sender = threading.Thread(target=link.sendall, args=[gradients])
    sender.start()
    assert len(incoming.read(len(gradients))) == len(gradients)
    sender.join()
    ended = time.monotonic()
    if rank == 0:
        report(step)
        print(f"took {ended - began:.4f} with {ended - computed:.4f} on the link", flush=True)
        # Written aside, so that the step's time has only what the copies add.
        if os.environ["SAVES"] == "True" and step % 20 == 2:
            threading.Thread(target=save, args=[step, 100]).start()
"""


def launch(dtrain, script, *flags, **env):
    dtrain.write("train.py", PRELUDE + script)
    variables = [word for name, value in env.items() for word in ("--env", f"{name}={value}")]
    return dtrain.start("launch", *flags, *variables, "--script", "train.py")


def wait_until_safe(dtrain, process, step, seconds_between=1):
    def is_safe():
        assert process.poll() is None, process.said()
        time.sleep(seconds_between)  # Asking costs the node CPU and traffic too.
        return (dtrain.json("status")["job"]["safe_step"] or 0) >= step

    wait_for(is_safe, f"step {step} to be safe", PATIENCE)


def show(work, figure, target, is_met):
    print(f"| {work} | {figure} | {target}{'' if is_met else ', missed'} |", flush=True)


def share_of_a_core(appends):
    with laptop() as dtrain:
        process = launch(dtrain, MANY_FILES, "--provider", "local", APPENDS=appends)
        process.wait_to_say("step 4 ", patience=PATIENCE)
        wait_until_safe(dtrain, process, 3)
        agent = dtrain.json("status")["nodes"][0]["agent"]["pid"]
        used, began = cpu_seconds_of(agent), time.monotonic()
        time.sleep(WATCHED_SECONDS)
        assert process.poll() is None, process.said()
        return (cpu_seconds_of(agent) - used) / (time.monotonic() - began)


def watch():
    for work, appends in (("nothing more is written", False), ("a log grows", True)):
        share = share_of_a_core(appends)
        show(f"Watching 100,000 files: {work}", f"{share:.2%} of a core", "under 1%", share < 0.01)


def sent_by(machine):
    counters = re.search(r"eth0:(.*)", machine.host.network.run("cat /proc/net/dev"))[1]
    return int(counters.split()[8])


def wait_until_quiet(machine):
    """Until a few seconds pass with no more traffic than logs and heartbeats make."""

    def is_quiet():
        before = sent_by(machine)
        time.sleep(5)
        return sent_by(machine) - before < 100_000

    wait_for(is_quiet, "the copies to end", PATIENCE)


def append():
    with market() as (dtrain, vast):
        offer_machines(vast, 1)
        # Not in the workspace, where the order would be a change of its own.
        process = launch(dtrain, LARGE_FILE, "--spot", ORDER="/run/order")
        process.wait_to_say("step 4 ", patience=PATIENCE)
        machine = Run(dtrain, vast).machine(0)
        wait_until_safe(dtrain, process, 3)
        wait_until_quiet(machine)
        assert sent_by(machine) > 2**28, "the file never left the node"
        sent = []
        for turn in range(1, ROUNDS + 1):
            before = sent_by(machine)
            machine.host.write("/run/order", "")
            step = process.wait_to_say(r"added a line before save (\d+)\n", turn)[-1]
            wait_until_safe(dtrain, process, int(step), seconds_between=3)
            wait_until_quiet(machine)
            sent.append(sent_by(machine) - before)
    work = "Sent after a line is added to 1 GiB, logs and `status` included"
    show(work, spread(sent, "MiB"), "under 1 MiB", max(sent) < 2**20)


def time_steps(saves):
    """The mean step's seconds, their share on the link, and the bytes that were not the job's."""
    exchanged = LINK_MBITS * 10**6 // 8 // 4  # a quarter of a second's worth
    with market() as (dtrain, vast):
        offer_machines(vast, 2)
        process = launch(dtrain, EXCHANGE, "-n", 2, "--spot", BYTES=exchanged, SAVES=saves)
        process.wait_to_say("attempt 1: starting", patience=PATIENCE)
        machines = vast.live()
        shape = f"root tbf rate {LINK_MBITS}mbit burst 64k latency 50ms"
        for machine in machines:
            # The router's two sides are the machine's uplink and downlink.
            for side in ("eth0", "bridge0"):
                machine.router.run(f"tc qdisc add dev {side} {shape}")
            order(machine, "go")

        def steps_until(count):
            found = process.wait_to_say(r"took ([\d.]+) with ([\d.]+) on", count, PATIENCE)
            return found, sum(map(sent_by, machines))

        early, sent_early = steps_until(20)  # By now the first save is on its way.
        late, sent_late = steps_until(len(early) + STEPS)
    whole, on_link = ([float(row[i]) for row in late[len(early) :]] for i in (0, 1))
    beside = sent_late - sent_early - 2 * exchanged * len(whole)
    return statistics.mean(whole), sum(on_link) / sum(whole), beside * 8e-6 / sum(whole)


def share_link():
    rounds = [[time_steps(saves) for saves in (False, True)] for _ in range(ROUNDS)]
    (calm, on_link, overhead), (busy, _, beside) = (
        zip(*runs, strict=True) for runs in zip(*rounds, strict=True)
    )
    slower = statistics.median(busy) / statistics.median(calm) - 1
    copies = statistics.median(beside) - statistics.median(overhead)
    work = f"A step at {LINK_MBITS} Mbit/s"
    show(f"{work}, {statistics.median(on_link):.0%} on the link", spread(calm, "ms"), "", True)
    figure = f"{spread(busy, 'ms')}, {slower:.1%} slower"
    show("The same while saves of 100 MiB are copied", figure, "under 10%", slower < 0.1)
    # Copies that stood still would slow nothing.
    show("The copies' rate meanwhile", f"{copies:.1f} Mbit/s", "over 1", copies > 1)


PARTS = {"watch": watch, "append": append, "link": share_link}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no part is named {unknown.pop()}: choose from {', '.join(PARTS)}")
    print(f"{describe_machine()}. Medians, with ranges.\n")
    print("| Work | dtrain | Target |\n| --- | --- | --- |")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
