"""dtrain beside a real Slurm and a real Ray."""

import secrets
import shlex

from bench.figures import compare, in_turns, laptop, memory_of, seconds_of
from bench.peers import launchers, over_ssh
from real.ray_cluster import RayCluster
from real.slurm import Slurm
from support import DTRAIN, processes_with, wait_for

ROUNDS = 7


def time_of_srun(cluster, count):
    """Within an allocation that is already granted, as dtrain's nodes are already rented."""
    timed = f"began=$EPOCHREALTIME; srun -N {count} true && echo $began $EPOCHREALTIME"
    began, ended = cluster.run(f"salloc -Q -N {count} bash -c {shlex.quote(timed)}").split()
    return float(ended) - float(began)


def memory_of_slurmd(cluster):
    """Without the slurmstepd that it starts for the job."""
    cluster.run("sbatch -o /dev/null -N 3 --wrap 'srun sleep 987'")
    wait_for(lambda: len(processes_with("^/usr/bin/sleep 987")) == 3, "Slurm's job")
    return [memory_of(pid) for pid in processes_with("^slurmd -N gpu-[123]$")]


def slurm():
    def measure(count):
        with (
            over_ssh.rented(count) as (dtrain, _),
            Slurm(dtrain.folder / "slurm", count=count) as cluster,
        ):
            times = in_turns(
                ROUNDS, lambda: time_of_srun(cluster, count), lambda: over_ssh.time_of_run(dtrain)
            )
            compare(f"`dtrain run true` on {count} nodes", "`srun`", *times, "ms", 1)
            return memory_of_slurmd(cluster)

    theirs = measure(4)
    measure(32)
    ours = launchers.memory_in_a_job()
    compare("Resident memory while a job runs", "slurmd", theirs, ours, "MiB", 1)


def ray():
    with (
        over_ssh.rented(2) as (dtrain, _),
        laptop() as client,
        RayCluster(client.folder / "ray") as cluster,
    ):
        client.env, client.enter = cluster.env, cluster.network.enter
        for side in (dtrain, client):
            for number in range(20):
                side.write(f"module{number}.py", f"value = {number}\n" * 100)

        def measure(side, command):
            side.write("job.sh", f"echo the result is {secrets.token_hex(4)}\n")
            return seconds_of(side, f"{{ {command}; }} | grep 'the result is' >/dev/null")

        submit = "python -m ray.scripts.scripts job submit --address http://127.0.0.1:8265"
        deploy = f"{DTRAIN} deploy -- sh job.sh && {DTRAIN} logs -f"
        times = in_turns(
            ROUNDS,
            lambda: measure(client, f"{submit} --working-dir . -- sh job.sh"),
            lambda: measure(dtrain, deploy),
        )
        client.enter = []
    work = "Deploy a small folder, run it and learn the result"
    compare(work, "`ray job submit`", *times, "ms", 30)
