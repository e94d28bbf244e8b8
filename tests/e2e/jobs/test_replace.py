"""Where a deployed job's settings come from: its flags, dtrain.yaml, and the job it replaces."""

import json
import shutil

import pytest

from support import wait_for

pytestmark = pytest.mark.quick

# Rank 0 says all that it was given.
REPORT = """
    import json, os, sys
    names = ["WORLD_SIZE", "TORCHELASTIC_MAX_RESTARTS", "A", "B", "KEY", "FROM_FILE"]
    seen = {name: os.environ.get(name) for name in names}
    seen.update(script=os.path.basename(sys.argv[0]), args=sys.argv[1:])
    if os.environ["RANK"] == "0":
        with open(os.environ.get("SEEN", "seen.json"), "w") as file:
            json.dump(seen, file)
"""


@pytest.fixture
def node(dtrain):
    dtrain.rent_local(1)
    dtrain.write("train.py", REPORT)
    return dtrain


def deploy(laptop, *arguments):
    """Runs the job to its end, and returns what it saw, and under "said" what dtrain printed."""
    path = laptop.workspace(0) / "seen.json"
    path.unlink(missing_ok=True)
    said = laptop("deploy", *arguments).stderr
    laptop("wait")
    return {**json.loads(path.read_text()), "said": said}


def test_deploy_reads_the_job_file_and_flags_win_over_it(node):
    node.write(
        "dtrain.yaml",
        """
        provider: vast
        nodes: 2:4
        gpu: RTX_4090
        query: num_gpus=1
        script: train.py
        nproc-per-node: 2
        max-restarts: 1
        env: {A: a, B: b}
        args: [--lr, 0.1]
        """,
    )
    seen = deploy(node, "--max-restarts", 5, "--env", "B=typed")
    assert (seen["WORLD_SIZE"], seen["TORCHELASTIC_MAX_RESTARTS"]) == ("2", "5")
    assert (seen["A"], seen["B"], seen["args"]) == ("a", "typed", ["--lr", "0.1"])
    assert "using the settings in dtrain.yaml" in seen["said"]

    seen = deploy(node, "--file", "/dev/null", "--", "python", "train.py")
    assert (seen["WORLD_SIZE"], seen["A"], seen["args"]) == ("1", None, [])


def test_a_value_out_of_range_in_the_file_is_refused_with_its_line(node):
    node.write("dtrain.yaml", "script: train.py\nnproc-per-node: 0\n")
    said = node("deploy", code=2).stderr
    assert "line 2: nproc-per-node: is from 1 to 256, not '0'" in said


def test_replace_inherits_all_that_it_is_not_given(node):
    node.env["KEY"] = "hunter2-hunter2"
    node.write("settings.txt", "FROM_FILE=opensesame-opensesame\n")
    flags = ["--nproc-per-node", 2, "--max-restarts", 0, "-e", "A=a", "-e", "B=b"]
    secrets = ["--secret", "KEY", "--env-file", "settings.txt"]
    first = deploy(node, *flags, *secrets, "--script", "train.py", "--", "--name", "a b")
    del node.env["KEY"]

    for _ in range(2):  # what was inherited is handed on in turn
        again = deploy(node, "--replace")
        assert {**again, "said": ""} == {**first, "said": ""}
        assert not (node.workspace(0) / "settings.txt").exists()
    assert "--nproc-per-node=2 --max-restarts=0 -- --name 'a b'" in again["said"]
    assert "hunter2" not in again["said"] and "opensesame" not in again["said"]

    seen = deploy(node, "--replace", "--nproc-per-node", 1, "-e", "B=new", "--", "--name", "c")
    assert (seen["WORLD_SIZE"], seen["A"], seen["B"]) == ("1", "a", "new")
    assert (seen["script"], seen["args"]) == ("train.py", ["--name", "c"])
    assert deploy(node, "--replace", "--script", "train.py")["args"] == ["--name", "c"]
    assert deploy(node, "--replace", "--")["args"] == []

    seen = deploy(node, "--script", "train.py")
    assert (seen["A"], seen["KEY"], seen["TORCHELASTIC_MAX_RESTARTS"]) == (None, None, "3")


def test_an_inherited_secret_is_still_masked(node):
    node.env["KEY"] = "hunter2-hunter2"
    node.deploy_shell("true", "--secret", "KEY")
    del node.env["KEY"]
    node.deploy_shell('echo "key: $KEY, ${#KEY} long"', "--replace")
    log = node.finished_logs()
    assert "15 long" in log and "hunter2" not in log


def test_another_script_gets_neither_the_arguments_nor_the_list_of_results(node):
    node.write("other.py", REPORT)
    deploy(node, "-e", "A=a", "--results", "only-this", "--script", "train.py", "--", "--lr", 1)
    seen = deploy(node, "--replace", "--script", "other.py")
    assert (seen["script"], seen["args"], seen["A"]) == ("other.py", [], "a")
    node("fetch", "--output", "home")
    assert (node.project / "home/seen.json").exists()

    seen = deploy(node, "--replace", "--", "python", "train.py", "x")
    assert (seen["script"], seen["args"]) == ("train.py", ["x"])
    assert deploy(node, "--replace")["args"] == ["x"]
    assert "ran a command" in node("deploy", "--replace", "--", "--lr", 1, code=2).stderr


def test_replace_finds_the_code_and_the_data_from_any_folder(node):
    node.write("src/train.py", REPORT)
    node.write("src/big/rows.txt", "old")
    deploy(node, "--workdir", ".", "--data", "src/big:rows", "--script", "src/train.py")
    node.write("helper.py", "mended")
    node.write("src/big/rows.txt", "new rows")
    project, node.project = node.project, node.folder / "elsewhere"
    node.write("private.txt", "not for the nodes")

    deploy(node, "--replace")
    workspace = node.workspace(0)
    assert (workspace / "helper.py").read_text() == "mended"
    assert (workspace / "rows/rows.txt").read_text() == "new rows"
    assert not (workspace / "private.txt").exists() and not (workspace / "src/big").exists()

    shutil.rmtree(project / "src/big")
    deploy(node, "--replace")
    assert (workspace / "rows/rows.txt").read_text() == "new rows"


def test_a_laptop_that_did_not_start_the_job_asks_for_the_code(node):
    deploy(node, "--nproc-per-node", 2, "--workdir", ".", "--script", "train.py", "--", "--lr", 1)
    (node.home / "clusters/default/settings.json").unlink()
    said = node("deploy", "--replace", code=2).stderr
    assert "does not know where the code" in said and "--script FILE" in said

    seen = deploy(node, "--replace", "--script", "train.py")
    assert (seen["WORLD_SIZE"], seen["args"]) == ("2", ["--lr", "1"])
    assert "had a --workdir, which only the laptop that started it knows" in seen["said"]


SAVES_THEN_FAILS = """
    echo "resumed at $(cat out/step 2>/dev/null) of $WORLD_SIZE with $*"
    [ -e mended ] && exit
    [ "$RANK" = 0 ] || exec sleep 600
    mkdir -p out; echo 9000 >out/step; "$DTRAIN_AGENT" commit; exit 1
"""


@pytest.mark.parametrize("mend", [["--replace"], ["--script", "train.sh"]])
def test_a_mended_launch_resumes_from_the_nodes_and_not_from_the_laptop(dtrain, mend):
    dtrain.write("train.sh", SAVES_THEN_FAILS)
    dtrain.write("out/step", "3\n")
    flags = ["--checkpoint-dir", "out", "--nproc-per-node", 2, "--max-restarts", 0, "--keep", "10m"]
    launch = ["launch", "--provider", "local", *flags, "--script", "train.sh", "--", "--lr", 1]
    assert "the nodes are kept" in dtrain(*launch, code=1).stderr

    dtrain.write("mended", "")
    dtrain("deploy", *mend)
    assert "[rank 1] resumed at 9000 of 2 with --lr 1" in dtrain.finished_logs()


def test_the_files_fresh_does_not_send_a_replaced_run_back_to_its_start(dtrain):
    dtrain.write("train.sh", SAVES_THEN_FAILS)
    dtrain.write("dtrain.yaml", "script: train.sh\ncheckpoint-dir: out\nfresh: true\nkeep: 10m\n")
    dtrain("launch", "--provider", "local", "--max-restarts", 0, code=1)
    dtrain.write("mended", "")
    dtrain("deploy", "--replace")
    assert "resumed at 9000" in dtrain.finished_logs()


def test_a_replaced_job_keeps_its_time_limit(node):
    node.deploy_shell("sleep 600", "--max-hours", 0.002)
    node.deploy_shell("echo second; sleep 600", "--replace")
    wait_for(lambda: node.json("status")["job"]["state"] == "stopped", "the time limit")
    assert "second" in node("logs").stdout
