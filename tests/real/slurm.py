"""A real Slurm, of three nodes by default, behind a login node with a real sshd.

The nodes have their own host names and networks. They share the login node's files (/tmp too) and
its process table, so stopping that host ends everything. There is no accounting.

Slurm holds a requeued job until its old credentials have expired (`cred_expire`, 5 s at least). It
acts on time limits and on the end of a grace time only now and then, up to 30 s late. A job that
exits during its grace time has simply ended, and is not requeued.
"""

import contextlib
import os
import shlex
import shutil

from doubles import nvidia_smi
from real import netns
from real.ssh_host import SYSTEM_PATH, USERS, SshHost
from support import wait_for
from support.portal import Portal

LOGIN = "10.7.0.2"
LAPTOP = "10.7.0.100"
GPUS = 2
SITE_BIN = "/opt/site/bin"

CONFIG = """\
ClusterName=tests
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=/var/log/slurmctld.log
SlurmdLogFile=/var/log/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
ReturnToService=2
AuthInfo=cred_expire=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait={kill_wait}
NodeName=gpu-[1-{count}] CPUs=4 RealMemory=16000 Gres=gpu:{gpus}
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1 GraceTime={grace}
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
{settings}
"""


def unavailable():
    """Why the cluster cannot be started here, or None."""
    for tool in ("slurmctld", "slurmd", "sbatch", "munged"):
        if not shutil.which(tool, path=SYSTEM_PATH):
            return f"{tool} is not installed"
    return netns.unavailable()


class Slurm:
    """A context manager. Commands behind `enter` run on a laptop that reaches `address`.

    The hosts see the `shared` folders read-only, and have `python_bin` early on PATH. Jobs of the
    partition `urgent` preempt the others after `grace` seconds. `settings` are further lines of
    slurm.conf.
    """

    address = f"user@{LOGIN}"

    def __init__(
        self, folder, shared=(), python_bin=None, grace=5, kill_wait=10, settings="", count=3
    ):
        self._folder, self._shared, self._python_bin = folder, shared, python_bin
        self._config = CONFIG.format(
            gpus=GPUS, grace=grace, kill_wait=kill_wait, settings=settings, count=count
        )
        self._addresses = {f"gpu-{n}": f"10.7.0.{10 + n}" for n in range(1, count + 1)}

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self._cleanup = cleanup
            switch = self._own(netns.Switch())
            self.laptop = self._own(netns.Namespace())
            self.enter = self.laptop.enter
            self.nodes = {name: self._own(netns.Namespace()) for name in self._addresses}
            self.host = self._own(SshHost(self._folder, "login", shared=self._shared))
            switch.plug(self.laptop, f"{LAPTOP}/24")
            switch.plug(self.host.network, f"{LOGIN}/24")
            for name, address in self._addresses.items():
                switch.plug(self.nodes[name], f"{address}/24")
            self._furnish()
            self._boot()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def run(self, command, node=None):
        """The output of a shell command that must succeed, run as root."""
        done = self.host.run(command, self.nodes[node] if node else None)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def path(self, inside):
        return self.host.path(inside)

    def authorize(self, public_key):
        self.host.authorize(public_key, "user")

    def install(self, name, script):
        """Put a program before all others on the user's PATH."""
        self.host.write(f"{SITE_BIN}/{name}", script, 0o755)

    def set_gpus(self, gpus=({},) * GPUS):
        """Give every host an nvidia-smi with these readings."""
        nvidia_smi.install(self.path(SITE_BIN), gpus)

    def forward(self, port):
        """Show a loopback port of this machine at the same address on the laptop and every host."""
        for namespace in (self.laptop, self.host.network, *self.nodes.values()):
            self._own(Portal(port, namespace))

    def jobs(self):
        """Those that Slurm still remembers, which it does for five minutes after their end."""
        lines = self.run("squeue --noheader --states=all --sort=i --format='%i|%T|%r|%j'")
        fields = ("id", "state", "reason", "name")
        return [dict(zip(fields, line.split("|", 3), strict=True)) for line in lines.splitlines()]

    def preempt(self, command="true"):
        """Queue an urgent job that needs every node to itself."""
        flags = f"-p urgent -J urgent -N {len(self._addresses)} --exclusive -o /dev/null"
        self.run(f"sbatch {flags} --wrap {shlex.quote(command)}")

    def log(self, daemon="slurmctld"):
        """Or that of a node, such as slurmd-gpu-1."""
        return self.path(f"/var/log/{daemon}.log").read_text(errors="replace")

    def _own(self, thing):
        self._cleanup.callback(thing.close)
        return thing

    def _furnish(self):
        host = self.host
        for folder in (SITE_BIN, "/shared", "/run/munge", "/var/spool/slurmctld"):
            self.path(folder).mkdir(parents=True)
        os.chown(self.path("/shared"), USERS["user"][0], USERS["user"][0])
        (self.path("/var") / "run").symlink_to("/run")
        names = {"localhost": "127.0.0.1", "login": LOGIN, **self._addresses}
        host.write("/etc/hosts", "".join(f"{address} {name}\n" for name, address in names.items()))
        host.write("/etc/munge/munge.key", os.urandom(32).hex(), 0o600)
        host.write("/etc/slurm/slurm.conf", self._config)
        # Nothing uses cgroups, but slurmd gives up if it is left to look for them.
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        host.write("/etc/slurm/gres.conf", f"Name=gpu File=/opt/gpus/nvidia[0-{GPUS - 1}]\n")
        # Slurm sets CUDA_VISIBLE_DEVICES only for real devices. These are /dev/null and /dev/zero.
        self.path("/opt/gpus").mkdir()
        for index, device in enumerate(("null", "zero")):
            self.path(f"/opt/gpus/nvidia{index}").symlink_to(f"/dev/{device}")
        folders = filter(None, (SITE_BIN, self._python_bin, "/usr/bin:/bin"))
        with open(self.path("/etc/ssh/sshd_config"), "a") as config:
            config.write(f"SetEnv PATH={':'.join(map(str, folders))}\n")

    def _boot(self):
        self.host.start()
        self.run("munged --force --log-file=/var/log/munged.log --seed-file=/run/munge/seed")
        self.run("slurmctld")
        # A node that finds no controller waits a second before it tries again.
        wait_for(lambda: "Running as primary" in self.log(), "slurmctld")
        for name in self._addresses:
            self.path(f"/var/spool/slurmd-{name}").mkdir()
            self.run(f"unshare --uts sh -c 'hostname {name} && slurmd -N {name}'", name)
        idle = f"idle {len(self._addresses)}\n"
        wait_for(lambda: self.run("sinfo -h -p batch -o '%T %D'") == idle, "Slurm's nodes")
