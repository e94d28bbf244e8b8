"""A real Slurm, whose faults are wrappers that come before its commands on the user's PATH."""

import contextlib

import pytest

from real import slurm
from real.ssh_host import make_key

FAULTS = "/opt/site/faults"
TIMED_OUT = "Socket timed out on send/recv operation"
NOT_SUBMITTED = "sbatch: error: Batch job submission failed"
# What each command says when the controller is too busy for it.
BUSY = {
    "sbatch": "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying\n"
    f"{NOT_SUBMITTED}: Resource temporarily unavailable",
    "squeue": f"slurm_load_jobs error: {TIMED_OUT}",
}
# Each fault to come is an empty folder, which only one caller can remove.
WRAPPER = """\
#!/bin/sh
for fault in {faults}/busy-*; do
    rmdir "$fault" 2>/dev/null && echo '{busy}' >&2 && exit 1
done
if [ {name} = sbatch ] && rmdir {faults}/lost-reply 2>/dev/null; then
    /usr/bin/sbatch "$@" >/dev/null && echo '{lost}' >&2
    exit 1
fi
exec /usr/bin/{name} "$@"
"""
OVER = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


class Rig:
    """Keywords go to Slurm, which is `slurm`."""

    def __init__(self, dtrain, **options):
        if reason := slurm.unavailable():
            pytest.skip(reason)
        self._dtrain = dtrain
        self.slurm = slurm.Slurm(dtrain.folder / "slurm", **options)
        self.flags = ["--provider", "slurm", "--host", self.slurm.address]
        self.order = []

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self.slurm)
            self._faults = self.slurm.path(FAULTS)
            self._faults.mkdir()
            self._faults.chmod(0o777)
            for name, busy in BUSY.items():
                lost = f"{NOT_SUBMITTED}: {TIMED_OUT}"
                wrapper = WRAPPER.format(faults=FAULTS, name=name, busy=busy, lost=lost)
                self.slurm.install(name, wrapper)
            self.key = self._dtrain.folder / ".ssh/id_ed25519"
            self.key.parent.mkdir(exist_ok=True)
            self.slurm.authorize(make_key(self.key))
            # ssh looks for keys in the account's home, whatever HOME says.
            self.ssh_config = self.key.with_name("config")
            self.ssh_config.write_text(f'IdentityFile "{self.key}"\n')
            self._dtrain.env["DTRAIN_SSH_CONFIG"] = str(self.ssh_config)
            self._dtrain.enter = self.slurm.enter
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._dtrain.enter = []
        self._cleanup.close()

    def spoil_credentials(self):
        self.slurm.authorize("")
        # A connection that ssh has kept open would still be let in.
        self.slurm.host.run("pkill --uid user --exact 'sshd(-session)?'")

    def throttle(self, times):
        for number in range(times):
            (self._faults / f"busy-{number}").mkdir(exist_ok=True)

    def exhaust(self):
        self.slurm.run(
            f"scontrol update NodeName={','.join(self.slurm.nodes)} State=DRAIN Reason=repair"
        )

    def lose_next_create_reply(self):
        (self._faults / "lost-reply").mkdir()

    def crowd(self):
        submit = "sbatch --uid=user --hold --chdir=/ -o /dev/null -J other-$n --wrap true"
        self.slurm.run(f"for n in $(seq 30); do {submit} || exit; done")

    def made(self):
        return len(self._ours())

    def alive(self):
        return sum(job["state"] not in OVER for job in self._ours())

    def _ours(self):
        return [job for job in self.slurm.jobs() if job["name"].startswith("dtrain")]
