"""What --low-traffic cannot do ends the job at once, with the reason, and never as plain DDP."""

import pytest

from support.low_traffic import run, write_pushes

REFUSED = {
    "FSDP cannot be used": "from torch.distributed.fsdp import fully_shard; fully_shard(Rows())",
    "FSDP cannot be used, as": """
        from torch.distributed.fsdp import FullyShardedDataParallel
        FullyShardedDataParallel(Rows())
    """,
    "Join cannot work": """
        wrap(Rows())
        with ddp.join():
            train(5 + RANK)
    """,
    "ZeroRedundancyOptimizer cannot": """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        ZeroRedundancyOptimizer(Rows().parameters(), torch.optim.SGD, lr=1)
    """,
    "DeepSpeed cannot be used": """
        try:
            import deepspeed
            deepspeed.initialize()
        except Exception:
            print("fell back")
    """,
    "only some of the ranks": "wrap(Rows(), process_group=dist.new_subgroups(1)[0])",
    "own DDP hook <lambda>": "wrap(Rows()); ddp.register_comm_hook(None, lambda state, bucket: 0)",
    "models differ: this one has more [1]": """
        module = Rows()
        module.more = nn.Parameter(torch.ones(2 - RANK))
        wrap(module)
    """,
    "no DistributedDataParallel, and calls all_reduce at train.py": """
        model = Rows()
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for _ in range(100):
            model().backward()
            dist.all_reduce(model.rows.grad)
            optimizer.step()
    """,
    "no torch.optim.Optimizer that holds them": """
        wrap(Rows())
        for _ in range(100):
            ddp().backward()
            model.rows.data -= model.rows.grad
    """,
    "keeps its own copy of the weights": """
        class Master(torch.optim.SGD):
            def step(self):
                copy = self.state[model.rows].setdefault("copy", model.rows.detach().float())
                model.rows.data.copy_(copy.sub_(model.rows.grad))

        wrap(Rows().bfloat16())
        optimizer = Master(model.parameters(), lr=1)
        train(100)
    """,
}


@pytest.mark.torch
@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_work_is_refused_with_no_restart(dtrain, nodes, reason):
    dtrain.write("deepspeed.py", "def initialize(): pass")
    write_pushes(dtrain, REFUSED[reason])
    said = run(nodes, "--max-restarts", 3, "train.py", code=1)
    assert any(
        "cannot train with --low-traffic" in line and reason in line for line in said.split("\n")
    )
    assert "attempt 2" not in said and "fell back" not in said


@pytest.mark.torch
@pytest.mark.parametrize("command", ['PYTHONPATH=. "$PYTHON_EXEC"', '"$PYTHON_EXEC" -I'])
def test_a_worker_without_the_hook_is_stopped_before_it_has_trained(dtrain, nodes, command):
    write_pushes(dtrain, "wrap(Rows()); train(10**9)")
    dtrain.write("run.sh", f'"$PYTHON_EXEC" -c "print(1)"\n{command} train.py')
    said = run(nodes, "--no-python", "sh", "run.sh", code=1)
    assert "hook is not live" in said and "PYTHONPATH=$PYTHONPATH:src" in said


@pytest.mark.torch
def test_a_wrapper_the_users_sitecustomize_and_a_compression_hook_are_no_obstacle(dtrain, nodes):
    loop = """
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
        wrap(Rows())
        ddp.register_comm_hook(None, fp16_compress_hook)
        train(9)
    """
    write_pushes(dtrain, loop)
    dtrain.write("own/sitecustomize.py", "print('customized')")
    child = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'], check=True)"
    dtrain.write("run.sh", f'PYTHONPATH=$PYTHONPATH:own "$PYTHON_EXEC" -c "{child}"')
    said = run(nodes, "--no-python", "sh", "run.sh")
    assert said.count("customized") == 4 and "low traffic: up to round 9" in said
    assert "takes the place of the DDP hook fp16_compress_hook" in said


def test_a_job_that_never_used_the_hook_does_not_succeed(nodes):
    assert "never used PyTorch" in run(nodes, "--no-python", "true", code=1, env={"A": "a"})


def test_nodes_that_disagree_about_it_do_not_start(dtrain, nodes):
    lead = nodes.start(0, "--low-traffic", "--no-python", "touch", "ran")
    other = nodes.start(1, "--no-python", "touch", "ran")
    assert "node 1 has another --low-traffic or --sync-every" in lead.finish(1) + other.finish(1)
    assert not (dtrain.project / "ran").exists()


@pytest.mark.parametrize(
    "flags, reason",
    [
        (["--sync-every", 5], "--sync-every needs --low-traffic"),
        (["--low-traffic", "--sync-every", 0], "--sync-every"),
        (["--low-traffic", "--framework", "horovod"], "is for PyTorch's DDP, and not for horovod"),
        (["--low-traffic", "--independent"], "--independent jobs have no traffic"),
    ],
)
def test_flags_that_do_not_go_together(dtrain, flags, reason):
    dtrain.rent_local(1)
    assert reason in dtrain("deploy", *flags, "--", "true", code=2).stderr
