"""Agents that run with no coordinator, one on each node of a LongLinks."""

import os
import subprocess

from real.long_link import address
from support import AGENT, PATIENCE, wait_for
from support.standalone import TOKEN

PORT = 7070


class FarNodes:
    """A context manager. All work in `folder`."""

    def __init__(self, net, folder, agent=AGENT):
        self.net, self.folder = net, folder
        self.env = {"DTRAIN_TOKEN": TOKEN, "PATH": os.environ["PATH"], "HOME": str(folder)}
        self.env.update((name, value) for name, value in os.environ.items() if "SAN_" in name)
        self._agent, self._agents = agent, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for agent in self._agents:
            agent.terminate()
        for agent in self._agents:
            agent.wait()

    def start(self, *arguments):
        job = ["--nnodes", len(self.net.nodes), "--rdzv-endpoint", f"{address(0)}:{PORT}"]
        for rank, node in enumerate(self.net.nodes):
            place = ["--node-rank", rank, "--port", PORT, "--advertise", f"{address(rank)}:{PORT}"]
            command = [*node.enter, self._agent, "run", *job, *place, *arguments]
            with (self.folder / f"agent-{rank}.log").open("w") as log:
                self._agents.append(
                    subprocess.Popen(
                        [*map(str, command)], cwd=self.folder, env=self.env, stdout=log, stderr=log
                    )
                )

    def logs(self):
        return [path.read_text() for path in sorted(self.folder.glob("agent-*.log"))]

    def finish(self, patience=PATIENCE):
        """Every node's log, once all have succeeded."""
        wait_for(lambda: None not in [a.poll() for a in self._agents], "the agents", patience)
        assert not any(agent.returncode for agent in self._agents), self.logs()
        self._agents = []
        return self.logs()
