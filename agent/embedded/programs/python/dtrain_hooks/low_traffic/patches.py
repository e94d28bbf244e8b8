"""The places where PyTorch is changed. Its classes are, and no instance, so all still pickle."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dtrain_hooks import agent
from dtrain_hooks.low_traffic import collectives, refusals
from dtrain_hooks.low_traffic.links import Link
from dtrain_hooks.low_traffic.meeting import Place, find_place
from dtrain_hooks.low_traffic.recipe import Cause
from dtrain_hooks.low_traffic.replica import Replica
from dtrain_hooks.low_traffic.weights import trainable

OLDEST_TORCH = "2.2"

replicas: list[Replica] = []
replica_of: weakref.WeakKeyDictionary[nn.Module, Replica] = weakref.WeakKeyDictionary()
watch = collectives.Watch()
has_loaded_any = False


def untraced(function: Callable[..., Any]) -> Any:
    """torch.compiler.disable would import the compiler now, which takes seconds."""
    return torch._compile._disable_dynamo(function)


def call_before(owner: Any, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*arguments: Any, **named: Any) -> Any:
        hook(*arguments, **named)
        return original(*arguments, **named)

    setattr(owner, name, hooked)


def settle_all(cause: Cause) -> None:
    for replica in replicas:
        replica.settle(cause)


def settle_for_file(*arguments: object, **named: object) -> None:
    settle_all("file")


def close_all() -> None:
    has_failed = hasattr(sys, "last_value")  # an exception has gone uncaught
    while replicas:
        replicas.pop(0).close(is_orderly=not has_failed)


def find_replica(module: nn.Module, place: Place, shares_buffers: bool) -> Replica:
    """A framework wraps the same model again each time that it is told to train."""
    ids = set(map(id, trainable(module)))
    for replica in list(replicas):
        if replica.ids == ids:
            return replica
        if replica.ids & ids or not replica.models:
            replicas.remove(replica)
            replica.close(is_orderly=True)
    atexit.unregister(close_all)
    atexit.register(close_all)
    replicas.append(Replica(module, place, shares_buffers))
    agent.tell(has_model=True)
    return replicas[-1]


def patch_construction(ddp_class: Any) -> None:
    construct, restore = ddp_class.__init__, ddp_class.__setstate__

    @functools.wraps(construct)
    def construct_locally(*arguments: Any, **named: Any) -> None:
        given = inspect.signature(construct).bind(*arguments, **named).arguments
        ddp, module = given.pop("self"), given["module"]
        if not dist.is_initialized() or not trainable(module):  # PyTorch says best what is wrong
            construct(*arguments, **named)
            return
        refusals.check_ddp_arguments(given)
        place = find_place(dist.group.WORLD)
        if len(place.nodes) == 1:
            refusals.refuse("the script's process group does not reach beyond this node")
        replica = find_replica(module, place, given.get("broadcast_buffers") is not False)
        given.pop("device_mesh", None)
        construct(ddp, **{**given, "process_group": place.group})
        replica_of[ddp] = replica

    def restore_locally(ddp: Any, state: dict[str, Any]) -> None:
        """A copy is for averaging or evaluating. PyTorch would give it the group of all ranks."""
        torch_ddp = sys.modules[ddp_class.__module__]
        with replaced(torch_ddp, "_get_default_group", lambda: find_place(dist.group.WORLD).group):
            restore(ddp, state)

    ddp_class.__init__, ddp_class.__setstate__ = construct_locally, restore_locally
    ddp_class._check_default_group = lambda ddp: None


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def before_forward(ddp: DistributedDataParallel, /, *inputs: object, **named: object) -> None:
    replica = replica_of.get(ddp)
    if not torch.is_grad_enabled():
        if replica in replicas:
            replica.settle("evaluation")
    elif replica in replicas:
        replica.before_forward(ddp.require_backward_grad_sync)
    elif ddp.training:
        refusals.refuse("the script trains a copy of its DDP model, or one that it has replaced")


def before_optimizer_step(optimizer: Optimizer, *arguments: object) -> None:
    for replica in replicas:
        if replica.is_trained_by(optimizer):
            replica.before_optimizer_step(optimizer, has_loaded_any)


def after_optimizer_step(optimizer: Optimizer, *arguments: object) -> None:
    for replica in replicas:
        if replica.is_trained_by(optimizer):
            replica.after_optimizer_step(optimizer)
    if dist.is_initialized():
        watch.note_step(max((replica.steps for replica in replicas), default=None))


def patch_scaler(scaler_class: Any) -> None:
    """On an overflow it skips the optimizer, and now it does so on one node alone."""
    step = scaler_class.step

    @functools.wraps(step)
    def counted_step(scaler: Any, optimizer: Optimizer, *arguments: Any, **named: Any) -> Any:
        result = step(scaler, optimizer, *arguments, **named)
        for replica in replicas:
            if replica.is_in_step and replica.is_trained_by(optimizer):
                replica.after_optimizer_step(optimizer)
        return result

    scaler_class.step = counted_step


def settle_model(module: nn.Module, cause: Cause) -> None:
    for replica in replicas:
        if module in replica.models:
            replica.settle(cause)


def before_train(module: nn.Module, mode: bool = True) -> None:
    if not mode:
        settle_model(module, "evaluation")


def before_state_dict(module: nn.Module, /, *arguments: object, **named: object) -> None:
    settle_model(module, "state")


def before_load(module: nn.Module, /, *arguments: object, **named: object) -> None:
    global has_loaded_any
    has_loaded_any = True
    for replica in replicas:
        replica.was_loaded |= not replica.ids.isdisjoint(map(id, module.parameters()))


def before_joining(*arguments: object, **named: object) -> None:
    """A script that allows for a long evaluation in its collectives gets as long in its rounds."""
    for given in (*arguments, *named.values()):
        if isinstance(given, datetime.timedelta):
            Link.patience_s = max(Link.patience_s, given.total_seconds())


def before_destroying(group: object = None) -> None:
    is_failing = sys.exc_info()[0] is not None
    if group in (None, dist.group.WORLD) and not is_failing:
        settle_all("end")


def patch_sync_batch_norm(norm_class: Any) -> None:
    forward = norm_class.forward

    @functools.wraps(forward)
    def forward_locally(norm: Any, input: torch.Tensor) -> Any:
        if not replicas or norm.process_group not in (None, dist.group.WORLD):
            return forward(norm, input)
        with replaced(norm, "process_group", find_place(dist.group.WORLD).group):
            return forward(norm, input)

    norm_class.forward = untraced(forward_locally)


def patch_safetensors(safetensors: Any) -> None:
    call_before(safetensors, "save_file", settle_for_file)


def patch_torch(_: object) -> None:
    agent.tell(is_live=True)
    if torch.__version__ < OLDEST_TORCH:
        refusals.refuse(
            f"it needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}"
        )
    ddp_class: Any = DistributedDataParallel
    patch_construction(ddp_class)
    call_before(ddp_class, "_pre_forward", untraced(before_forward))
    ddp_class.register_comm_hook = lambda ddp, state, hook: refusals.check_comm_hook(hook)
    ddp_class._register_builtin_comm_hook = lambda ddp, kind: None
    refusals.refuse_calls(
        ddp_class, "join_hook", "every node must take the same number of steps, so Join cannot work"
    )
    register_optimizer_step_pre_hook(untraced(before_optimizer_step))
    register_optimizer_step_post_hook(untraced(after_optimizer_step))
    patch_scaler(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler))
    patch_sync_batch_norm(nn.SyncBatchNorm)
    call_before(nn.Module, "train", before_train)
    call_before(nn.Module, "state_dict", before_state_dict)
    call_before(nn.Module, "load_state_dict", before_load)
    call_before(torch, "save", settle_for_file)
    call_before(dist, "init_process_group", before_joining)
    call_before(dist, "destroy_process_group", before_destroying)
