"""One process's copy of a model: counting its steps, and finding the moments to change its weights.

A step begins with the first forward pass that has gradients, and ends with the optimizer's step.
Weights are written only between steps.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dtrain_hooks import agent
from dtrain_hooks.low_traffic import refusals
from dtrain_hooks.low_traffic.agreement import agree
from dtrain_hooks.low_traffic.exchange import Merge
from dtrain_hooks.low_traffic.followers import Follower, Leader
from dtrain_hooks.low_traffic.meeting import Place, connect
from dtrain_hooks.low_traffic.recipe import Cause
from dtrain_hooks.low_traffic.rounds import Rounds
from dtrain_hooks.low_traffic.weights import Weights, shared_tensors

LONG_AGO = 1 << 40
UNEXPLAINED_CHANGES = 4  # before any step; an optimizer such as SAM makes one on purpose


def whole_models(module: nn.Module, weights: set[int]) -> Iterator[nn.Module]:
    """The module and those inside it that have all the weights, as under torch.compile or LoRA."""
    if weights <= set(map(id, module.parameters())):
        yield module
        for child in module.children():
            yield from whole_models(child, weights)


class Replica:
    def __init__(self, module: nn.Module, place: Place, shares_buffers: bool) -> None:
        self.weights = Weights(module)
        self.ids = set(map(id, self.weights.tensors))
        self.models = weakref.WeakSet(whole_models(module, self.ids))
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.process, self.thread = os.getpid(), threading.get_ident()
        self.steps = self.unexplained_changes = 0
        self.is_in_step = self.is_busy = self.was_loaded = False
        self.settled_at: dict[Cause, tuple[int, int]] = {}  # the last two times

        changed = threading.Condition()
        peers, local_links = connect(place, changed)
        self.rounds: Rounds | None = None
        self.node: Leader | Follower
        if not place.is_leader:
            self.node = Follower(local_links[0], self.apply)
            return
        tensors = shared_tensors(module)
        for name in [] if shares_buffers else dict(module.named_buffers()):
            tensors.pop(name, None)
        agree(tensors, peers, source=0)
        self.rounds = Rounds(self.weights, place, peers, changed)
        self.node = Leader(self.rounds, local_links, self.apply)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """A signal's handler may save while this waits, and must then not start anything."""
        self.is_busy = True
        try:
            with torch.no_grad():
                yield
        finally:
            self.is_busy = False

    def apply(self, merge: Merge) -> None:
        weights = self.weights
        for chunk in weights.chunks():
            weights.write(chunk, merge.applied(weights.read(chunk), chunk))
        if merge.statistics is not None:
            weights.write_statistics(merge.statistics)
        if merge.was_rejected:  # or the next step would ruin the weights again
            for state in (each for one in self.optimizers for each in one.state.values()):
                for value in state.values():
                    if isinstance(value, Tensor) and value.is_floating_point():
                        value.nan_to_num_(0, 0, 0)
        weights.take_stamp()

    def is_trained_by(self, optimizer: Optimizer) -> bool:
        groups = optimizer.param_groups
        return any(id(weight) in self.ids for group in groups for weight in group["params"])

    def check_for_unexplained_change(self) -> None:
        if self.weights.match(self.weights.stamp):
            return
        self.weights.take_stamp()
        self.unexplained_changes += 1
        if self.unexplained_changes == UNEXPLAINED_CHANGES:
            refusals.refuse(
                "the weights change, but no torch.optim.Optimizer that holds them takes a step, "
                "so there is no telling when they may be averaged"
            )

    def before_forward(self, is_synchronised: bool) -> None:
        if not self.is_in_step:
            self.begin_step()
        elif not self.steps:
            self.check_for_unexplained_change()
        if self.rounds:
            self.rounds.passes += 1
            self.rounds.tally.all_reduces += is_synchronised

    def begin_step(self) -> None:
        self.thread = threading.get_ident()
        with self.busy():
            is_new = self.weights.stamp is None
            is_replaced = is_new or (self.was_loaded and not self.weights.match(self.weights.stamp))
            self.node.begin_step(self.steps, is_replaced)
        self.is_in_step, self.was_loaded = True, False

    def before_optimizer_step(self, optimizer: Optimizer, has_loaded_any: bool) -> None:
        if optimizer in self.optimizers:
            return
        self.optimizers.add(optimizer)
        if self.rounds and not self.steps:
            self.rounds.recipe.find_steps_before(optimizer, has_loaded_any)

    def after_optimizer_step(self, optimizer: Optimizer) -> None:
        """There may be several for one step, and one that was skipped for an overflow counts."""
        self.weights.take_stamp()
        if not self.is_in_step:
            return
        self.is_in_step = False
        self.steps += 1
        if self.steps.bit_length() != (self.steps - 1).bit_length():  # now and then
            refusals.check_no_master_copy(optimizer)
        if self.rounds:
            self.rounds.end_step()

    def settle(self, cause: Cause) -> None:
        """Takes in the other nodes' work, for an evaluation, a save or the end."""
        is_own_thread = (os.getpid(), threading.get_ident()) == (self.process, self.thread)
        before_last, last = self.settled_at.get(cause, (-2 * LONG_AGO, -LONG_AGO))
        if self.steps in (0, last) or not is_own_thread or self.is_busy:
            return
        if self.is_in_step:  # as when a handler of TERM saves
            if not (self.rounds and cause in ("state", "file") and agent.is_stopping()):
                return
            self.rounds.abandon_step()
        # One short gap is no habit: a run's last save often comes soon after a regular one.
        steps_since = max(self.steps - last, last - before_last)
        with self.busy():
            if self.weights.match(self.weights.stamp):
                self.settled_at[cause] = (last, self.steps)
                self.node.settle(self.steps, cause, steps_since)

    def close(self, is_orderly: bool) -> None:
        if os.getpid() != self.process:
            return
        if is_orderly:
            self.settle("end")
        self.node.close(is_orderly)
