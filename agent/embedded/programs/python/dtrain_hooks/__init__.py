"""What dtrain adds to a worker's Python.

This file runs at the start of every Python under a worker, so it imports next to nothing. Each hook
is loaded only once the module that it changes has been.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every worker
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Its value is --sync-every, or 0.
LOW_TRAFFIC_VARIABLE = "DTRAIN_LOW_TRAFFIC"
IS_LOW_TRAFFIC = LOW_TRAFFIC_VARIABLE in os.environ
# This worker's ranks and addresses as the agent gave them, if it may start a launcher.
PLACE = dict(line.split("=", 1) for line in os.environ.get("DTRAIN_PLACE", "").splitlines())
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")
LIGHTNING_NAMES = ("lightning.pytorch", "pytorch_lightning")


class ImportWatcher:
    """Finds no module by itself. It calls a hook as soon as another finder's module has run."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[str]] = {}
        self.mark: object = None

    def after_import(self, module: str, hook: str) -> None:
        """`hook` is "MODULE:FUNCTION" in this package, and the function is given the module."""
        self.hooks.setdefault(module, []).append(hook)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        hooks = self.hooks.pop(name, None)  # while they are gone, the search below passes us by
        if not hooks:
            return None
        try:
            from importlib.util import find_spec

            spec = find_spec(name)
        finally:
            self.hooks[name] = hooks
        if spec and spec.loader and spec is not getattr(sys.modules.get(name), "__spec__", None):
            for hook in hooks:
                add_hook(spec.loader, name, hook)
            return spec
        return None


def add_hook(loader: "Any", name: str, hook: str) -> None:
    execute = loader.exec_module

    def exec_module(module: "ModuleType") -> None:
        execute(module)
        if module.__name__ == name:  # an archive has one loader for all its modules
            from importlib import import_module

            path, function = hook.split(":")
            getattr(import_module(f"{__name__}.{path}"), function)(module)

    loader.exec_module = exec_module


def watch_for_low_traffic(watcher: ImportWatcher) -> None:
    import mmap

    # The agent looks for this file in /proc/PID/maps. Like the hooks, a mapping is kept by a fork
    # and lost at an exec.
    with open(__file__, "rb") as own:
        watcher.mark = mmap.mmap(own.fileno(), 0, access=mmap.ACCESS_READ)
    watcher.after_import("torch", "low_traffic.patches:patch_torch")
    watcher.after_import("safetensors.torch", "low_traffic.patches:patch_safetensors")
    watcher.after_import("transformers.trainer", "low_traffic.frameworks:patch_trainer")
    for name in LIGHTNING_NAMES:
        watcher.after_import(f"{name}.trainer.trainer", "low_traffic.frameworks:patch_lightning")
    for name in ("torch.distributed.fsdp", "torch.distributed._composable.fsdp"):
        watcher.after_import(name, "low_traffic.refusals:refuse_fsdp")
    watcher.after_import("torch.distributed.optim", "low_traffic.refusals:refuse_zero")
    watcher.after_import("deepspeed", "low_traffic.refusals:refuse_deepspeed")


def watch_for_launchers(watcher: ImportWatcher) -> None:
    watcher.after_import("torch.distributed.launcher.api", "launchers:patch_torch")
    watcher.after_import("accelerate.utils.launch", "launchers:patch_accelerate")
    watcher.after_import("deepspeed.launcher.runner", "launchers:patch_deepspeed")
    watcher.after_import("torch.distributed.distributed_c10d", "launchers:patch_process_group")
    # What follows the training in a script runs once on each node, and has no ranks to meet.
    folder = os.environ.get("DTRAIN_LAUNCHES")
    if folder and os.path.exists(os.path.join(folder, "launch-1")):
        for name in RANK_VARIABLES:
            os.environ.pop(name, None)


def install() -> None:
    watcher = ImportWatcher()
    if PLACE and "DTRAIN_OWN_LAUNCHER" not in os.environ:
        watch_for_launchers(watcher)
    for name in LIGHTNING_NAMES:
        watcher.after_import(f"{name}.callbacks.progress.rich_progress", "progress_bar:patch")
    if "DTRAIN_GLOO_THREADS" in os.environ:
        watcher.after_import("torch.distributed.distributed_c10d", "gloo_threads:patch")
    if IS_LOW_TRAFFIC:
        watch_for_low_traffic(watcher)
    elif os.environ.get("GROUP_WORLD_SIZE", "1") != "1" and os.environ.get("LOCAL_RANK") == "0":
        watcher.after_import("torch", "step_timing:patch")
    sys.meta_path.insert(0, watcher)
