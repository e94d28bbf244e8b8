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

    assert deploy(node, "--", "lr=0.2")["args"] == ["lr=0.2"]
    assert deploy(node, "--", "python", "train.py", "x")["args"] == ["x"]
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
    shutil.rmtree(node.home / "clusters/default/settings")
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


def test_only_what_was_edited_in_the_file_overrules_the_job(node):
    node.env["KEY"] = "hunter2-hunter2"
    lines = "script: train.py\nsecret: KEY\nmax-restarts: 1\nnproc-per-node: 2\nargs: [--file]\n"
    node.write("dtrain.yaml", lines + "env: {A: file, B: file}\n")
    deploy(node, "--max-restarts", 5, "-e", "A=typed", "--", "--typed")
    del node.env["KEY"]
    seen = deploy(node, "--replace")
    assert (seen["TORCHELASTIC_MAX_RESTARTS"], seen["args"]) == ("5", ["--typed"])
    assert (seen["A"], seen["B"], seen["KEY"]) == ("typed", "file", "hunter2-hunter2")

    lines = lines.replace("restarts: 1", "restarts: 2").replace("nproc-per-node: 2\n", "")
    node.write("dtrain.yaml", lines + "env: {A: file, B: edited}\n")
    seen = deploy(node, "--replace")
    assert (seen["TORCHELASTIC_MAX_RESTARTS"], seen["WORLD_SIZE"]) == ("2", "1")
    assert (seen["A"], seen["B"], seen["args"]) == ("typed", "edited", ["--typed"])
    assert "the job file changes --max-restarts" in seen["said"]


def test_a_budget_that_was_typed_over_the_files_stays(dtrain):
    dtrain.write("dtrain.yaml", "budget: 20\nargs: sleep 600\n")
    dtrain("launch", "--provider", "local", "--detach", "--budget", 2)
    wait_for(lambda: (dtrain.json("status")["job"] or {}).get("state") == "running", "the job")
    job = dtrain.json("deploy", "--replace")["job"]["id"]
    log = dtrain.home / "clusters/default/run/supervisor.log"
    wait_for(lambda: f"supervising job {job}" in log.read_text(), "the supervisor")
    assert f"supervising job {job}, with a budget of $2.00" in log.read_text()


def test_an_unedited_limit_in_the_file_does_not_begin_a_new_run(node):
    node.write("dtrain.yaml", "max-hours: 5\nargs: sleep 600\n")
    node("deploy")
    assert "carry over" in node("deploy", "--replace").stderr
    assert "carry over" not in node("deploy", "--replace", "--max-hours", 6).stderr


@pytest.mark.parametrize("forgets", [False, True])
def test_an_env_file_stays_out_of_the_code_of_the_jobs_that_follow(dtrain, forgets):
    dtrain.rent_local(2)
    dtrain.write("my.vars", "# for training\r\nFROM_FILE='open-sesame-12345'\r\n")
    dtrain.deploy_shell("sleep 600", "--node", 0, "--env-file", "my.vars")
    dtrain.deploy_shell("sleep 600", "--node", 1, "--workdir", dtrain.write("other/x", "").parent)
    if forgets:
        shutil.rmtree(dtrain.home / "clusters/default/settings")
    for _ in range(2):
        dtrain("deploy", "--replace", "--node", 0, *(["--", "sleep", 600] if forgets else []))
        assert (dtrain.workspace(0) / "other/x").exists()
        assert not (dtrain.workspace(0) / "my.vars").exists()


def test_independent_jobs_stay_independent(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo world of $WORLD_SIZE", "--independent")
    dtrain("deploy", "--replace")
    assert dtrain.finished_logs().count("world of 1") == 2


def test_a_copy_of_the_project_is_told_how_to_go_on_from_the_saves(node):
    script = 'echo "at $(cat out/step)"; mkdir -p out; echo 9 >out/step; "$DTRAIN_AGENT" commit'
    node.write("train.sh", script + "; echo saved; exec sleep 600")
    node("deploy", "--checkpoint-dir", "out", "--script", "train.sh")
    node.wait_for_log("saved")
    node.project = shutil.copytree(node.project, node.folder / "copy")
    node("deploy", "--replace", "--resume", "--script", "train.sh")
    node.wait_for_log("at 9")
    node.project = shutil.copytree(node.project, node.folder / "another")
    assert "with --resume" in node("deploy", "--replace", "--script", "train.sh").stderr


def test_deploy_refuses_a_file_that_asks_for_a_dry_run(node):
    node.write("dtrain.yaml", "script: train.py\ndry-run: true\n")
    assert "asks for a dry run" in node("deploy", code=2).stderr
    assert node.json("status")["job"] is None
