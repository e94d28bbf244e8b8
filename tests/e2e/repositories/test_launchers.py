"""Scripts that start torchrun, Accelerate or DeepSpeed themselves."""

import re

import pytest

from support import REPOSITORY, final_weights, launchers_folder, pytorch_python, transformers_folder

pytestmark = pytest.mark.torch

SCRIPT = (REPOSITORY / "tests/workers/regression.py").read_text()
PACKAGES = f"{transformers_folder()}:{launchers_folder()}"
# Such scripts often set PYTHONPATH, and have their own idea of the GPUs and the master.
PREAMBLE = f"""set -e
export PYTHONPATH={PACKAGES} PATH=$PATH:{transformers_folder()}/bin:{launchers_folder()}/bin
export MASTER_ADDR=localhost MASTER_PORT=29511 CUDA_VISIBLE_DEVICES=0
echo preparing
"""
LAUNCHERS = [
    "torchrun --standalone --nproc_per_node=8 train.py",
    "python -m torch.distributed.run --nnodes 1 --nproc-per-node 2 -m train",
    "accelerate launch --num_processes 2 train.py",
    "accelerate launch --multi_gpu --num_processes 8 --gpu_ids 0,1 train.py",
    "deepspeed --num_gpus 2 train.py",
]


def ranks_in(log):
    return sorted(re.findall(r"\[rank (\d+)\] rank (\d+) of (\d+)", log))


def each_rank_once(count):
    return [(str(rank), str(rank), str(count)) for rank in range(count)]


@pytest.fixture
def local(dtrain):
    dtrain.env["PATH"] = f"{pytorch_python().parent}:{dtrain.env['PATH']}"
    dtrain.write("train.py", SCRIPT)
    return dtrain


def test_each_launcher_trains_to_the_scripts_weights_on_two_nodes_behind_nat(dtrain, vast):
    dtrain.write("train.py", SCRIPT)
    for gpus in (2, 1):
        vast.add_offer(num_gpus=gpus, dph_base=1 / gpus)
    dtrain("rent", *vast.offers, "--wait")
    dtrain("deploy", "--script", "train.py")
    expected = final_weights(dtrain.finished_logs(), ranks=3)
    assert dtrain.json("wait")["job"]["network"] == "mesh"
    for launcher in LAUNCHERS:
        dtrain.write("run.sh", f"{PREAMBLE}{launcher}\necho evaluating")
        dtrain("deploy", "--check", "off", "--max-restarts", 0, "--script", "run.sh")
        log = dtrain.finished_logs()
        assert ranks_in(log) == each_rank_once(3), launcher
        assert final_weights(log, ranks=3) == expected, launcher
        assert (log.count("preparing"), log.count("evaluating")) == (2, 2), launcher


def test_a_makefile_trains_twice_and_then_evaluates(local):
    local.write(
        "evaluate.py", "import os\nopen('second.pt')\nprint('alone', 'RANK' not in os.environ)"
    )
    local.write("scripts/second.sh", "torchrun --nproc-per-node 2 train.py --out second.pt")
    local.write(
        "Makefile",
        "all:\n\t@PYTHONPATH=. python -m torch.distributed.launch train.py\n"
        "\t@sh scripts/second.sh\n\t@python evaluate.py\n",
    )
    local.rent_local(2)
    local("deploy", "--nproc-per-node", 2, "--max-restarts", 0, "--", "make")
    log = local.finished_logs()
    assert ranks_in(log) == sorted(2 * each_rank_once(4))
    assert log.count("alone True") == 1


def test_a_launcher_that_is_only_mentioned_leaves_every_rank_to_run(local):
    local.write("run.sh", 'if [ -n "$DDP" ]; then torchrun train.py; else python train.py; fi')
    done = local("launch", "--provider", "local", "--nproc-per-node", 2, "--script", "run.sh")
    assert ranks_in(done.stdout) == each_rank_once(2)


def test_a_failure_that_the_script_ignores_still_fails_the_job(local):
    local.write("train.py", "import os, sys\nsys.exit(7 * (os.environ['RANK'] == '0'))")
    local.write("run.sh", "torchrun train.py\necho done")
    flags = ["--nproc-per-node", 2, "--max-restarts", 0, "--script", "run.sh"]
    local("launch", "--provider", "local", *flags, code=7)


def test_a_script_that_makes_one_job_by_itself_is_left_alone(local):
    command = ["torchrun", "--standalone", "--nproc-per-node", 2, "train.py"]
    done = local("launch", "--provider", "local", "--nproc-per-node", 1, "--", *command)
    assert final_weights(done.stdout, ranks=2)


def test_a_line_that_was_written_for_one_of_two_machines_is_taken_over(local):
    place = ["--nnodes=2", "--node_rank=0", "--master_addr=127.0.0.1", "--master_port=1"]
    command = ["torchrun", *place, "--nproc_per_node=2", "train.py"]
    done = local("launch", "--provider", "local", "-n", 2, "--", *command)
    assert final_weights(done.stdout, ranks=2)


def test_a_launcher_beyond_reach_fails_at_once_and_says_what_to_type(local):
    local.write("go.py", "import os\nos.system('torchrun --standalone train.py')")
    done = local("launch", "--provider", "local", "-n", 2, "--script", "go.py", code=1)
    assert "`--script train.py -- ARGS`" in done.stderr and "restart" not in done.stderr
