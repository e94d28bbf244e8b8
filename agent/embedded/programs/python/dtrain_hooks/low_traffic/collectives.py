"""Naming the collectives over all nodes that a script still makes at every step.

Each holds every node to the slowest, and costs a round trip. They are counted in the first steps
only, after which PyTorch's methods are its own again.
"""

from __future__ import annotations

import os
import re
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from dtrain_hooks import agent
from dtrain_hooks.low_traffic.refusals import refuse

WATCHED_STEPS = 6
METHODS = re.compile("_?(all_?(reduce|gather|to_?all)|broadcast|reduce|gather|scatter|barrier).*")
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
OWN_FOLDER = os.path.dirname(__file__) + os.sep


def call_site() -> str:
    """The function of torch.distributed, and its callers in the two nearest other files."""
    function = "a collective"
    callers: dict[str, str] = {}
    for frame in reversed(traceback.extract_stack()):
        if frame.filename.startswith(OWN_FOLDER):
            continue
        if not frame.filename.startswith(TORCH_FOLDER):
            file = os.path.basename(frame.filename)
            callers.setdefault(file, f"{file}:{frame.lineno} in {frame.name}")
        elif not callers and frame.filename.endswith("distributed_c10d.py"):
            function = frame.name
    return f"{function} at {', from '.join(list(callers.values())[:2])}"


class Watch:
    def __init__(self) -> None:
        self.steps = 0
        self.steps_of_model: int | None = None
        self.originals: dict[str, Callable[..., Any]] = {}
        self.in_this_step: set[str] = set()
        self.steps_with: Counter[str] = Counter()

    def counting(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(group: Any, *arguments: object, **named: object) -> Any:
            if group.size() == dist.get_world_size():
                self.in_this_step.add(call_site())
            return method(group, *arguments, **named)

        return counted

    def note_step(self, steps_of_model: int | None) -> None:
        """After each optimizer's step. With a DDP model, several may make one step of it."""
        has_replica = steps_of_model is not None
        if has_replica and steps_of_model == self.steps_of_model:
            return
        self.steps, self.steps_of_model = self.steps + 1, steps_of_model
        if self.steps == 1:
            for name in list(filter(METHODS.fullmatch, vars(dist.ProcessGroup))):
                self.originals[name] = vars(dist.ProcessGroup)[name]
                setattr(dist.ProcessGroup, name, self.counting(getattr(dist.ProcessGroup, name)))
        self.steps_with.update(self.in_this_step)
        self.in_this_step.clear()
        if self.steps == 1 + WATCHED_STEPS:
            for name, method in self.originals.items():
                setattr(dist.ProcessGroup, name, method)
            self.conclude(has_replica)

    def conclude(self, has_replica: bool) -> None:
        sites = [site for site, steps in self.steps_with.items() if 2 * steps >= WATCHED_STEPS]
        if sites and not has_replica:
            refuse(f"the script has no DistributedDataParallel, and calls {sites[0]} at every step")
        for site in sites if dist.get_rank() == 0 else []:
            agent.say(f"--low-traffic: each step still waits for every node, in {site}")
            if "data_loader.py" in site:
                agent.say("in Accelerate and the Trainer, dispatch_batches=False avoids that")
