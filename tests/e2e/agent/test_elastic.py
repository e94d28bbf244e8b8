"""dtrain-agent run --nnodes MIN:MAX, whose nodes come and go."""

import re
import shutil
import signal

import pytest

from support import COUNTER, EXAMPLE, REPOSITORY, TINY_MODEL, pytorch_python, wait_for
from support.middlebox import free_ports


class Elastic:
    def __init__(self, dtrain, nodes):
        self.dtrain, self.nodes = dtrain, nodes
        self.endpoint = f"127.0.0.1:{free_ports(1)[0]}"
        self.command = ["counter.py"]
        self.env = {}
        shutil.copy(COUNTER, dtrain.project)

    def start(self, size, *flags):
        meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", self.endpoint]
        timing = ["--rdzv-conf", "last_call_timeout=1", "--node-timeout", 3]
        return self.nodes.start_alone(
            "--nnodes", size, *meeting, *timing, *flags, *self.command, **self.env
        )

    def start_lead(self, size, *flags):
        lead = self.start(size, *flags)
        lead.wait_to_say("waiting for")
        return lead

    def finish(self, *agents):
        """Each worker deletes the order that it obeys."""

        def have_ended():
            (self.dtrain.project / "finish").touch()
            return all(agent.poll() is not None for agent in agents)

        wait_for(have_ended, "the job's end")
        return [agent.finish() for agent in agents]


@pytest.fixture
def job(dtrain, nodes):
    return Elastic(dtrain, nodes)


def worlds(agent):
    return [int(size) for size in re.findall(r"rank \d+ of (\d+) starts", agent.said())]


@pytest.mark.parametrize("token", ["", "a-secret-of-the-job"])
def test_it_grows_shrinks_and_uses_up_no_restart(job, token):
    job.nodes.token = token
    keeping = ["--checkpoint-dir", "ckpt", "--settle", "300ms"]
    lead = job.start_lead("1:3", *keeping)
    lead.wait_to_say("committed checkpoint")
    second = job.start("1:3", *keeping)
    assert int(second.wait_to_say(r"rank 1 of 2 starts at (\d+)")[0]) > 0
    lead.wait_to_say("rank 0 of 2")
    third = job.start("1:3", *keeping)
    third.wait_to_say("rank 2 of 3")
    lead.wait_to_say("rank 0 of 3")

    second.kill()
    third.wait_to_say("rank 1 of 2")
    lead.wait_to_say("rank 0 of 2", times=2)
    third.send_signal(signal.SIGTERM)
    assert "the others go on" in third.finish(code=143)
    lead.wait_to_say("rank 0 of 1", times=2)
    job.finish(lead)
    assert worlds(lead) == [1, 2, 3, 2, 1]
    steps = [int(step) for step in re.findall(r"starts at (\d+)", lead.said())]
    assert steps == sorted(steps) and steps[-1] > 0


def test_a_node_beyond_the_most_waits_and_steps_in(job):
    lead = job.start_lead("1:2")
    member = job.start("1:2")
    member.wait_to_say("rank 1 of 2")
    lead.wait_to_say("rank 0 of 2")
    spares = [job.start("1:2") for _ in range(2)]
    for spare in spares:
        spare.wait_to_say("waits to be taken in")
    member.kill()
    lead.wait_to_say("rank 0 of 2", times=2)
    said = job.finish(lead, *spares)
    assert sorted("rank 1 of 2" in text for text in said[1:]) == [False, True]
    assert sum("has ended without this node" in text for text in said[1:]) == 1


def test_below_the_least_it_waits_for_another(job):
    lead = job.start_lead("2:3")
    member = job.start("2:3")
    member.wait_to_say("rank 1 of 2")
    lead.wait_to_say("rank 0 of 2")
    member.kill()
    lead.wait_to_say("starts again when it has enough nodes")
    late = job.start("2:3")
    late.wait_to_say("rank 1 of 2")
    job.finish(lead, late)
    assert worlds(lead) == [2, 2]


def test_members_follow_a_lead_that_is_started_again(job):
    lead = job.start_lead("2:3")
    member = job.start("2:3")
    member.wait_to_say("rank 1 of 2")
    lead.kill()
    lead.wait()
    lead = job.start("2:3")
    member.wait_to_say("rank 1 of 2", times=2)
    job.finish(lead, member)


def test_a_node_with_another_command_is_not_taken_in(job):
    lead = job.start_lead("1:2")
    lead.wait_to_say("rank 0 of 1")
    job.command = ["counter.py", "--pause", "0.06"]
    job.start("1:2").wait_to_say("turned away")
    job.finish(lead)
    assert worlds(lead) == [1]


@pytest.mark.torch
def test_ddp_trains_on_through_a_loss_and_a_return(job, dtrain):
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "tests/workers/paced.py", dtrain.project)
    job.env = {"PYTHON_EXEC": str(pytorch_python())}
    job.command = ["paced.py", *TINY_MODEL, "--steps", 400, "--save-every", 10, "--log-every", 5]
    keeping = ["--checkpoint-dir", "ckpt", "--settle", "300ms"]
    lead = job.start_lead("1:2", *keeping)
    member = job.start("1:2", *keeping)
    lead.wait_to_say(r"(?s)on 2 nodes.*committed checkpoint", patience=120)
    member.kill()
    lead.wait_to_say(r"(?s)without node 1.*on 1 node, from checkpoint.*committed", patience=120)
    member = job.start("1:2", *keeping)
    lead.wait_to_say(r"(?s)without node 1.*on 2 nodes, from checkpoint", patience=120)
    (dtrain.project / "hurry").touch()
    weights = [re.findall(r"final weights (\w+)", agent.finish()) for agent in (lead, member)]
    assert len(weights[0]) == 1 and weights[0] == weights[1]
