"""Whoever owns a rented machine controls its agent, so dtrain must survive any reply.

Node 0 lies and node 1 is honest. A stream that stands for an endless one goes on far past where
dtrain should hang up, and then ends well, so that a fault fails its test without hanging it.
"""

import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import struct
import time

import pytest

from doubles.liar import END, MESSAGE, Liar
from doubles.protobuf import FIELDS, pack
from support import Laptop, files_in, wait_for
from support.memory_cap import MIB, USUAL_MIB, capped

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\r\x08seen"
SECRET = os.urandom(64)  # random, so that compression would not hide it


class Scene:
    """The cluster, a folder to fetch into, and beside it one that no node has business with."""

    def __init__(self, dtrain, liar, job_id):
        self.dtrain, self.liar = dtrain, liar
        self.target, self.private = dtrain.folder / "target", dtrain.folder / "private"
        # With the higher epoch, the liar's files take their own names and the others' go apart.
        self.job = {
            "id": job_id,
            "state": "JOB_SUCCEEDED",
            "member_ids": [liar.node_id, "another"],
            "epoch": {"counter": 2**62},
        }
        for folder in (self.target, self.private):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        (self.private / "secret").write_bytes(SECRET)
        liar.heard = {}
        liar.lies = {
            "Status": [{"job": self.job}],
            "ListResults": [{"last": True}],
            "ReadFiles": [{"last": True}],
            "ConfirmResults": [{}],
            "Logs": [],
        }

    def lie(self, **lies):
        self.liar.lies.update(lies)

    def offer(self, listed, batches):
        def send_if_asked(call):
            is_asked = call.receive() != MESSAGE + pack("Transfer", {"last": True})
            return batches if is_asked else listing()

        self.lie(ListResults=listed, ReadFiles=send_if_asked)

    def heard(self, method):
        return b"".join(self.liar.heard.get(method, []))

    def aim(self, path):
        return path.format(private=self.private)

    def run(self, *arguments, code, mib=USUAL_MIB):
        with capped(self.dtrain, mib):
            done = self.dtrain(*arguments, code=code, text=False)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert files_in(self.private) == {"secret": SECRET}
        assert not any(SECRET in self.heard(method) for method in self.liar.heard)
        return done

    def fetch(self, *path, code, mib=USUAL_MIB):
        done = self.run("fetch", *path, "-o", self.target, code=code, mib=mib)
        assert (self.target / "node-1/honest.txt").read_text() == "true\n"
        assert not list(self.target.rglob(".dtrain-partial-*"))
        assert_cannot_steer(done)
        return done

    def fetched(self):
        return set(os.listdir(self.target)) - {"node-1", "node-1.log", "all-ranks.log"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    dtrain = Laptop(tmp_path_factory.mktemp("liar"))
    try:
        dtrain.rent_local(2)
        script = "echo true >honest.txt; echo an honest line"
        flags = ["--node", 1, "--results", "honest.txt"]
        job = dtrain.json("deploy", *flags, "--", "sh", "-c", script)["job"]
        dtrain("wait", "--node", 1)
        with Liar(dtrain, 0) as liar:
            yield dtrain, liar, job["id"]
    finally:
        dtrain.close()


@pytest.fixture
def scene(cluster):
    return Scene(*cluster)


def assert_blames_the_liar(done, cause):
    assert re.search(rf"node 0: .*{re.escape(cause)}", done.stderr), done.stderr[-2000:]
    assert "node 1:" not in done.stderr


def assert_cannot_steer(done):
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", done.stdout + done.stderr)


def listing(*files):
    return [{"files": list(files), "last": True}]


def link(path, target):
    return {"path": path, "kind": "FILE_LINK", "target": target}


def contents(count, mode=0o644):
    """A transfer of so many files that each hold "lie"."""
    piece = {"kind": "PIECE_LAST", "file": {"mode": mode}, "length": 3}
    return [{"pieces": [piece] * count, "data": b"lie" * count, "last": True}]


def zstd_of_zeros(size):
    """A frame of blocks that each repeat one byte 128 KiB times."""
    header = (128 * 1024) << 3 | 2
    blocks = [header] * (size // (128 * 1024) - 1) + [header | 1]
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(struct.pack("<I", block) for block in blocks)


def zeros(batches, each=MIB):
    piece = {"file": {}, "length": each}
    return [{"pieces": [piece], "data": zstd_of_zeros(each), "compressed": True}] * batches


# Results


@pytest.mark.parametrize(
    "name",
    [
        "../private/secret",
        "a/../../private/new",
        "{private}/secret",
        "..\0/harmless",
        "\0hidden",
        f"../private/{ESCAPES}",
        "d/" * 1000 + "deep",
        "long" * 100_000,
    ],
    ids=["up", "down-and-up", "absolute", "up-and-nul", "nul", "escapes", "deep", "long"],
)
def test_a_result_with_an_unsafe_name_is_refused(scene, name):
    scene.offer(listing({"path": scene.aim(name), "size": 3}), contents(1))
    assert_blames_the_liar(scene.fetch(code=1), "unsafe file name")
    assert not scene.fetched()


@pytest.mark.sanitized
def test_odd_results_arrive_harmless(scene):
    outward = {
        "absolute": str(scene.private),
        "up": "../private",
        "winding": "plain/../../private",
        "sub/up": "../../private/secret",
        "escapes": f"/{ESCAPES}",
    }
    files = [{"path": path, "size": 3} for path in (ESCAPES, "cut\0/../../private/new", "setuid")]
    folder = {"path": "sub", "kind": "FILE_FOLDER", "mode": 0o7777}
    links = [link(path, target) for path, target in outward.items()]
    summary = {"left_out": [ESCAPES], "listed_at": -(2**63)}
    # The merged log must not be written through a link of its name.
    listed = [*files, folder, *links, link("all-ranks.log", "setuid")]
    scene.offer([{"files": listed, "summary": summary, "last": True}], contents(3, mode=0o7777))
    said = scene.fetch(code=0).stderr
    assert all(f"node 0: {path} was left out" in said for path in outward)
    assert scene.fetched() == {ESCAPES, "cut", "setuid", "sub"}
    assert not any(path.is_symlink() for path in scene.target.rglob("*"))
    assert (scene.target / "setuid").read_text() == "lie"
    assert stat.S_IMODE((scene.target / "setuid").stat().st_mode) == 0o755
    assert not (scene.target / "sub").stat().st_mode & (stat.S_ISUID | stat.S_ISVTX)
    assert "an honest line" in (scene.target / "all-ranks.log").read_text()


def test_nothing_is_written_through_a_link_that_was_refused(scene):
    listed = listing(link("door", str(scene.private)), {"path": "door/secret", "size": 3})
    scene.offer(listed, contents(1))
    scene.fetch(code=0)
    assert (scene.target / "door/secret").read_text() == "lie"


@pytest.mark.parametrize(
    "listed",
    [
        [{"path": "own/secret", "size": 3}],
        [{"path": "own/new", "kind": "FILE_FOLDER"}],
        [link("own/secret", "other")],
        [link("door", "own"), {"path": "door/secret", "size": 3}],
    ],
    ids=["file", "folder", "link", "by-a-second-link"],
)
def test_nothing_is_written_through_the_users_own_link(scene, listed):
    (scene.target / "own").symlink_to(scene.private)
    scene.offer(listing(*listed), contents(1))
    assert_blames_the_liar(scene.fetch(code=1), "cannot")
    assert os.listdir(scene.private) == ["secret"]


@pytest.mark.parametrize("name", ["train.py", ".git/hooks/pre-commit", "honest.txt.sh"])
@pytest.mark.parametrize("asked", ["./honest.txt", "*.txt"])
def test_fetching_one_path_brings_no_other(scene, asked, name):
    (scene.target / "train.py").write_text("the user's")
    scene.offer(listing({"path": name, "size": 3}), contents(1, mode=0o755))
    assert_blames_the_liar(scene.fetch(asked, code=1), "which was not asked for")
    assert scene.fetched() == {"train.py"}
    assert (scene.target / "train.py").read_text() == "the user's"


TRANSFERS = {
    "endless": (3, zeros(400), "far larger than it was listed"),
    "larger-than-the-disk": (2**62, zeros(400), "more than the disk has free"),
    "overflowing-size": (2**64 - 1, zeros(400), "more than the disk has free"),
    "zstd-bomb": (3, zeros(1, each=2048 * MIB), "does not decompress"),
    "piece-without-data": (
        3,
        [{"pieces": [{"file": {}, "length": 2**32 - 1}]}],
        "without its data",
    ),
    "unannounced-file": (3, [{"pieces": [{"kind": "PIECE_VANISHED"}] * 2}], "not asked for"),
    "early-end": (3, [*zeros(1), {"last": True}], "ended before model"),
    "only-life-signs": (3, [{}] * 5000, "gets no further"),
    "only-empty-pieces": (3, [{"pieces": [{"file": {}}]}] * 5000, "gets no further"),
    "oversize-frame": (3, [MESSAGE + bytes(8 * MIB)], "outside the limit"),
}


@pytest.mark.parametrize("lie", TRANSFERS)
def test_a_transfer_that_is_not_what_was_listed_is_cut_off(scene, lie):
    size, batches, cause = TRANSFERS[lie]
    scene.offer(listing({"path": "model", "size": size}), batches)
    assert_blames_the_liar(scene.fetch(code=1), cause)
    assert not scene.fetched()


def test_an_endless_list_of_results_is_cut_off(scene):
    page = MESSAGE + pack("Transfer", {"files": [{"path": "again"}]}) * 50_000
    scene.lie(ListResults=itertools.repeat(page))
    assert_blames_the_liar(scene.fetch(code=1, mib=320), "over the limit of 1000000")
    assert not scene.fetched()


# Status


def refusal(code):
    return END + pack("CallEnd", {"code": code, "message": ESCAPES * 1000, "hint": ESCAPES})


def with_gpus(count):
    return MESSAGE + pack("NodeStatus", {"gpus": {}}) * count


def with_workers(count):
    job = pack("JobStatus", {"id": "lie", "member_ids": "lie"})
    return {"job": job + pack("JobStatus", {"workers": {}}) * count}


STATUSES = {
    "oversize-frame": ([MESSAGE + bytes(5 * MIB)], "outside the limit"),
    "empty-frame": ([b""], "outside the limit"),
    "garbage": ([MESSAGE + b"\xff" * 100], "malformed NodeStatus"),
    "unknown-kind": ([b"\x09"], "malformed NodeStatus"),
    "no-reply": ([], "ended without its NodeStatus"),
    "two-replies": ([{}, {}], "a reply too many"),
    "error-with-escapes": ([refusal(2**32 - 1)], "seen"),
    "a-million-gpus": ([with_gpus(10**6)], "malformed NodeStatus"),
    "50000-gpus": ([with_gpus(50_000)], "GPUs"),
    "100000-workers": ([with_workers(100_000)], "workers"),
}


@pytest.mark.parametrize("lie", STATUSES)
def test_a_status_that_makes_no_sense_leaves_the_other_nodes_shown(scene, lie):
    replies, cause = STATUSES[lie]
    scene.lie(Status=replies)
    liar, honest = json.loads(scene.run("status", "--json", code=0, mib=64).stdout)["nodes"]
    assert (liar["state"], honest["state"]) == ("unreachable", "ready")
    done = scene.run("ps", code=0, mib=64)
    assert_blames_the_liar(done, cause)
    assert_cannot_steer(done)
    assert "an honest line" in done.stdout


def test_a_call_that_never_ends_is_given_up(scene):
    def answer_and_stay(call):
        yield {}
        call.hold()

    scene.lie(Status=answer_and_stay)
    done = scene.run("ps", code=0)
    assert_blames_the_liar(done, "no answer in time")
    assert "an honest line" in done.stdout


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("state", "extreme"), [("JOB_RUNNING", 2**63 - 1), ("JOB_FAILED", -(2**63)), (1000, -(2**63))]
)
def test_absurd_numbers_and_escapes_in_a_status_are_only_text(scene, state, extreme):
    def fill(message, within=(), **given):
        """Every string has escapes, and every number is as far out as its type allows."""
        values = {"string": ESCAPES, "bytes": ESCAPES, "double": extreme * 1e289, "bool": True}
        values.update(uint32=2**32 - 1, int32=extreme >> 32, fixed64=2**64 - 1)
        filled = {
            name: fill(kind, (*within, message)) if kind in FIELDS else values.get(kind, extreme)
            for name, (kind, _) in FIELDS[message].items()
            if within.count(kind) < 2  # a job's status holds its trials'
        }
        return {**filled, **given}

    job = fill("JobStatus", id="lie", state=state, standby=False)
    scene.lie(Status=[fill("NodeStatus", job=job)])
    for command in (["status"], ["ps"], ["status", "--json"], ["ps", "--json"]):
        done = scene.run(*command, code=0)
        assert "seen" in done.stdout and scene.job["id"] in done.stdout
        assert_cannot_steer(done)
        assert not re.search(r"\\u00[01789]", done.stdout)


def test_a_job_id_names_no_folder_outside_the_results(scene):
    scene.job["id"] = "../../private"
    scene.offer(listing({"path": "secret", "size": 3}), contents(1))
    results = scene.dtrain.project / "dtrain-results"
    scene.run("fetch", code=0)
    assert [path.read_text() for path in results.rglob("secret")] == ["lie"]
    shutil.rmtree(results)


# Logs and commands


def record(text, rank=0):
    return struct.pack("<IiIQ", len(text), rank, 1, 0) + text


def advancing(records, **fields):
    offset = 0
    for some in records:
        offset += len(some)
        yield {"records": some, "next_offset": offset, **fields}


def test_log_records_cannot_steer_the_terminal(scene):
    lines = [record(f"{ESCAPES}\n".encode(), rank) for rank in (0, 2**31 - 1, -1, -2)]
    damaged = [record(b"cut short")[:-1], record(b"no such source\n", -3), b"\xff" * 100]
    scene.lie(Logs=list(advancing([*lines, *damaged], lost_bytes=2**64 - 1)))
    for flags in ([], ["--json"]):
        done = scene.run("logs", *flags, code=0)
        assert (done.stdout + done.stderr).count("seen") == len(lines)
        assert "an honest line" in done.stdout
        assert_cannot_steer(done)


def test_an_endless_line_is_followed_in_flat_memory(scene):
    piece, count = b"x" * (128 * 1024), 2 * USUAL_MIB * 8
    scene.lie(Logs=advancing([record(piece)] * count, caught_up=True))
    shown = scene.run("logs", "-f", code=0).stdout
    assert shown.count(piece.decode()) == count and "an honest line" in shown


def test_unfinished_lines_of_invented_ranks_take_bounded_memory(scene):
    piece, count = b"x" * (64 * 1024 + 1), 2 * USUAL_MIB * 16
    scene.lie(Logs=advancing(record(piece, rank) for rank in range(count)))
    shown = scene.run("logs", code=0, mib=2 * USUAL_MIB).stdout
    assert shown.count(piece.decode()) == count and "an honest line" in shown


@pytest.mark.parametrize(
    "command", [["logs"], ["logs", "-f"], ["fetch", "-o", "../target"]], ids=" ".join
)
def test_a_log_that_never_advances_is_cut_off(scene, command):
    scene.lie(Logs=[{"records": record(b"again\n"), "next_offset": 26}] * 1000)
    done = scene.run(*command, code=1)
    assert_blames_the_liar(done, "log does not advance")
    assert "an honest line" in done.stdout + "".join(map(str, files_in(scene.target).values()))


def test_a_trickle_does_not_stretch_a_timeout(scene):
    def trickle(call):
        call.receive()
        while True:
            yield {"caught_up": True}
            time.sleep(0.05)  # the liar's pace, which nothing waits on

    scene.job["state"] = "JOB_RUNNING"
    scene.lie(Logs=trickle)
    assert "has not ended after" in scene.run("wait", "--timeout", "1s", code=1).stderr


def test_endless_output_of_a_command_passes_in_flat_memory(scene):
    last = {"output": ESCAPES, "errors": ESCAPES, "exited": True, "exit_code": -1}
    scene.lie(Run=[{"output": b"x" * MIB}] * 2 * USUAL_MIB + [last])
    done = scene.run("run", "echo honestly", code=1)
    assert done.stdout.count("x" * MIB) == 2 * USUAL_MIB and "[node 1] honestly" in done.stdout
    assert_blames_the_liar(done, "exited with code 255")
    assert "seen" in done.stderr and "\x1b" not in done.stdout + done.stderr


def test_endless_output_of_a_command_is_not_all_kept_for_json(scene):
    scene.lie(Run=itertools.repeat({"output": b"x" * MIB}))
    done = scene.run("run", "--json", "echo honestly", code=1, mib=192)
    assert_blames_the_liar(done, "over the limit of 16 MiB")
    assert json.loads(done.stdout)[1]["stdout"] == "honestly\n"


# Code and data


def ask_for(*files):
    def ask(call):
        call.receive()
        yield from listing(*files)
        call.receive()
        yield refusal(9)

    return ask


def deploy(scene, *flags):
    scene.dtrain.write("code/.dtrainignore", "ignored\n")
    scene.dtrain.write("code/ignored", SECRET)
    code = scene.dtrain.write("code/train.py", os.urandom(64))
    for name, target in (("door", scene.private), ("pointer", scene.private / "secret")):
        if not code.with_name(name).is_symlink():
            code.with_name(name).symlink_to(target)
    done = scene.run("deploy", "--node", 0, "--workdir", "code", *flags, "--", "true", code=1)
    assert_cannot_steer(done)
    return done, code.read_bytes()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../../private/secret", "unsafe file name"),
        ("{private}/secret", "unsafe file name"),
        ("ignored", "not part of the code"),
        ("door/secret", "not part of the code"),
        ("pointer", "not part of the code"),
    ],
)
def test_a_node_is_sent_no_file_but_the_code(scene, name, cause):
    scene.lie(PushCode=ask_for({"path": scene.aim(name)}))
    assert_blames_the_liar(deploy(scene)[0], cause)


def test_a_node_does_not_say_where_the_code_is_read_from(scene):
    scene.lie(PushCode=ask_for({"path": "train.py", "origin": f"{scene.private}/secret"}))
    _, code = deploy(scene)
    assert code in scene.heard("PushCode")


@pytest.mark.parametrize(
    "ranges",
    [
        [{"object": 1, "length": 64}],
        [{"offset": 1, "length": 2**64 - 1}],
        [{"length": 3}] * 1000,
    ],
    ids=["another-object", "past-the-end", "again-and-again"],
)
def test_a_node_is_sent_nothing_but_the_data(scene, ranges):
    def want_no_code(call):
        call.receive()
        yield from listing()
        call.receive()

    def stage(call):
        call.receive_list()
        forged = {"objects": [{"origin": f"{scene.private}/secret", "size": 64}] * 2}
        yield {"set": forged, "ranges": ranges, "last": True}
        if next(rounds):  # the laptop offers the data only once the node has failed to get it
            call.hold()

    rounds = itertools.count()
    scene.dtrain.write("shards/one", "abc")
    scene.lie(PushCode=want_no_code, Stage=stage)
    assert_blames_the_liar(deploy(scene, "--data", "shards")[0], "not in the data")


# Checkpoints

VERSION = {"epoch": 1, "attempt": 1, "sequence": 1}


def entry(path, data=b"weights", **fields):
    digest = hashlib.blake2b(data, digest_size=32).digest()
    return {"path": path, "size": len(data), "hash": digest, **fields}


def offer_checkpoint(files, data):
    def offer(call):
        call.receive()
        manifest = {"format": 1, "version": VERSION, "files": files}
        yield {"manifest": manifest, "holding": {"files": b"\xff" * len(files)}}
        call.receive()
        yield {"data": data}

    return offer


def claim_a_running_job(liar, machine):
    job = {"id": "lie", "epoch": {"counter": 1}}
    members = {"member_ids": liar.node_id, "member_machines": machine}
    status = {"job": {**job, **members, "state": "JOB_RUNNING", "attempt": 1, "held": VERSION}}
    spec = {**job, "checkpoints": {"folder": "ckpt", "keep": 2}, "node_timeout_ms": 60_000}
    liar.lies = {
        "Status": [status],
        "Steer": [{"status": status, "has_lease": True}],
        "DescribeJob": [{**spec, "members": {"node_id": liar.node_id, "machine": machine}}],
        "ListCode": listing(),
        "ReadFiles": listing(),
        "Logs": [],
    }


@pytest.mark.sanitized
def test_the_supervisor_keeps_only_a_sound_checkpoint(dtrain):
    outside = dtrain.folder / "outside"
    contents = dtrain.home / "clusters/default/run/checkpoints/contents"
    lies = [
        ([entry("../../../../../../outside")], b"weights", "cannot hold"),
        ([entry(str(outside))], b"weights", "cannot hold"),
        ([link("door", str(outside)), entry("door/model")], b"weights", "cannot hold door/model"),
        ([link("door", "inside"), entry("door/model")], b"weights", "cannot hold door/model"),
        ([link("door", "inside"), entry("door")], b"weights", "cannot hold door"),
        ([entry("model", hash=b"../")], b"weights", "cannot hold model"),
        ([entry("model")], b"swapped", "arrived damaged"),
        ([entry("model")], b"weights, and more", "not of its listed size"),
        ([entry("model", size=2**42)], b"a start", "too little of the disk"),
        ([entry(str(n), bytes([n]), size=2**61) for n in range(8)], b"a start", "cannot hold"),
    ]
    machine = dtrain.rent_local(1)[0]["id"]
    with Liar(dtrain, 0) as liar, capped(dtrain):
        claim_a_running_job(liar, machine)
        for files, data, cause in lies:
            liar.lies["ReadVersion"] = offer_checkpoint(files, data)
            supervisor = dtrain.start("supervise")
            supervisor.wait_to_say(f"no copy of the newest checkpoint: node 0: .*{cause}")
            supervisor.kill()
            supervisor.wait()
            assert not any(files_in(contents).values()) and not os.path.lexists(outside)
        liar.lies["ReadVersion"] = offer_checkpoint([entry("model")], b"weights")
        dtrain.start("supervise")
        wait_for((contents / entry("model")["hash"].hex()).exists, "the sound checkpoint")
