"""Which save an attempt resumes from, and whose saves they are."""

import re
import shutil

import pytest

from support import AGENT, files_in, wait_for

LOADS = 'echo "loaded $(cat model optim 2>/dev/null | xargs)"\n'


def loads(said, rank=0):
    return re.findall(rf"(?m)^(?:\[rank {rank}\] )?loaded ?(.*)", said)


def test_a_save_that_pauses_is_refused_by_name_and_never_restored(scripted):
    scripted.launch(f"""{LOADS}first || exit 0
        echo 1 >model; echo 1st >optim; at one
        echo 2 >model; at paused; echo 2 >optim""")
    scripted.wait_until_safe("1st\n")
    scripted.release("one")
    scripted.process.wait_to_say(
        "not kept until it is finished: model was written but not yet optim"
    )
    scripted.lose_node(0)
    assert loads(scripted.finish()) == ["", "1 1st"]


@pytest.mark.parametrize(
    ("ending", "loaded"),
    [
        ("echo 2 >model; echo 2 >optim; exit 1", "2 2"),
        ("echo 2 >model; echo 2 >optim; kill -9 $$", "2 2"),
        ("for f in model optim; do echo 2 >new; mv new $f; done; exit 1", "2 2"),
        ("echo 2 >model; exit 1", "1 1"),
        ("echo 2 >model; exec 3>optim; kill -9 $$", "1 1"),
    ],
)
def test_a_crash_keeps_the_last_save_only_if_it_is_whole(scripted, ending, loaded):
    script = f"{LOADS}first || exit 0; echo 1 >model; echo 1 >optim; commit; {ending}"
    scripted.launch(script, settle="5s")
    assert loads(scripted.finish()) == ["", loaded]


def test_a_first_save_just_before_a_crash_is_resumed_from_as_under_torchrun(dtrain, nodes):
    script = f"cd out; {LOADS}[ -e model ] || {{ echo 1 >new; mv new model; exit 1; }}"
    flags = ["--max-restarts", 1, "--checkpoint-dir", "out", "--no-python"]
    assert loads(nodes.start_alone(*flags, "sh", "-c", script).finish()) == ["", "1"]


@pytest.mark.parametrize("ending", ["exit 0", "exit 143", "kill -9 $$"])
def test_a_save_on_term_counts_however_the_worker_then_exits(dtrain, scripted, ending):
    dtrain.write("wrapper.sh", "sh job.sh")
    script = f"""{LOADS}[ ! -e model ] || exit 0
        trap 'echo 9 >new; mv new model; {ending}' TERM; echo 1 >model; commit; at saved"""
    flags = ["--settle", "5s", *scripted.flags(script)[:-1], "wrapper.sh"]
    dtrain.rent_local(1)
    dtrain("deploy", *flags)
    dtrain.wait_for_log("at saved")
    dtrain("stop")
    dtrain("deploy", *flags)
    assert loads(dtrain.finished_logs()) == ["9"]


@pytest.mark.parametrize(("savers", "loaded"), [("0", "9"), ("0 1", "1")])
def test_a_survivors_last_save_counts_if_the_lost_node_had_no_part_in_saves(
    scripted, savers, loaded
):
    script = f"""echo "loaded $(cat shard-0)"; first || exit 0
        case "{savers}" in *$RANK*)
            trap 'echo 9 >shard-$RANK; exit' TERM; echo "1" >shard-$RANK
        esac
        commit; at saved"""
    scripted.launch(script, "-n", 2)
    scripted.process.wait_to_say("at saved", 2)
    scripted.wait_until_safe("1\n")
    scripted.lose_node(1)
    assert loads(scripted.finish()) == ["", loaded]


def test_results_hold_a_whole_save_when_term_cuts_the_last_one_short(dtrain, scripted):
    script = "trap exit TERM; cd ckpt; echo 1 >model; echo 1 >optim; commit; echo 2 >model; at half"
    scripted.launch(script, "--checkpoint-dir", "ckpt")
    scripted.reach("half")
    dtrain("stop")
    assert "the last save is NOT kept" in scripted.finish(code=1)
    home = scripted.results()
    assert home["ckpt.committed/model"] == home["ckpt.committed/optim"] == "1\n"


def test_the_log_ends_only_when_a_large_last_save_has_been_judged(dtrain, scripted):
    script = """cd ckpt; echo 1 >model; echo 1 >optim; commit; at saved
        head -c 200M /dev/zero >model; exit 3"""
    dtrain.rent_local(1)
    dtrain("deploy", "--checkpoint-dir", "ckpt", "--max-restarts", 0, *scripted.flags(script))
    waiting = dtrain.start("wait")
    waiting.wait_to_say("committed checkpoint")
    scripted.release("saved")
    assert "the last save is NOT kept" in waiting.finish(code=3)


def test_the_save_that_was_written_last_is_named_with_its_step(scripted):
    script = """first || { echo "given $2"; exit; }
        echo "step 10 loss 0.5"; at 10; echo a >resnet50_best.pt; commit
        echo "step 30 loss 0.4"; at 30
        mkdir checkpoint-best; touch checkpoint-best/training_args.bin
        echo b >last.pt; commit; exit 1"""
    scripted.launch(script, "--resume-args", "--resume {checkpoint}")
    for point in ("10", "30"):
        scripted.reach(point)
        scripted.release(point)
    said = scripted.finish()
    assert re.search(r"committed checkpoint \S+: resnet50_best.pt at step 10", said)
    assert re.search(r"attempt 2: .*from checkpoint \S+: last.pt at step 30", said)
    assert re.search(r"given /\S+/workspace/last.pt\n", said)


def test_an_explicit_commit_with_nothing_to_commit_fails(scripted):
    scripted.launch("commit || echo refused")
    assert re.search("the job has written no file\n.*refused", scripted.finish())


@pytest.mark.parametrize("loses_the_node", [False, True])
def test_an_attempt_that_dies_on_loading_falls_back_to_the_save_before(scripted, loses_the_node):
    scripted.launch(f"""{LOADS}! grep -qs bad model || exit 1; first || exit 0
        echo good >model; commit; at one; echo "bad!" >model; commit; at two; exit 1""")
    scripted.wait_until_safe("good\n")
    scripted.release("one")
    scripted.wait_until_safe("bad!\n")
    scripted.lose_node(0) if loses_the_node else scripted.release("two")
    said = scripted.finish()
    assert loads(said) == ["", "bad!", "good"]
    assert "died before it had trained on from checkpoint 1.2" in said


def test_a_file_that_was_taken_for_a_first_save_does_not_fail_the_job(scripted):
    script = """date +%N >args.json; [ -z "$1" ] || exit 1; first || exit 0
        date +%N >sample.npy; at sampled"""
    scripted.launch(script, "--resume-args=--resume")
    scripted.process.wait_to_say("committed checkpoint")
    scripted.wait_until_safe()
    scripted.lose_node(0)
    assert "starts from nothing" in scripted.finish()


def test_a_checkpoint_dir_that_the_script_does_not_save_in_is_told_of(scripted):
    flags = ["--checkpoint-dir", "ckpt", "--resume-args", "{checkpoint}"]
    scripted.launch("mkdir out; echo 1 >out/last.pt; commit", *flags)
    assert re.search("holds no save.*out/last.pt", scripted.finish())


def test_a_script_that_did_not_resume_is_told_of_and_its_save_is_kept(dtrain, scripted):
    scripted.launch("""
        steps() { for step in "$@"; do echo "step $step loss 0.5"; sleep 0.3; done; }
        if first; then steps 1 2 500; echo far >model.pt; commit; exit 1; fi
        steps 1 2 3; at trained; echo near >model.pt""")
    scripted.process.wait_to_say("--resume-args")
    scripted.release("trained")
    scripted.finish()
    assert dtrain.json("cost")["seconds"]["redoing"] > 0
    assert scripted.results() == {"model.pt": "near\n", "not-resumed-step-500/model.pt": "far\n"}


@pytest.mark.parametrize("first_ends", ["exit 0", "exit 1"])
def test_another_script_neither_resumes_nor_overwrites_a_runs_saves(dtrain, scripted, first_ends):
    dtrain.rent_local(1)
    for name, ending in [("A", first_ends), ("B", "")]:
        script = f"cd ckpt; {LOADS}echo weights of {name} >model; {ending}"
        flags = ["--checkpoint-dir", "ckpt", "--max-restarts", 0]
        dtrain("deploy", *flags, *scripted.flags(script, f"{name}.sh"), code=None)
        dtrain("wait", code=None)
    assert loads(dtrain("logs").stdout) == [""]
    dtrain("fetch", "-o", scripted.out)
    assert {"weights of A\n", "weights of B\n"} <= set(scripted.results().values())


def test_a_running_jobs_saves_are_not_given_to_the_script_that_replaces_it(dtrain, scripted):
    scripted.launch("echo weights of A >model; at saved", "--checkpoint-dir", ".")
    scripted.wait_until_safe("A\n")
    other = scripted.flags('echo "given [$DTRAIN_CHECKPOINT]"; echo weights of B >model', "B.sh")
    dtrain("deploy", "--replace", "--checkpoint-dir", ".", *other)
    assert "given []" in scripted.finish()
    assert {"weights of A\n", "weights of B\n"} <= set(scripted.results().values())


def test_a_mended_script_goes_on_from_the_nodes_and_not_from_the_laptops_files(dtrain, scripted):
    dtrain.write("saves/model", "stale\n")
    flags = ["--checkpoint-dir", "saves", "--nproc-per-node", 2]
    scripted.launch("[ $RANK = 1 ] || echo 9000 >saves/model; at saved", *flags)
    scripted.wait_until_safe("9000\n")
    dtrain("deploy", "--replace", *scripted.flags('echo "loaded $(cat saves/model) $WORLD_SIZE"'))
    assert loads(scripted.finish()) == ["9000 2"]


def test_two_folders_may_be_named(dtrain, scripted):
    dtrain.write("dtrain.yaml", "checkpoint-dir: [a, b]\n")
    script = """first || { echo "given $DTRAIN_CHECKPOINT"; exit; }
        echo 1 >a/x.pt; sleep 0.1; echo 2 >b/y.pt; sleep 0.1; echo 3 >z.pt; commit; exit 1"""
    scripted.launch(script)
    assert "/workspace/b/y.pt\n" in scripted.finish()


TEARS = f"""cd ckpt; {LOADS}[ ! -e model ] || exit 0
    echo a whole save >model; "$DTRAIN_AGENT" commit; exec 3>model; echo a >&3; kill -9 $$"""


def start_saver(nodes, *flags, **more):
    return nodes.start_alone(
        "--checkpoint-dir", "ckpt", *flags, "--no-python", "sh", "-c", TEARS, **more
    )


def test_a_project_that_was_moved_keeps_its_versions(dtrain, nodes):
    start_saver(nodes).finish(code=137)
    moved = shutil.move(dtrain.project, dtrain.folder / "moved")
    dtrain.project.mkdir()
    said = start_saver(nodes, launcher=("env", "-C", moved, AGENT, "run")).finish()
    assert loads(said) == ["a whole save"]


@pytest.mark.parametrize("name", ["record", "owner", "versions/*"])
@pytest.mark.parametrize(
    "damage", [b"", b"\xff\xff\xff", b"\x08\x63"], ids=["empty", "junk", "newer"]
)
def test_a_store_that_cannot_be_read_fails_the_job_and_is_left_alone(dtrain, nodes, name, damage):
    start_saver(nodes).finish(code=137)
    store = dtrain.project / "ckpt.dtrain/checkpoints"
    (path,) = store.glob(name)
    sound = path.read_bytes()
    path.write_bytes(damage)
    before = files_in(store)
    said = start_saver(nodes).finish(code=1)
    assert path.name in said and not loads(said) and files_in(store) == before
    path.write_bytes(sound)
    assert loads(start_saver(nodes).finish()) == ["a whole save"]


def test_an_agent_alone_refuses_another_scripts_saves_unless_told(dtrain, nodes):
    for name in ("a.sh", "b.sh"):
        dtrain.write(name, f"cd ckpt; {LOADS}echo {name} >model")

    def start(*words):
        return nodes.start_alone(
            "--checkpoint-dir", "ckpt", *words[:-1], "--no-python", "sh", words[-1]
        )

    start("a.sh").finish()
    assert "are those of a.sh" in start("b.sh").finish(code=1)
    assert loads(start("--resume", "b.sh").finish()) == ["a.sh"]


def test_a_successor_that_cannot_read_the_laptops_copy_deletes_nothing(dtrain, scripted):
    scripted.launch("echo 1 >model; at saved")
    scripted.wait_until_safe("1\n")
    scripted.process.kill()
    wait_for(lambda: scripted.process.poll() is not None)
    (manifest,) = scripted.cache.glob("versions/*")
    manifest.write_bytes(b"\xff")
    before = files_in(scripted.cache)
    assert manifest.name in dtrain("supervise", code=1).stderr
    assert files_in(scripted.cache) == before
