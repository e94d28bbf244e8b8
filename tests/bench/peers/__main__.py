"""dtrain beside each of its peers. Arguments choose among the comparisons."""

import sys

from bench.figures import describe_machine
from bench.peers import launchers, over_ssh, schedulers

COMPARISONS = {
    "meet": launchers.meet,
    "restart": launchers.restart,
    "train": launchers.train,
    "slurm": schedulers.slurm,
    "ray": schedulers.ray,
    "pdsh": over_ssh.run_true,
    "files": over_ssh.deploy_files,
    "logs": over_ssh.stream_logs,
}

if unknown := set(sys.argv[1:]) - set(COMPARISONS):
    sys.exit(f"no comparison is named {unknown.pop()}: choose from {', '.join(COMPARISONS)}")
print(f"{describe_machine()}. Medians, with ranges.\n")
print("| Work | Peer | The peer | dtrain | Times better | Target |\n" + "| --- " * 6 + "|")
for name in sys.argv[1:] or COMPARISONS:
    COMPARISONS[name]()
