"""What deploy sends and what fetch brings back."""

import os
import random
import re
import shutil
import subprocess

import pytest

from support import wait_for

pytestmark = pytest.mark.quick


def files_in(folder):
    return {str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_symlink() or p.is_file()}


def deploy(dtrain, *flags):
    done = dtrain("deploy", *flags, "--", "true")
    dtrain("wait")
    return done.stderr


def code_on_node(dtrain):
    return files_in(dtrain.workspace(0)) - {"job.log"}


def test_ignore_files_mean_what_they_mean_to_git(dtrain):
    dtrain.rent_local(1)
    patterns = [
        "*.o", "/a", "b/", "a/b", "**/c", "a/**", "a/**/x.o", "!x.o", "!b", "?.txt", "[ab]",
        "\\#h", "# a", "a/*", "!a/b/", "*", "!*/", "!*.txt", "**/b/*.txt", "sp\\ ", "c/*/y.txt",
    ]  # fmt: skip
    for folder in ("", "a/", "b/", "a/b/", "a/b/c/", "c/a/"):
        for name in ("x.o", "y.txt", "#h", "sp "):
            dtrain.write(folder + name, "")
    git = {"cwd": dtrain.project, "env": dtrain.env, "text": True}
    subprocess.check_output(["git", "init", "-q"], **git)
    choose = random.Random(1)
    for _ in range(25):
        rules = {name: choose.sample(patterns, 3) for name in (".gitignore", "a/.gitignore")}
        for name, lines in rules.items():
            dtrain.write(name, "\n".join(lines))
        deploy(dtrain)
        listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], **git)
        assert code_on_node(dtrain) == set(listed.split("\0")) - {""}, rules


def test_dtrains_own_rules_and_dtrainignore(dtrain):
    dtrain.rent_local(1)
    sent = {"app/train.py", "app/weights.bin", "app/checkpoints/keep", "app/.dtrainignore"}
    unsent = {"app/a.bin", "app/notes.txt", "app/ckpt/x", "app/env/pyvenv.cfg", "app/.git"}
    for name in [*sent, *unsent - {"app/.git"}, "app/__pycache__/x.pyc", ".git/HEAD", "other.py"]:
        dtrain.write(name, "")
    dtrain.write(".gitignore", "*.bin\ntrain.py\n")
    dtrain.write(
        "app/.dtrainignore", b"\xef\xbb\xbfnotes.txt  \r\n !weights.bin\r\n!checkpoints/\r\n"
    )
    done = dtrain("deploy", "--script", "app/train.py")
    dtrain("wait")
    assert files_in(dtrain.workspace(0)) - {"train.log"} == {name[4:] for name in sent}
    assert "ckpt/ (checkpoints), env/ (a Python environment)" in done.stderr


def test_only_changes_are_sent_and_modes_and_links_are_kept(dtrain):
    dtrain.rent_local(1)
    remote = dtrain.workspace(0)
    big = dtrain.write("deep/er/big.bin", random.randbytes(3 << 20))
    tool = dtrain.write("odd 'name'\n.sh", "one", mode=0o750)
    gone = dtrain.write("gone/file", "")
    (dtrain.project / "link").symlink_to("deep/er")
    (dtrain.project / "empty").mkdir()

    def sent():
        return re.search(r"sent (.*) in all", deploy(dtrain))[1]

    assert sent() == "3.0 MiB"
    assert (remote / "link/big.bin").read_bytes() == big.read_bytes()
    assert os.readlink(remote / "link") == "deep/er"
    assert (remote / tool.name).stat().st_mode & 0o777 == 0o750
    assert (remote / "empty").is_dir()
    assert sent() == "0 B"

    big.touch()
    big.chmod(0o600)
    assert sent() == "0 B"
    assert (remote / "deep/er/big.bin").stat().st_mode & 0o777 == 0o600

    before = tool.stat()
    tool.write_text("two")
    os.utime(tool, ns=(before.st_atime_ns, before.st_mtime_ns))
    gone.unlink()
    gone.parent.rmdir()
    (remote / "users-own").write_text("")
    assert sent() == "3 B"
    assert (remote / tool.name).read_text() == "two"
    assert not (remote / "gone").exists()
    assert (remote / "users-own").exists()


def test_code_nested_too_deeply_is_refused_before_anything_is_sent(dtrain):
    dtrain.rent_local(1)
    dtrain.write("d/" * 70 + "file", "")
    assert "over the limit of 64 levels" in dtrain("deploy", "--", "true", code=1).stderr
    assert code_on_node(dtrain) == set()


WRITES_RESULTS = """
    mkdir -p out/checkpoint-9 out/checkpoint-10 data .cache
    touch out/checkpoint-9/w out/checkpoint-10/w data/download .cache/x
    echo same > out/config; echo $RANK > out/rank; echo shard > out/shard-$RANK
    ln -sfn checkpoint-10 out/latest; ln -sfn /etc/passwd out/outside
    echo done $RANK"""


def test_fetch_brings_what_the_job_wrote_and_merges_the_nodes(dtrain):
    dtrain.rent_local(2)
    dtrain.write("code.py", "")
    dtrain.deploy_shell(WRITES_RESULTS, "--setup", "echo x > installed")
    job = dtrain.json("wait")["job"]["id"]
    done = dtrain("fetch")
    assert done.stdout == f"dtrain-results/{job}\n"
    folder = dtrain.project / done.stdout.strip()
    assert files_in(folder) == {
        "all-ranks.log", "job.log", "node-1/job.log", "out/checkpoint-10/w", "out/config",
        "out/latest", "out/rank", "node-1/out/rank", "out/shard-0", "out/shard-1",
        "out/checkpoint-9/w", "data/download",
    }  # fmt: skip
    assert (folder / "node-1/out/rank").read_text() == "1\n"
    assert "[rank 1] done 1" in (folder / "all-ranks.log").read_text()
    assert re.match(r"fetching \d+ files, \d+ B", done.stderr)
    assert "out/outside was left out" in done.stderr

    dtrain("fetch", "./out/checkpoint-9/", "picked")
    assert files_in(dtrain.project / "picked") == {"out/checkpoint-9/w"}
    assert "no node has a file at nope" in dtrain("fetch", "nope", code=1).stderr
    deploy(dtrain)
    assert not {"picked", "dtrain-results"} & set(os.listdir(dtrain.workspace(0)))


def test_named_results_may_be_patterns_or_lie_outside_the_workspace(dtrain):
    dtrain.rent_local(1)
    outside = dtrain.folder / "elsewhere"
    script = f"mkdir {outside}; touch a.pt b.pt other {outside}/model"
    dtrain.deploy_shell(script, "--results", "*.pt", outside)
    dtrain("wait")
    dtrain("fetch", "-o", "out")
    assert files_in(dtrain.project / "out") == {"a.pt", "b.pt", "elsewhere/model", "all-ranks.log"}


def test_a_slip_in_the_named_results_loses_nothing(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("mkdir outputs; touch outputs/model", "--results", "output")
    dtrain("wait")
    assert "no node has the result output" in dtrain("destroy", "-o", "out").stderr
    assert "outputs/model" in files_in(dtrain.project / "out")


@pytest.mark.parametrize("flags", [[], ["--independent"]])
def test_nodes_fetched_one_at_a_time_do_not_overwrite_each_other(dtrain, flags):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo $DTRAIN_NODE_INDEX | tee model", *flags)
    dtrain("wait")
    for index in (0, 1):
        dtrain("destroy", "--node", index, "-o", "out")
    out = dtrain.project / "out"
    assert (out / ("node-0/model" if flags else "model")).read_text() == "0\n"
    assert (out / "node-1/model").read_text() == "1\n"
    assert {"node-0.log", "node-1.log"} <= files_in(out)


def test_a_later_job_costs_an_earlier_one_none_of_its_results(dtrain):
    dtrain.rent_local(1)
    dtrain.write("model.pt", "base")
    dtrain.deploy_shell(
        "mkdir -p a/checkpoint-1000; echo tuned > model.pt; touch a/first; echo one"
    )
    dtrain("wait")
    script = "mkdir a/checkpoint-200 b; touch a/checkpoint-200/w b/second junk"
    done = dtrain.deploy_shell(script, "--results", "b", "--setup", "chmod -R u+rw .")
    dtrain("wait")
    kept = re.search(r"keeps its version as (\S+)", done.stderr)[1]
    dtrain("fetch", "-o", "named")
    assert files_in(dtrain.project / "named") == {
        "a/first", kept, "job.log.1", "b/second", "all-ranks.log"
    }  # fmt: skip
    assert (dtrain.project / "named" / kept).read_text() == "tuned\n"

    dtrain.deploy_shell("touch a/checkpoint-200/again")
    dtrain("wait")
    dtrain("fetch", "-o", "default")
    assert "a/checkpoint-200/again" in files_in(dtrain.project / "default")


def test_each_run_and_each_independent_job_has_its_own_folder(dtrain):
    dtrain.rent_local(2)
    folders = []
    for name in ("first", "second"):
        dtrain.deploy_shell(f"echo x > {name}", "--independent")
        dtrain("wait")
        folders.append(dtrain.project / dtrain.json("fetch")["folders"][0])
        results = {path for path in files_in(folders[-1]) if not path.endswith(".log")}
        assert results == {f"node-0/{name}", f"node-1/{name}"}
    assert folders[0] != folders[1]


def test_destroy_stops_the_job_and_fetches_all_that_was_never_fetched(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo x > earlier")
    dtrain("wait")
    dtrain.deploy_shell("trap 'echo x > saved; exit' TERM; echo up; sleep 1000 & wait")
    dtrain.wait_for_log("up")
    folder = dtrain.project / dtrain.json("destroy")["folders"][0]
    assert files_in(folder) == {"earlier", "saved", "job.log", "all-ranks.log"}
    assert not dtrain.workspace(0).exists()


@pytest.mark.parametrize("since", ["nothing", "a change", "the copy is deleted", "the job ended"])
def test_destroy_fetches_again_unless_the_laptop_has_it_all(dtrain, since):
    dtrain.rent_local(1)
    script = "echo x > result; echo up" + ("; sleep 1000" if since == "the job ended" else "")
    dtrain.deploy_shell(script)
    dtrain.wait_for_log("up") if since == "the job ended" else dtrain("wait")
    dtrain("fetch", "-o", "mine")
    if since == "a change":
        dtrain("run", "echo y > result")
    if since == "the copy is deleted":
        shutil.rmtree(dtrain.project / "mine")
    assert bool(dtrain.json("destroy")["folders"]) == (since != "nothing")


def test_a_node_whose_results_cannot_be_saved_is_stopped_and_not_destroyed(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo precious > result")
    wait_for((dtrain.workspace(0) / "result").exists)
    blocker = dtrain.write("dtrain-results", "a file where the folder should be")
    assert "stopped but not destroyed" in dtrain("destroy", code=1).stderr
    assert dtrain.json("status")["nodes"][0]["state"] == "no-agent"
    blocker.unlink()
    folder = dtrain.project / dtrain.json("destroy")["folders"][0]
    assert (folder / "result").exists()
