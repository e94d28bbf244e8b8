"""Buckets as their owners set them up: in other regions, with narrow keys, with versioning."""

import pytest

from support import files_in, wait_for

SAVES = """for step in 1 2 3 4; do echo $step >ckpt/step; "$DTRAIN_AGENT" commit
    until [ -e "$0/go-$step" ]; do sleep 0.05; done
done"""
OWN_RULES = (
    b'<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    b"<Rule><ID>mine</ID><Filter><Prefix>logs/</Prefix></Filter><Status>Enabled</Status>"
    b"<Expiration><Days>9</Days></Expiration></Rule></LifecycleConfiguration>"
)


def keeping(store):
    return ["--checkpoint-dir", "ckpt", "--settle", "off", "--checkpoint-store", store]


def launch(dtrain, *flags, code=0):
    script = 'mkdir -p ckpt; echo 1 >>ckpt/step; "$DTRAIN_AGENT" commit'
    arguments = ["launch", "--provider", "local", *flags, "--", "sh", "-c", script]
    return dtrain(*arguments, code=code).stderr


def has_rented(dtrain):
    return (dtrain.home / "clusters/default/local").exists()


def let_it_save(dtrain, count_indexes):
    """Each of the four saves reaches the bucket before the next is made."""
    for step in range(1, 5):
        wait_for(lambda step=step: count_indexes() > step, "the next index")
        (dtrain.folder / f"go-{step}").touch()


def index_counter(s3, bucket):
    write = bucket, "PutObject", "run/dtrain-checkpoints/index"
    return lambda: sum(request[:3] == write for request in s3.front.requests)


def test_nodes_reach_a_bucket_in_another_region(dtrain, s3):
    bucket = s3.new_bucket()
    s3.put(bucket, "set/a", b"1")
    s3.front.regions[bucket], s3.front.slowed[bucket] = "eu-west-1", 2
    data = ["--data", f"s3://{bucket}/set", "--setup", "grep 1 set/a"]
    launch(dtrain, *data, *keeping(f"s3://{bucket}/run"))
    s3.front.denied[bucket] = {"ListBucket"}
    dtrain("data", "pull", f"s3://{bucket}/set/a", "one")
    dtrain("data", "push", "one", f"s3://{bucket}/back")
    assert s3.get(bucket, "back/a") == b"1" and any("block" in key for key in s3.keys(bucket))


@pytest.mark.parametrize("command", [["launch", "--provider", "local"], ["deploy"]])
def test_data_that_can_be_listed_and_not_read_is_refused_at_once(dtrain, s3, command):
    bucket = s3.new_bucket()
    s3.put(bucket, "set/a", b"1")
    s3.front.denied[bucket] = {"GetObject"}
    said = dtrain(*command, "--data", f"s3://{bucket}/set", "--", "true", code=1).stderr
    assert "nodes could not read a: Access Denied (HTTP 403)" in said and "s3:GetObject" in said
    assert not has_rented(dtrain)


@pytest.mark.parametrize(
    ("action", "verb"), [("PutObject", "write to"), ("GetObject", "read from")]
)
def test_a_store_that_is_in_use_is_still_tried_before_renting(dtrain, s3, action, verb):
    bucket = s3.new_bucket()
    s3.put(bucket, "run/dtrain-checkpoints/index", b"\x08\x02")
    s3.front.denied[bucket] = {action}
    assert f"cannot {verb} s3://{bucket}/run" in launch(
        dtrain, *keeping(f"s3://{bucket}/run"), code=1
    )
    assert not has_rented(dtrain)


def test_a_key_that_may_only_get_and_put_begins_a_store(dtrain, nodes, s3):
    bucket = s3.new_bucket()
    s3.front.denied[bucket] = {"ListBucket", "ListBucketVersions", "DeleteObject"}
    launch(dtrain, *keeping(f"s3://{bucket}/run"))
    assert "holds a checkpoint" in launch(dtrain, "--resume", *keeping(f"s3://{bucket}/run"))
    script = 'echo 7 >ckpt/step; "$DTRAIN_AGENT" commit'
    nodes.start_alone(*keeping(f"s3://{bucket}/alone"), "--no-python", "sh", "-c", script).finish()
    del s3.front.denied[bucket]
    for name, steps in ("run", b"1\n1\n"), ("alone", b"7\n"):
        dtrain("data", "pull", f"s3://{bucket}/{name}", name)
        assert files_in(dtrain.project / name) == {"step": steps}


def test_an_index_that_may_not_be_read_is_never_replaced(dtrain, s3):
    bucket, key = s3.new_bucket(), "run/dtrain-checkpoints/index"
    s3.put(bucket, key, b"another's")
    s3.front.denied[bucket] = {f"GetObject {key}"}
    assert "s3:ListBucket" in launch(dtrain, *keeping(f"s3://{bucket}/run"), code=1)
    assert s3.get(bucket, key) == b"another's"


@pytest.mark.parametrize("rules", [None, OWN_RULES], ids=["no rules", "the owner's rules"])
def test_old_blocks_do_not_stay_in_a_versioned_bucket(dtrain, s3, rules):
    bucket = s3.new_bucket(is_versioned=True)
    for text in b"old", b"new":
        s3.put(bucket, "run/the-users-own", text)
    if rules:
        s3.front.lifecycles[bucket] = rules
    dtrain.rent_local(1)
    said = dtrain.deploy_shell(
        SAVES.replace("$0", str(dtrain.folder)), *keeping(f"s3://{bucket}/run")
    ).stderr
    assert "warning" not in said and "a lifecycle rule deletes those" in said
    during = s3.front.lifecycles[bucket]
    assert b"<Prefix>run/dtrain-checkpoints/</Prefix>" in during and b"<NoncurrentDays>1<" in during
    assert (b"<ID>mine</ID>" in during) == bool(rules)
    let_it_save(dtrain, index_counter(s3, bucket))
    dtrain("wait")
    assert any("block" in key for key in s3.old_versions(bucket))
    dtrain("destroy", "--output", "out")
    assert s3.old_versions(bucket) == ["run/the-users-own"]
    assert s3.front.lifecycles.get(bucket) == rules
    dtrain("data", "pull", f"s3://{bucket}/run", "pulled")
    assert files_in(dtrain.project / "pulled") == {"step": b"4\n"}


def test_a_node_with_credentials_deletes_old_blocks_itself(dtrain, nodes, s3):
    bucket = s3.new_bucket(is_versioned=True)
    agent = nodes.start_alone(
        *keeping(f"s3://{bucket}/run"), "--no-python", "sh", "-c", SAVES, dtrain.folder
    )
    let_it_save(dtrain, index_counter(s3, bucket))
    agent.finish()
    assert not s3.old_versions(bucket) and bucket not in s3.front.lifecycles
    dtrain("data", "pull", f"s3://{bucket}/run", "pulled")
    assert files_in(dtrain.project / "pulled") == {"step": b"4\n"}


def test_a_bucket_without_versions_is_left_alone_and_one_that_forbids_deleting_is_named(dtrain, s3):
    bucket = s3.new_bucket()
    assert "keeps" not in launch(dtrain, *keeping(f"s3://{bucket}/run"))
    actions = {request[1] for request in s3.front.requests if request[0] == bucket}
    assert actions == {"ListBucket", "GetObject", "PutObject"}
    bucket = s3.new_bucket(is_versioned=True)
    s3.front.denied[bucket] = {"DeleteObjectVersion", "LifecycleConfiguration"}
    assert "s3:DeleteObjectVersion" in launch(dtrain, *keeping(f"s3://{bucket}/run"))


def test_a_supervisor_deletes_a_google_buckets_old_versions_as_the_job_runs(dtrain, gcs):
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(gcs.authorized_user_file)
    gcs.is_versioned, gcs.tokens.lifetime = True, 15
    owners = [{"action": {"type": "Delete"}, "condition": {"age": 400}}]
    gcs.settings["lifecycle"] = {"rule": owners}
    flags = ["--provider", "local", "--checkpoint-store", "gs://bucket/run"]
    job = dtrain.start("launch", *flags, *dtrain.counter())
    wait_for(
        lambda: any(verb == "DELETE" and "block-" in path for verb, path, _ in gcs.requests),
        "an old block to be deleted",
    )
    ours = {"daysSinceNoncurrentTime": 1, "matchesPrefix": ["run/dtrain-checkpoints/"]}
    assert gcs.settings["lifecycle"]["rule"] == [
        *owners,
        {"action": {"type": "Delete"}, "condition": ours},
    ]
    (dtrain.workspace(0) / "finish").touch()
    job.finish()
    assert not gcs.old_versions and gcs.settings["lifecycle"]["rule"] == owners


def test_soft_delete_is_priced_only_if_the_bucket_has_it(dtrain, gcs):
    said = launch(dtrain, *keeping("gs://bucket/one"))
    assert "for 7 days, which is about $5 for each TB sent" in said
    assert "gs://bucket --clear-soft-delete" in said
    gcs.settings["softDeletePolicy"]["retentionDurationSeconds"] = "0"
    assert "soft delete" not in launch(dtrain, *keeping("gs://bucket/two"))
    assert "lifecycle" not in gcs.settings
