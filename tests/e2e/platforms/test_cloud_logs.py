"""Output that reaches Cloud Logging or OCI Logging late and out of turn."""

import re

import pytest

from support.rigs import oci, vertex

pytestmark = pytest.mark.sanitized


@pytest.mark.parametrize("platform", [vertex, oci], ids=["vertex", "oci"])
def test_each_line_is_shown_once_and_in_its_nodes_order(dtrain, platform):
    def line(node, word, number):
        return f"#{number + 1} " * (platform is oci) + f"[n{node} a1 r{node}] {word} {number}"

    def numbers(said, word):
        return [int(number) for number in re.findall(rf"{word} (\d+)", said)]

    with platform.Rig(dtrain) as rig:
        rig.crowd()
        rig.cloud.starts_jobs = False
        dtrain("launch", *rig.flags, *rig.order, "-n", 2, "--detach", "--", "true")
        (job,) = rig.cloud.own_jobs()
        job.created -= 30 * 24 * 3600  # No one search of OCI's covers that.
        for number in range(20):
            job.log(line(0, "early", number), age=(20 - number) * 24 * 3600, delay=-3600)
        job.log('{"loss":0.25}', age=5, delay=-5)
        for number in range(20, 40):
            job.log(line(0, "early", number), age=5, delay=-5)
        rig.cloud.largest_result = 30
        following = dtrain.start("logs", "-f")
        following.wait_to_say("early 39")
        rig.cloud.largest_result = None
        for number in range(20):
            job.log(line(1, "late", number), node=1, age=100, delay=0.5 * (number % 2 == 0))
        following.wait_to_say("late 19")
        afresh = dtrain("logs")
        for said in following.said(), afresh.stdout + afresh.stderr:
            assert numbers(said, "early") == list(range(40))
            assert numbers(said, "late") == list(range(20))
            assert said.count('{"loss":0.25}') == 1
