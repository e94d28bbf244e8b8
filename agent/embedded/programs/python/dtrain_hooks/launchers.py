"""Taking the place of torchrun, `accelerate launch` and `deepspeed`.

Each still reads its own flags and settings. Where it would start its processes, the job's ranks
start that command instead. agent/launchers/launches.h describes the files by which they hear of it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from . import PLACE, agent

FOLDER_VARIABLE = "DTRAIN_LAUNCHES"
LOOK_S = 0.02


def launches_folder() -> Path | None:
    """None where every rank runs the whole script, and so a launcher of its own."""
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) if folder and not Path(folder, "no-launcher").exists() else None


def write_whole(path: Path, words: list[str]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
    draft.rename(path)


def rank_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The launcher's, but the script's own idea of ranks, addresses and GPUs gives way."""
    ranks = {**env, **PLACE}
    if "CUDA_VISIBLE_DEVICES" not in PLACE:
        ranks.pop("CUDA_VISIBLE_DEVICES", None)
    libraries = f"{env.get('LD_PRELOAD', '')}:{PLACE.get('LD_PRELOAD', '')}".replace(" ", ":")
    if preload := ":".join(dict.fromkeys(filter(None, libraries.split(":")))):
        ranks["LD_PRELOAD"] = preload
    hooks, path = str(Path(__file__).parents[1]), env.get("PYTHONPATH", "")
    if hooks not in path.split(os.pathsep):
        ranks["PYTHONPATH"] = os.pathsep.join(filter(None, [hooks, path]))
    for name in (FOLDER_VARIABLE, "DTRAIN_PYTHON_HOOKS", "DTRAIN_PLACE"):
        ranks.pop(name, None)
    return ranks


def exit_as(code: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def launch(command: list[str], env: Mapping[str, str], asked: int | None = None) -> NoReturn:
    """Runs the command as this node's ranks. `asked` is how many the launcher would start."""
    env, workers = rank_environment(env), int(PLACE["LOCAL_WORLD_SIZE"])
    own = [word.replace("${local_rank}", PLACE["LOCAL_RANK"]) for word in command]
    if asked not in (None, workers) and PLACE["RANK"] == "0":
        agent.say(
            f"the launcher asks for {asked} on each node, and this one runs {workers}; "
            "--nproc-per-node chooses the number"
        )
    folder = launches_folder()
    if not folder:
        sys.stdout.flush()
        os.execvpe(own[0], own, env)
    number = 1 + len(list(folder.glob("launch-*[0-9]")))
    is_first_node = PLACE["GROUP_RANK"] == "0"
    if number > 1 and not is_first_node:  # or its ranks could meet the store of the launch before
        agent.await_value(f"launch-{number - 1}")
    variables = [f"{name}={value}" for name, value in env.items()]
    write_whole(folder / f"launch-{number}", [os.getcwd(), str(len(command)), *command, *variables])
    code = subprocess.call(own, env=env)
    write_whole(folder / "exit-code", [str(code if code >= 0 else 128 - code)])
    while code == 0 and len(list(folder.glob(f"done-{number}-*"))) < workers - 1:
        time.sleep(LOOK_S)
    if is_first_node:
        agent.put_value(f"launch-{number}")
    exit_as(code)


def makes_one_job_itself(nodes: int, workers: int, address: str) -> bool:
    """Whether the script was given one worker on each node in order to start more by itself."""
    spans_the_job = nodes == int(PLACE["GROUP_WORLD_SIZE"])
    host, _, port = address.rpartition(":")
    # Many a script has loopback written into it, and then only the port shows that it has asked.
    is_by_chance = host.startswith("127.") and port != PLACE["MASTER_PORT"]
    finds_the_others = nodes == 1 or (host == PLACE["MASTER_ADDR"] and not is_by_chance)
    may_add = "DTRAIN_MAY_ADD_WORKERS" in PLACE
    if not (may_add and workers > 1 and spans_the_job and finds_the_others):
        return False
    os.environ["DTRAIN_OWN_LAUNCHER"] = "1"
    return True


def patch_torch(api: ModuleType) -> None:
    """torchrun, torch.distributed.launch and, with several GPUs, Accelerate all end up here."""
    launch_agent = api.launch_agent

    def launch_as_ranks(config: Any, entrypoint: Any, args: list[Any], **rest: Any) -> Any:
        if makes_one_job_itself(config.max_nodes, config.nproc_per_node, config.rdzv_endpoint):
            return launch_agent(config, entrypoint, args, **rest)
        if getattr(entrypoint, "__name__", "") == "run_script_path":
            entrypoint = sys.executable
        if not isinstance(entrypoint, str):  # a program's own use of elastic_launch
            return launch_agent(config, entrypoint, args, **rest)
        launch([entrypoint, *map(str, args)], os.environ, config.nproc_per_node)

    api.launch_agent = launch_as_ranks  # type: ignore[attr-defined]


def patch_accelerate(utils: ModuleType) -> None:
    def wrap(name: str) -> None:
        prepare = getattr(utils, name)

        def prepare_for_one_machine(args: Any) -> Any:
            args.num_machines, args.machine_rank, args.mpirun_hostfile = 1, 0, None
            args.num_processes, args.gpu_ids = int(PLACE["LOCAL_WORLD_SIZE"]), "all"
            prepared = prepare(args)
            if name == "prepare_simple_launcher_cmd_env":
                launch(*prepared)
            return prepared

        def prepare_as_fits(args: Any) -> Any:
            machines = args.num_machines or 1
            address = f"{args.main_process_ip}:{args.main_process_port}"
            if makes_one_job_itself(machines, (args.num_processes or 1) // machines, address):
                return prepare(args)
            return prepare_for_one_machine(args)

        setattr(utils, name, prepare_as_fits)

    wrap("prepare_simple_launcher_cmd_env")
    wrap("prepare_multi_gpu_env")
    wrap("prepare_deepspeed_cmd_env")


def patch_deepspeed(runner: ModuleType) -> None:
    main = runner.main

    def launch_as_ranks(words: list[str] | None = None) -> None:
        args = runner.parse_args(words)
        if makes_one_job_itself(max(args.num_nodes, 1), args.num_gpus, ""):
            main(words)
            return
        python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]
        local_rank = [] if args.no_local_rank else ["--local_rank=${local_rank}"]
        command = [*python, args.user_script, *local_rank, *args.user_args]
        launch(command, os.environ, args.num_gpus if args.num_gpus > 0 else None)

    runner.main = launch_as_ranks  # type: ignore[attr-defined]


def patch_process_group(c10d: ModuleType) -> None:
    """A program that joins the group with no launcher is a rank, so the others must run it too."""
    folder = launches_folder()
    if not folder or (folder / "launch-1").exists():
        return
    meet = c10d.rendezvous

    def rendezvous(*args: Any, **named: Any) -> Any:
        if "DTRAIN_OWN_LAUNCHER" not in os.environ:
            (folder / "no-launcher").touch()
        return meet(*args, **named)

    c10d.rendezvous = rendezvous  # type: ignore[attr-defined]
