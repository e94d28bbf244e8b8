"""Launches that EC2 is slow to know of, accepts and then ends, or counts after their end."""

import pytest

from doubles.aws.front import Doom
from support.rigs.aws import Rig

NO_CAPACITY = "Server.InsufficientInstanceCapacity"
NO_DISK = "Client.VolumeLimitExceeded"
A, B = "us-east-1a", "us-east-1b"
ORDER = ["--spot", "g4dn.xlarge"]


@pytest.fixture
def aws(dtrain):
    with Rig(dtrain) as rig:
        dtrain.env["DTRAIN_PROVIDER"] = "aws"
        yield rig.aws


def zones(instances):
    return [instance.zone for instance in instances]


def in_turn(*dooms):
    left = list(dooms)
    return lambda zone: left.pop(0) if left else None


def room_for_one_in_a(aws, **how):
    return lambda zone: Doom(NO_CAPACITY, **how) if zone == A and aws.alive() else None


def test_an_instance_that_ec2_does_not_know_yet_is_awaited_or_terminated_by_id(dtrain, aws):
    aws.unknown_for, aws.room = [3], {A: 1}
    said = dtrain("rent", "-n", 2, "--region", A, *ORDER, code=1).stderr
    assert len(aws.instances) == 1 and not aws.alive() and "BILLING" not in said

    aws.unknown_for = [2]
    assert "has 1 node" in dtrain("rent", *ORDER).stdout
    assert len(aws.instances) == 2 and len(aws.alive()) == 1

    aws.refusals["TerminateInstances"] = [(400, "InvalidInstanceID.NotFound", "not here")]
    dtrain("destroy")
    assert not aws.alive()


def test_rent_says_why_a_launch_ended_and_goes_where_there_is_room(dtrain, aws):
    aws.doom = lambda zone: Doom(NO_DISK, listings=1)
    said = dtrain("rent", *ORDER, code=1).stderr
    assert NO_DISK in said and "a smaller --disk" in said and aws.doomed_zones == [A]

    aws.doom = lambda zone: Doom("Server.InternalError") if zone == A else None
    dtrain("rent", "--cluster", "twice", *ORDER)
    assert aws.doomed_zones == [A] * 3 and zones(aws.alive()) == [B]
    dtrain("destroy", "--cluster", "twice")

    aws.doom = room_for_one_in_a(aws, listings=2)
    assert NO_CAPACITY in dtrain("rent", "-n", 2, *ORDER).stderr
    assert aws.doomed_zones == [A] * 4 and zones(aws.alive()) == [B, B]


def test_a_wait_does_not_end_with_fewer_nodes(dtrain, aws):
    aws.doom = in_turn(None, Doom("Server.InternalError", listings=2, state="running"))
    assert "has 2 nodes" in dtrain("rent", "-n", 2, "--wait", *ORDER).stdout
    assert zones(aws.alive()) == [A, A]

    aws.doom = in_turn(Doom(NO_CAPACITY, listings=3, state="running"))
    dtrain("rent", *ORDER)
    said = dtrain("deploy", "--", "true", code=1).stderr
    assert "node 2 has gone" in said and NO_CAPACITY in said


def test_a_quota_that_still_counts_ended_instances_is_waited_for(dtrain, aws):
    aws.quota, aws.quota_lag, aws.room = 2, 1, {A: 1, B: 2}
    dtrain("rent", "-n", 2, *ORDER)
    assert zones(aws.alive()) == [B, B] and not aws.quota_lag

    dtrain("destroy")
    aws.quota_lag = 1
    assert "have just ended" in dtrain("rent", *ORDER).stderr
    assert len(aws.alive()) == 1


def test_a_supervisor_leaves_a_zone_that_ends_its_launches(dtrain, aws):
    aws.doom = room_for_one_in_a(aws, listings=3, state="running")
    said = dtrain("launch", "-n", 2, "--check", "off", *ORDER, "--", "true").stderr
    assert NO_CAPACITY in said and aws.doomed_zones == [A]
    assert zones(aws.instances) == [A, B, B] and not aws.alive()


def test_a_supervisor_stops_at_a_refusal_and_terminates_what_is_not_listed(dtrain, aws):
    # The first is replaced by one that EC2 does not know of when the second ends the job.
    late = {"state": "running"}
    aws.doom = in_turn(Doom("Server.InternalError", 3, **late), Doom(NO_DISK, 10**6, **late))
    aws.unknown_for = [0, 0, 10**6]
    launch = dtrain.start("launch", "-n", 2, *ORDER, "--", "true")
    launch.wait_to_say("rented a machine for node 0")
    aws.hasten_dooms()
    launch.wait_to_say("asking until it is destroyed")
    assert len(aws.alive()) == 1
    aws.learn_of_all()
    assert launch.wait() == 1
    assert NO_DISK in launch.said() and "BILLING" not in launch.said()
    assert len(aws.instances) == 1 and not aws.alive()
