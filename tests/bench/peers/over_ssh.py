"""dtrain beside pdsh, rsync and cat, on the same hosts with a real sshd."""

import contextlib
import os
import random
import shutil

from bench.figures import compare, in_turns, laptop, seconds_of, state
from real.netns import Namespace, Switch
from real.ssh_host import SshHost, make_key
from support import DTRAIN

ROUNDS = 7
LOG_LINES = 3_000_000


@contextlib.contextmanager
def rented(count):
    """A laptop that has rented so many hosts, and the hosts."""
    with contextlib.ExitStack() as cleanup:
        dtrain = cleanup.enter_context(laptop())
        switch, network = (
            cleanup.enter_context(contextlib.closing(k())) for k in (Switch, Namespace)
        )
        switch.plug(network, "10.77.0.200/24")
        public_key, config = make_key(dtrain.folder / "key"), dtrain.folder / "ssh_config"
        config.write_text(
            f"IdentityFile {dtrain.folder}/key\nUserKnownHostsFile {dtrain.folder}/known_hosts\n"
            "StrictHostKeyChecking accept-new\nLogLevel ERROR\n"
        )
        hosts = []
        for number in range(1, count + 1):
            host = SshHost(dtrain.folder / f"box{number}", f"box{number}")
            hosts.append(cleanup.enter_context(contextlib.closing(host)))
            host.address = f"10.77.0.{number}"
            switch.plug(host.network, f"{host.address}/24")
            host.authorize(public_key)
            host.start()
        dtrain.enter = network.enter
        cleanup.callback(setattr, dtrain, "enter", [])
        dtrain.env.update(DTRAIN_SSH_CONFIG=str(config), PDSH_SSH_ARGS_APPEND=f"-F {config}")
        dtrain.env["RSYNC_RSH"] = f"ssh -F {config}"
        dtrain("rent", "--provider", "ssh", *(f"root@{host.address}" for host in hosts))
        yield dtrain, hosts


def time_of_run(dtrain):
    return seconds_of(dtrain, f"{DTRAIN} run true")


def run_true():
    def measure(count):
        with rented(count) as (dtrain, _):
            pdsh = f"pdsh -S -R ssh -w '10.77.0.[1-{count}]' true"
            return in_turns(ROUNDS, lambda: seconds_of(dtrain, pdsh), lambda: time_of_run(dtrain))

    for count in (4, 32):
        compare(f"`dtrain run true` on {count} nodes", "pdsh over ssh", *measure(count), "ms", 5)


def write_source_tree(folder, count):
    """Text files of 4 KiB on average, a hundred to a folder."""
    chance = random.Random(1)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(5000)]
    for number in range(count):
        path = folder / f"package{number // 100}/module{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(" ".join(chance.choices(words, k=chance.randint(10, 1160))))


def deploy_files():
    with rented(1) as (dtrain, [host]):
        write_source_tree(dtrain.project, 10_000)
        rsync = (f"rsync -a ./ {host.address}:/by-rsync/", host.path("/by-rsync"))
        deploy = (f"{DTRAIN} deploy --replace -- true", host.path("/workspace"))
        changed = "package7/module777.py"

        def copy(command, target):
            seconds = seconds_of(dtrain, command)
            assert (target / changed).read_text() == (dtrain.project / changed).read_text()
            assert len(list(target.glob("*/*.py"))) == 10_000
            return seconds

        def afresh(command, target):
            shutil.rmtree(target, ignore_errors=True)
            shutil.rmtree(dtrain.home / "cleared", ignore_errors=True)
            return copy(command, target)

        def with_one_changed(command, target):
            with (dtrain.project / changed).open("a") as file:
                file.write(os.urandom(8).hex())
            return copy(command, target)

        for work, measure in (("the first time", afresh), ("with one changed", with_one_changed)):
            times = in_turns(ROUNDS, lambda m=measure: m(*rsync), lambda m=measure: m(*deploy))
            compare(f"Deploy 10,000 files, {work}", "rsync over ssh", *times, "ms", 1)


def stream_logs():
    with rented(1) as (dtrain, [host]):
        chance, log = random.Random(1), host.path("/lines")
        with log.open("w") as file:
            for step in range(LOG_LINES):
                loss, rate = chance.uniform(0, 9), chance.uniform(1e3, 1e5)
                file.write(
                    f"epoch {step >> 16} | step {step} | loss {loss:.6f} | {rate:.1f} tokens/s\n"
                )
        received, size = dtrain.folder / "received", log.stat().st_size

        def measure(command, prefix):
            """From before the worker starts until its last line is in a file on the laptop."""
            received.unlink(missing_ok=True)
            seconds = seconds_of(dtrain, f"{command} >{received}")
            seconds_of(dtrain, f"sed 's/^{prefix}//' {received} | cmp - {log}")
            return size / seconds

        follow = f"{DTRAIN} deploy -- cat /lines; {DTRAIN} logs -f"
        theirs, ours = in_turns(
            ROUNDS,
            lambda: measure(f"$RSYNC_RSH {host.address} cat /lines", ""),
            lambda: measure(follow, r"\[rank 0\] "),
        )
    compare("Log lines to the laptop, none lost", "`ssh cat`", theirs, ours, "MB/s", 0.5)
    lines = [rate / size * LOG_LINES for rate in ours]
    state("The same, in lines", lines, "M lines/s", "a million", lambda rate: rate >= 1e6)
