"""How time and memory grow with the nodes, and with the logs, files and checkpoints."""

import os
import re
import shutil
import statistics
import subprocess

from bench.figures import describe_machine, laptop, memory_of, seconds_of, spread
from bench.peers.over_ssh import write_source_tree
from support import DTRAIN, wait_for

ROUNDS = 5
DESCRIPTORS = ["prlimit", "--nofile=1024:"]
# Node 1 arrives last, when the gate opens.
LATECOMER = (
    """[ $DTRAIN_NODE_INDEX != 1 ] || { read <$GATE; bash -c 'echo came $EPOCHREALTIME'; }"""
)


def peak_of(dtrain, *arguments):
    """The most memory that a command holds, as the kernel counts it."""
    report = dtrain.folder / "peak"
    command = [*dtrain.enter, "time", "-f", "%M", "-o", report, DTRAIN, *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(command, cwd=dtrain.project, env=dtrain.env, check=True, **quiet)
    return 1024 * int(report.read_text())


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def pass_barrier(dtrain, count):
    """Seconds from the last node's arrival until the last worker is running."""
    gate = dtrain.folder / f"gate-{os.urandom(4).hex()}"
    os.mkfifo(gate)
    flags = ["--replace", "--setup", f": {gate}; {LATECOMER}", "--env", f"GATE={gate}"]
    worker = ["bash", "-c", "echo began $EPOCHREALTIME; exec sleep 1000"]
    deploy = dtrain.start("deploy", *flags, "--", *worker)
    deploy.wait_to_say(r"at the barrier: node 1 is still setting up\n", patience=300)
    gate.write_text("\n")
    deploy.finish()
    log = wait_for(lambda: (said := dtrain("logs").stdout).count("began") == count and said)
    [came], began = (re.findall(rf"{word} ([\d.]+)", log) for word in ("came", "began"))
    return max(map(float, began)) - float(came)


def cold_status(dtrain):
    """With no cached route or credential."""
    shutil.rmtree(dtrain.home / "clusters/default/routes")
    return seconds_of(dtrain, f"{DTRAIN} status >/dev/null")


def measure_nodes(count):
    with laptop() as dtrain:
        dtrain.enter = DESCRIPTORS
        lead = dtrain.rent_local(count)[0]["agent"]["pid"]
        barrier = [pass_barrier(dtrain, count) for _ in range(ROUNDS)]
        cold = [cold_status(dtrain) for _ in range(ROUNDS)]
        warm = [seconds_of(dtrain, f"{DTRAIN} status >/dev/null") for _ in range(ROUNDS)]
        memory = peak_of(dtrain, "status"), memory_of(lead, "VmHWM")
        times = (spread(seconds, "ms") for seconds in (barrier, cold, warm))
        print_row(count, *times, *(f"{size / 2**20:.1f} MiB" for size in memory))


def flood_logs(dtrain, lines):
    dtrain.deploy_shell(f"seq -f 'step %.0f | loss 1.234567 | 54321.0 tokens/s' {lines}")
    return peak_of(dtrain, "logs", "-f")


def send_files(dtrain, count):
    write_source_tree(dtrain.project, count)
    return peak_of(dtrain, "deploy", "-y", "--", "true")


def keep_checkpoint(dtrain, megabytes):
    save = f'[ $RANK = 1 ] || head -c {megabytes}M /dev/urandom >ckpt/model; "$DTRAIN_AGENT" commit'
    dtrain.deploy_shell(save, "--checkpoint-dir", "ckpt", "--settle", "off")
    dtrain("wait")
    copies = dtrain.state(1) / "checkpoints/contents"
    wait_for(lambda: any(not path.suffix for path in copies.glob("*")), "the second copy")
    return peak_of(dtrain, "fetch")


def peaks_under(work, amount):
    """Of the command that `work` names, and of the larger of two agents."""
    with laptop() as dtrain:
        agents = [node["agent"]["pid"] for node in dtrain.rent_local(2)]
        own = work(dtrain, amount)
        return own, max(memory_of(pid, "VmHWM") for pid in agents)


def measure_volume(name, work, *amounts):
    for amount in amounts:
        peaks = [peaks_under(work, amount) for _ in range(3)]
        medians = map(statistics.median, zip(*peaks, strict=True))
        print_row(name.format(amount), *(f"{size / 2**20:.1f} MiB" for size in medians))


if __name__ == "__main__":
    print(f"{describe_machine()}. Medians, with ranges.")
    print_head("Nodes", "Barrier", "Cold `status`", "Warm", "Peak of `status`", "Of the lead")
    for nodes in (16, 64, 256):
        measure_nodes(nodes)
    print_head("Load", "Peak of `dtrain`", "Of an agent")
    measure_volume("`logs -f` of {:,} lines from each", flood_logs, 400_000, 4_000_000)
    measure_volume("`deploy` of {:,} files", send_files, 1000, 10_000, 100_000)
    measure_volume("A checkpoint of {:,} MiB, copied and fetched", keep_checkpoint, 100, 1000)
