"""Agents that run with no coordinator."""

import os
from pathlib import Path

from support import AGENT, PATIENCE, Background
from support.middlebox import Middlebox, free_ports

TOKEN = "correct-horse-battery-staple"


class Nodes:
    """Two agents on loopback, each behind a middlebox."""

    def __init__(self, laptop):
        self._laptop = laptop
        self.token = TOKEN
        self.boxes, self._agents = [], []
        self.ports = free_ports(2)

    def watch(self, flip_at=None):
        self.boxes = [Middlebox(port, flip_at) for port in self.ports]

    def start(self, rank, *arguments, **env):
        if not self.boxes:
            self.watch()
        count = len(self.ports)
        place = ["--nnodes", count, "--node-rank", rank, "--rdzv-endpoint", self.boxes[0].endpoint]
        ports = ["--listen", "127.0.0.1", "--port", self.ports[rank]]
        return self.start_alone(
            *place, *ports, "--advertise", self.boxes[rank].endpoint, *arguments, **env
        )

    def start_alone(self, *arguments, launcher=(AGENT, "run"), **env):
        log = self._laptop.folder / f"agent-{len(self._agents)}.log"
        env = {**self._laptop.env, "TMPDIR": self._laptop.folder, "DTRAIN_TOKEN": self.token, **env}
        with log.open("w") as output:
            agent = Background(
                [*map(str, [*launcher, *arguments])],
                cwd=self._laptop.project,
                env=env,
                stdout=output,
                stderr=output,
            )
        agent.log = agent.out = log
        agent.err = Path(os.devnull)
        self._agents.append(agent)
        return agent

    def run(self, *arguments, code=0, **env):
        agents = [self.start(rank, *arguments, **env) for rank in range(2)]
        codes = [agent.wait(PATIENCE) for agent in agents]
        logs = [agent.log.read_text() for agent in agents]
        assert codes == [code] * 2, logs
        return logs

    def close(self):
        for agent in self._agents:
            agent.kill()
            agent.wait()
        for box in self.boxes:
            box.close()
