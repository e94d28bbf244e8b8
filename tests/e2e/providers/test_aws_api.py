"""The aws provider's calls, against moto with its signature checks on."""

import json
import re
import secrets
import shutil

import botocore.parsers
import pytest

from doubles.aws.front import PYTORCH_IMAGE
from doubles.aws.moto import ACCOUNT
from doubles.aws.wire import model
from real.s3 import S3
from support.rigs.aws import Rig


@pytest.fixture
def rig(dtrain):
    with Rig(dtrain) as rig:
        dtrain.env["DTRAIN_PROVIDER"] = "aws"
        yield rig


def prices(dtrain, *flags):
    return {offer["id"]: offer["price_per_hour"] for offer in dtrain.json("search", *flags)}


def zones(aws):
    return [instance.zone for instance in aws.alive()]


def lifecycle_rules(seaweed, bucket):
    """As boto3 reads them."""
    shape = model("s3").operation_model("GetBucketLifecycleConfiguration").output_shape
    reply = {"status_code": 200, "headers": {}, "body": seaweed.front.lifecycles[bucket]}
    return botocore.parsers.RestXMLParser().parse(reply, shape)["Rules"]


def test_search_prices_each_type_in_each_zone(dtrain, rig):
    spot = prices(dtrain, "--spot")
    assert list(spot.items())[:2] == [
        ("g4dn.xlarge@us-east-1a", 0.2174),  # with 100 GB at 273 MiB/s
        ("g4dn.xlarge@us-east-1b", 0.2274),
    ]
    assert not [name for name in spot if name.startswith(("g4ad", "g5g", "m5"))]
    assert prices(dtrain, "--vram", 24, "--gpus", 1, "--region", "us-west-2b", "--disk", 200) == {
        "g6.xlarge@us-west-2b": 0.8328,
        "g5.xlarge@us-west-2b": 1.0328,
    }
    assert prices(dtrain, "m5.large@us-east-1c") == {"m5.large@us-east-1c": 0.11}
    assert list(prices(dtrain, "--gpu", "a10g", "--bid", 0.41)) == ["g5.xlarge@us-east-1a"]
    for flags, code, complaint in [
        (["--gpu", "RTX_4090"], 1, "T4"),
        (["--region", "US"], 2, "not an AWS region"),
        (["--region", "us-east-1a,us-west-2a"], 2, "one region"),
        (["--image", "pytorch/pytorch"], 2, "not a machine image"),
        (["--image", "ami-00000000000000000"], 1, "one region only"),
        (["g5g.xlarge"], 1, "g5g.xlarge is arm64"),
        (["g99.xlarge"], 1, "no instance type g99.xlarge"),
        (["gpu_ram>=24"], 2, "g5.xlarge"),
        (["throughput=100"], 2, "from 125 to 2000 MiB/s"),
    ]:
        assert complaint in dtrain("search", *flags, code=code).stderr

    rig.aws.denied = {"pricing"}
    found = dtrain("search", "--spot", "--json")
    assert "leave out the disk" in found.stderr
    assert json.loads(found.stdout)[0]["price_per_hour"] == 0.2
    assert "on-demand prices" in dtrain("search", code=1).stderr


def test_rent_sends_what_the_dry_run_showed_and_only_once(dtrain, rig):
    aws = rig.aws
    order = ["rent", "--spot", "--max-price", 0.3, "--region", "us-west-2"]
    shown = dtrain(*order, "--dry-run").stdout
    assert all(call.action.startswith(("Describe", "Get")) for call in aws.calls)
    assert not (dtrain.home / "aws-regions").exists()

    rig.crowd()
    rig.throttle(1)
    rig.lose_next_create_reply()
    aws.denied = {"iam"}
    assert "cannot end its own billing" in dtrain(*order).stderr
    (instance,) = aws.instances
    assert [call.action for call in aws.calls].count("RunInstances") == 2
    fresh = {"ClientToken", "NetworkInterface.1.SecurityGroupId.1", "UserData"}
    for name, value in instance.fields.items():
        assert (
            f"{name}={value}\n" in shown
            or name in fresh
            or value == instance.tags["dtrain:request"]
        )
    assert instance.fields["ImageId"] == PYTORCH_IMAGE
    assert instance.fields["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.282600"

    # The cluster is found, and grows, outside the configured region.
    assert "keep to one zone" in dtrain("rent", "--region", "us-east-1", code=2).stderr
    aws.room = {"us-west-2a": 1, "us-west-2b": 9}
    assert "no offer is left in us-west-2a" in dtrain("rent", code=1).stderr
    aws.room = None
    dtrain("rent")
    assert zones(aws) == ["us-west-2a"] * 2

    other = dtrain.sibling("other")
    shutil.copytree(dtrain.folder / ".ssh", other.folder / ".ssh")
    other.env.update(aws.env, AWS_REGION="us-west-2")
    other.enter = aws.enter
    nodes = other.json("status", "--provider", "aws")["nodes"]
    assert [node["price_per_hour"] for node in nodes] == [0.2174, 0.5174]

    aws.refusals["DescribeInstances"] = [(403, "UnauthorizedOperation", "no")]
    assert "UnauthorizedOperation" in dtrain("status", code=1).stderr
    dtrain("destroy", "--all", "-y")
    assert not aws.alive()
    (others,) = aws.client("ec2").describe_instances()["Reservations"]
    assert [one["State"]["Name"] for one in others["Instances"]] == ["running"] * 2


def test_a_cluster_moves_whole_to_a_zone_with_room_and_a_quota_is_explained(dtrain, rig):
    aws = rig.aws
    aws.quota = 1
    refusal = dtrain("rent", "-n", 2, "--spot", code=1).stderr
    assert "quota in us-east-1" in refusal and "All G and VT Spot Instance Requests" in refusal
    assert not aws.alive()

    aws.quota, aws.room = None, {"us-east-1b": 1, "us-east-1c": 2}
    said = dtrain("rent", "-n", 2, "--spot").stderr
    assert "us-east-1b cannot hold all the nodes" in said
    assert zones(aws) == ["us-east-1c"] * 2 and len(aws.instances) == 4


def test_credentials_are_found_as_the_cli_finds_them_and_never_sent_on(dtrain, rig):
    rig.spoil_credentials()
    assert "AuthFailure" in dtrain("status", code=1).stderr  # moto's own verdict
    assert "aws configure" in dtrain("doctor", code=1).stdout
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        del dtrain.env[name]
    assert "no AWS credentials" in dtrain("search", code=1).stderr

    keys = {"Version": 1, "AccessKeyId": S3.access_key, "SecretAccessKey": S3.secret_key}
    printed = dtrain.write("keys.json", json.dumps(keys))
    config = f"[profile lab]\nregion = us-west-2\ncredential_process = cat {printed}\n"
    dtrain.env.update(AWS_CONFIG_FILE=str(dtrain.write("config", config)), AWS_PROFILE="lab")
    assert "user/tester, in us-west-2" in dtrain("doctor").stdout
    refusal = dtrain("launch", "--workdir", ".", "--", "true", code=1).stderr
    assert "keys.json holds your account's key" in refusal


def test_credentials_for_s3_alone_do_not_bring_the_provider_in(dtrain):
    dtrain.env.update(AWS_ACCESS_KEY_ID="id", AWS_SECRET_ACCESS_KEY="secret", AWS_REGION="auto")
    assert "aws" not in dtrain("status", "--all").stderr
    assert "aws" not in dtrain("destroy", "--all", "-y").stderr


def test_setup_and_teardown_are_safe_to_repeat(dtrain, seaweed):
    def states(*words):
        return {step["what"]: step["state"] for step in dtrain.json("aws", *words)}

    with Rig(dtrain, seaweed) as rig:
        aws, iam, ec2 = rig.aws, rig.aws.client("iam"), rig.aws.client("ec2")
        name, bucket = "dtrain-us-east-1", f"dtrain-{ACCOUNT}-us-east-1"
        assert "would" in states("setup", "--dry-run")["role"] and not iam.list_roles()["Roles"]
        aws.refusals["AddRoleToInstanceProfile"] = [(403, "AccessDenied", "no")]
        assert "instance profile" in dtrain("aws", "setup", code=1).stderr
        assert states("setup")["policy"] == "made"
        assert list(states("setup").values()).count("there already") == 7
        (rule,) = lifecycle_rules(seaweed, bucket)
        assert rule["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 7}

        profile = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
        (role,) = profile["Roles"]
        access = iam.get_role_policy(RoleName=name, PolicyName="bucket")["PolicyDocument"]
        assert [rule["Resource"] for rule in access["Statement"]] == [
            f"arn:aws:s3:::{bucket}",
            f"arn:aws:s3:::{bucket}/*",
        ]
        (policy,) = iam.list_attached_user_policies(UserName="tester")["AttachedPolicies"]
        passing = iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")
        rule = passing["PolicyVersion"]["Document"]["Statement"][0]
        assert (rule["Action"], rule["Resource"]) == (["iam:PassRole"], role["Arn"])
        (group,) = ec2.describe_security_groups(GroupNames=["dtrain"])["SecurityGroups"]
        among, ssh = sorted(group["IpPermissions"], key=lambda rule: rule["IpProtocol"])
        assert among["UserIdGroupPairs"][0]["GroupId"] == group["GroupId"] and not among["IpRanges"]
        assert (ssh["FromPort"], ssh["ToPort"]) == (22, 22)

        too_new = (400, "InvalidParameterValue", "Invalid IAM Instance Profile name")
        aws.refusals["RunInstances"] = [too_new]
        dtrain("rent", "--provider", "aws")
        assert aws.instances[0].fields["IamInstanceProfile.Name"] == name
        assert "still has 1 instance" in dtrain("aws", "teardown", code=1).stderr
        dtrain("destroy")

        seaweed.put(bucket, "weights", b"1")
        ec2.create_key_pair(KeyName="dtrain-by-hand")
        aws.refusals["DeleteSecurityGroup"] = [(400, "DependencyViolation", "in use")]
        removed = states("teardown")
        assert "kept" in removed["bucket"] and list(removed.values()).count("removed") == 5
        assert seaweed.keys(bucket) == ["weights"] and not iam.list_roles()["Roles"]
        assert [key["KeyName"] for key in ec2.describe_key_pairs()["KeyPairs"]] == [
            "dtrain-by-hand"
        ]

        for there in ("chosen", f"dtrain-{ACCOUNT}-eu-west-1"):
            seaweed.front.regions[there] = "eu-west-1"
        dtrain("aws", "setup", "--region", "eu-west-1", "--bucket", "chosen")
        assert states("teardown", "--region", "eu-west-1")["bucket"] == "removed"
        assert set(states("teardown", "--region", "eu-west-1").values()) == {
            "eu-west-1",
            "not there",
        }
        assert "chosen" not in [one["Name"] for one in seaweed.client.list_buckets()["Buckets"]]


def test_setup_keeps_the_rules_that_a_bucket_has(dtrain, seaweed):
    bucket = f"own-{secrets.token_hex(4)}"
    seaweed.client.create_bucket(Bucket=bucket)
    seaweed.front.lifecycles[bucket] = b"""<?xml version="1.0" encoding="UTF-8"?>
        <LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Rule>
        <ID>logs</ID><Filter><Prefix>a&amp;b/</Prefix></Filter><Status>Enabled</Status>
        <Expiration><Days>9</Days></Expiration></Rule></LifecycleConfiguration>"""
    (own,) = lifecycle_rules(seaweed, bucket)
    with Rig(dtrain, seaweed):
        assert "warning" not in dtrain("aws", "setup", "--bucket", bucket).stderr
    kept, added = lifecycle_rules(seaweed, bucket)
    assert kept == own and "AbortIncompleteMultipartUpload" in added and "Expiration" not in added


def fabric(instance):
    names = ("NetworkInterface.1.InterfaceType", "Placement.GroupName")
    return tuple(map(instance.fields.get, names))


def test_the_disk_is_as_fast_as_the_gpus_memory_needs(dtrain, rig):
    def disk(*order):
        shown = dtrain("rent", "--dry-run", *order).stdout
        return tuple(map(int, re.findall(r"Ebs\.(?:Throughput|Iops)=(\d+)", shown)))

    assert disk("m5.large") == (125, 3000)
    assert disk("g4dn.xlarge") == (273, 3000)
    assert disk("g4dn.xlarge", "throughput=1000") == (1000, 4000)
    assert disk("p4d.24xlarge") == (2000, 8000)
    assert prices(dtrain, "p4d.24xlarge@us-east-1a") == {"p4d.24xlarge@us-east-1a": 22.12875}


def test_types_with_efa_get_it_and_a_placement_group(dtrain, seaweed):
    with Rig(dtrain, seaweed) as rig:
        aws, ec2 = rig.aws, rig.aws.client("ec2")
        dtrain.env["DTRAIN_PROVIDER"] = "aws"
        placement = "dtrain-default-us-east-1a"
        shown = dtrain("rent", "-n", 2, "p6-b300.48xlarge", "--dry-run").stdout
        assert placement in shown and "=efa" not in shown and not aws.placements.tags
        assert "=efa" not in dtrain("rent", "p4d.24xlarge", "efa=off", "--dry-run").stdout

        aws.placements.room = 2
        assert "is outside it" in dtrain("rent", "-n", 3, "p4d.24xlarge").stderr
        assert list(map(fabric, aws.alive())) == [("efa", placement)] * 2 + [("efa", None)]
        (group,) = ec2.describe_security_groups(GroupNames=["dtrain"])["SecurityGroups"]
        for rules in (group["IpPermissions"], group["IpPermissionsEgress"]):
            everything = [rule for rule in rules if rule["IpProtocol"] == "-1"]
            others = [pair["GroupId"] for rule in everything for pair in rule["UserIdGroupPairs"]]
            assert others == [group["GroupId"]]
        assert "cannot join the EFA" in dtrain("rent", "g4dn.xlarge", code=1).stderr
        dtrain("destroy")

        aws.placements.tags["dtrain-by-hand"] = {}
        aws.refusals["DeletePlacementGroup"] = [(400, "InvalidPlacementGroup.InUse", "in use")]
        dtrain("aws", "teardown")
        assert list(aws.placements.tags) == ["dtrain-by-hand"]


def test_efa_is_left_out_where_it_would_not_work(dtrain, rig):
    aws = rig.aws
    for action in ("AuthorizeSecurityGroupEgress", "CreatePlacementGroup"):
        aws.refusals[action] = [(403, "UnauthorizedOperation", "no")]
    said = dtrain("rent", "-n", 2, "g4dn.12xlarge").stderr
    assert "get no EFA" in said and "get no placement group" in said
    assert list(map(fabric, aws.alive())) == [(None, None)] * 2
    dtrain("rent", "g4dn.12xlarge")  # which may have it now, but the others do not

    own = aws.client("ec2").create_security_group(GroupName="own", Description="no rules")
    said = dtrain("rent", "--cluster", "own", "g4dn.12xlarge", f"group={own['GroupId']}").stderr
    assert "to and from itself" in said
    assert [fabric(instance)[0] for instance in aws.alive()] == [None] * 4
