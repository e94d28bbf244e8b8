"""What cannot be trained this way. Each ends the job at once, as no restart would help."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from dtrain_hooks import agent

SHARDED = "as each node must hold the whole model and its own optimizer; use plain DDP"
COMPRESSION_HOOKS = ("default_hooks", "powerSGD_hook", "quantization_hooks")


def refuse(why: str) -> NoReturn:
    """Raises SystemExit, which no `except Exception` will take for a reason to fall back."""
    agent.tell(refusal=why)
    raise SystemExit(f"dtrain: --low-traffic cannot go on: {why}")


def refuse_calls(owner: Any, name: str, why: str) -> None:
    def refusing(*arguments: object, **named: object) -> NoReturn:
        refuse(why)

    if hasattr(owner, name):
        setattr(owner, name, functools.wraps(getattr(owner, name))(refusing))


def refuse_fsdp(fsdp: Any) -> None:
    why = f"FSDP cannot be used, {SHARDED}"
    refuse_calls(fsdp, "fully_shard", why)
    if hasattr(fsdp, "FullyShardedDataParallel"):
        refuse_calls(fsdp.FullyShardedDataParallel, "__init__", why)


def refuse_zero(optim: Any) -> None:
    why = f"ZeroRedundancyOptimizer cannot be used, {SHARDED}"
    refuse_calls(optim.ZeroRedundancyOptimizer, "__init__", why)


def refuse_deepspeed(deepspeed: Any) -> None:
    refuse_calls(deepspeed, "initialize", f"DeepSpeed cannot be used, {SHARDED}")


def check_ddp_arguments(given: dict[str, Any]) -> None:
    group, mesh = given.get("process_group"), given.get("device_mesh")
    world_size = torch.distributed.get_world_size()
    if any(part is not None and part.size() != world_size for part in (group, mesh)):
        refuse("the script gives DDP only some of the ranks, and dtrain must choose those itself")
    if any(hasattr(weight, "device_mesh") for weight in given["module"].parameters()):
        refuse(f"sharded weights cannot be used, {SHARDED}")


def check_comm_hook(hook: Callable[..., object]) -> None:
    """Returns only for a hook that the script can do without."""
    named = getattr(hook, "func", hook)
    name = getattr(named, "__qualname__", type(named).__name__)
    package, _, module = getattr(named, "__module__", "").rpartition(".")
    if not package.startswith("torch.") or module not in COMPRESSION_HOOKS:
        refuse(f"the script's own DDP hook {name} would be passed no other node's gradients")
    if torch.distributed.get_rank() == 0:
        agent.say(f"--low-traffic takes the place of the DDP hook {name}")


def check_no_master_copy(optimizer: torch.optim.Optimizer) -> None:
    """Such an optimizer would write its own copy over every merge."""

    def is_copy(value: object, weight: Tensor) -> bool:
        return (
            isinstance(value, Tensor)
            and value.shape == weight.shape
            and value.element_size() > weight.element_size()
            and bool(weight.any())
            and value.to(weight).equal(weight)
        )

    if not optimizer.state:
        return
    weight = max(optimizer.state, key=Tensor.numel)
    if any(is_copy(value, weight) for value in optimizer.state[weight].values()):
        refuse(
            f"{type(optimizer).__name__} keeps its own copy of the weights, which would undo each "
            "round; keep the weights in float32 and use torch.autocast"
        )
