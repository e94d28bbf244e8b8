"""What is kept of a job's files when a node is lost, and what comes home. No flag asks for it."""

import os
import re
import sqlite3
from contextlib import closing

import pytest

from support import files_in, wait_for
from support.scripted import contents_of
from support.spot import offer_machines

pytestmark = pytest.mark.quick


def test_files_of_any_name_and_place_outlast_a_lost_node(scripted):
    scripted.launch("""
        if first; then
            mkdir -p ckpt data runs
            echo best >best.pt; echo model >ckpt/model.out; echo loader >ckpt/loader.jsonl
            echo predictions >data/p.csv
            for row in 1 2; do echo "row $row" >>runs/metrics.csv; done
            at saved
        fi
        echo "row 3" >>runs/metrics.csv""")
    scripted.wait_until_safe("best\n", "model\n", "loader\n", "predictions\n", "row 2\n")
    scripted.lose_node(0)
    scripted.finish()
    assert scripted.results() == {
        "best.pt": "best\n",
        "ckpt/model.out": "model\n",
        "ckpt/loader.jsonl": "loader\n",
        "data/p.csv": "predictions\n",
        "runs/metrics.csv": "row 1\nrow 2\nrow 3\n",
    }


@pytest.mark.parametrize(
    ("shows_steps", "pause"), [(True, 0.2), (False, 0.2), (True, 0.12), (True, 0.01)]
)
@pytest.mark.parametrize(
    "sample",
    ["echo x >$step.png; rm -f last.png; ln -s $step.png last.png", "mktemp -p . >/dev/null"],
    ids=["link", "new names"],
)
@pytest.mark.slow
def test_a_stream_of_samples_holds_up_no_save(scripted, sample, shows_steps, pause):
    scripted.launch(
        f"""step=0
        while sleep {pause}; do
            step=$((step + 1)); {"echo step $step loss 1" if shows_steps else ":"}; {sample}
            [ $step != 3 ] || echo weights >model.pt
        done""",
        settle="1s",
    )
    wait_for(lambda: b"weights\n" in contents_of(scripted.cache), "the save on the laptop")


def test_a_file_of_the_code_that_the_job_changed_goes_on_with_its_save(dtrain, scripted):
    dtrain.rent_local(1)
    dtrain.write("config", "original\n")
    script = """cat config; [ ! -e model.pt ] || exit 1
        echo changed >config; sleep 0.6; echo 1 >model.pt; commit; exit 1"""
    flags = ["--settle", "300ms", "--max-restarts", 0, *scripted.flags(script)]
    for expected in ("original", "changed", "edited"):
        if expected == "edited":
            dtrain.write("config", "edited\n")
        dtrain("deploy", *flags, code=None)
        dtrain("wait", code=1)
        assert dtrain("logs", "--raw").stdout.split()[0] == expected
        dtrain("fetch")


def test_every_checkpoint_comes_home_but_no_cache_or_environment(scripted):
    scripted.launch("""
        mkdir -p o/checkpoint-1 o/checkpoint-2 .cache env tagged
        touch o/checkpoint-1/m o/checkpoint-2/m .cache/x env/pyvenv.cfg tagged/CACHEDIR.TAG""")
    scripted.finish()
    assert set(scripted.results()) == {"o/checkpoint-1/m", "o/checkpoint-2/m"}


def test_named_results_never_drop_the_newest_save(scripted):
    script = "mkdir ckpt; touch other; echo 1 >ckpt/1.pt; commit; echo 2 >ckpt/2.pt; echo r >report"
    scripted.launch(script, "--results", "report")
    scripted.finish()
    assert scripted.results() == {"report": "r\n", "ckpt/2.pt": "2\n"}


def test_what_is_written_through_a_link_is_kept(dtrain, scripted):
    scripted.launch(f"""
        scratch={dtrain.folder}/scratch
        if first; then mkdir $scratch; ln -s $scratch out; echo early >out/a; at saved; fi
        echo late >out/b""")
    scripted.wait_until_safe("early\n")
    (dtrain.folder / "scratch").rename(dtrain.folder / "went-with-the-node")
    scripted.lose_node(0)
    scripted.finish()
    assert scripted.results() == {"out/a": "early\n", "out/b": "late\n"}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_open_database_is_kept_and_holds_up_no_save(dtrain, scripted, journal):
    dtrain.write(
        "track.py",
        f"""
        import pathlib, sqlite3, time
        tracker = sqlite3.connect("mlflow.db")
        tracker.execute("pragma journal_mode = {journal}")
        with tracker:
            tracker.execute("create table runs as select 'done' as state")
        tracker.execute("insert into runs values ('never committed')")
        pathlib.Path("model.pt").write_text("weights")
        time.sleep(1000)""",
    )
    scripted.launch("! first || python3 track.py")
    scripted.wait_until_safe("weights")
    scripted.lose_node(0)
    scripted.finish()
    assert scripted.results()["model.pt"] == "weights"
    with closing(sqlite3.connect(scripted.out / "mlflow.db")) as tracker:
        assert tracker.execute("select state from runs").fetchall() == [("done",)]


@pytest.mark.parametrize("lost", [0, 1])
def test_ranks_that_write_one_name_each_keep_their_copy(scripted, lost):
    scripted.launch(
        """echo "start of $RANK" >>rows; if first; then echo "state of $RANK" >state; at saved; fi
        cat state >>rows""",
        *["-n", 2],
    )
    scripted.wait_until_safe("state of 0\n", "state of 1\n", "start of 0\n", "start of 1\n")
    scripted.lose_node(lost)
    scripted.finish()
    home = scripted.results()
    assert len(home) == 4
    for rank in (0, 1):
        (name,) = (name for name, text in home.items() if text == f"state of {rank}\n")
        rows = home[name.replace("state", "rows")]
        assert rows == f"start of {rank}\nstart of {rank}\nstate of {rank}\n"
    assert home["state"] == "state of 0\n"


def test_a_file_that_grows_travels_by_its_tail(dtrain, scripted):
    scripted.launch("seq 2000000 >>rows; at long; echo tail >>rows; at longer")
    scripted.wait_until_safe("2000000\n")
    before = dtrain.json("cost")["checkpoint_traffic_bytes"]
    scripted.release("long")
    scripted.wait_until_safe("tail\n")
    assert dtrain.json("cost")["checkpoint_traffic_bytes"] - before < 1000 < before
    scripted.release("longer")
    scripted.finish()
    assert scripted.results()["rows"].endswith("\n2000000\ntail\n")


DOWNLOADS = """
    mkdir corpus; truncate -s 1100M corpus/train.bin; sleep 0.1
    head -c 1 corpus/train.bin >/dev/null
    for step in 1 2 3; do echo "step $step loss 0.5"; sleep 0.1; done
    echo weights >model.pt; at saved"""


def test_bulk_that_was_made_before_training_is_named_and_left(scripted):
    scripted.launch(DOWNLOADS)
    scripted.process.wait_to_say(r"corpus\S* \(1.1 GiB\) was made before the first step")
    scripted.wait_until_safe("weights\n")
    assert contents_of(scripted.cache) == [b"weights\n"]
    scripted.release("saved")
    scripted.finish()
    assert set(scripted.results()) == {"model.pt"}


def test_bulk_comes_home_when_it_is_asked_for(dtrain, scripted):
    dtrain.rent_local(1)
    scripted.release("saved")
    dtrain("deploy", "--results", "corpus", *scripted.flags(DOWNLOADS))
    dtrain("wait")
    dtrain("fetch", "-o", scripted.out)
    assert (scripted.out / "corpus/train.bin").stat().st_size == 1100 << 20
    (scripted.out / "corpus/train.bin").unlink()


def test_a_model_outside_a_rented_workspace_is_restored_and_comes_home(dtrain, vast, run):
    offer_machines(vast, 2)
    script = """if [ $DTRAIN_ATTEMPT = 1 ]; then
            mkdir -p /tmp/x /root/.cache/hub; echo secret >/root/.netrc; echo c >/root/.cache/hub/c
            echo weights >/tmp/x/model.pt; sleep 1000
        fi; cp /tmp/x/model.pt /root/final.pt"""
    flags = ["--spot", "--settle", "300ms", "--output", "out"]
    launch = dtrain.start("launch", *flags, "--", "sh", "-c", script)
    launch.wait_to_say("committed checkpoint")
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a safe version")
    run.delete(run.machine(0))
    launch.finish()
    assert files_in(dtrain.project / "out/outside-workspace") == {
        "tmp/x/model.pt": b"weights\n",
        "root/final.pt": b"weights\n",
    }


@pytest.mark.slow
def test_supervise_begins_to_keep_the_files_of_a_plain_deploy(dtrain, scripted):
    dtrain.rent_local(1)
    dtrain("deploy", *scripted.flags("if first; then echo early >a; at saved; fi; echo late >b"))
    dtrain.wait_for_log("at saved")
    scripted.process = dtrain.start("supervise", "--output", scripted.out)
    scripted.wait_until_safe("early\n")
    scripted.lose_node(0)
    scripted.finish()
    assert scripted.results() == {"a": "early\n", "b": "late\n"}


def test_a_later_job_reads_earlier_files_and_cannot_overwrite_them(dtrain):
    dtrain.rent_local(1)
    for script in ("echo A >model; echo A >notes", "cat model notes; echo B >model"):
        dtrain.deploy_shell(script)
        log = dtrain.finished_logs("--raw")
    assert log.split() == ["A", "A"]
    dtrain("fetch", "-o", "out")
    home = files_in(dtrain.project / "out")
    (earlier,) = (name for name in home if name.startswith("before-"))
    assert (home["model"], home["notes"], home[earlier]) == (b"B\n", b"A\n", b"A\n")


def test_status_and_the_receipt_say_what_is_at_risk_and_what_was_lost(dtrain, scripted):
    scripted.launch("if first; then echo 1 >model.pt; at saved; fi")
    scripted.wait_until_safe("1\n")
    wait_for(lambda: dtrain.json("status")["job"]["unsafe_s"] > 3)
    assert re.search(r"\d+s of work not yet safe", dtrain("status").stdout)
    scripted.lose_node(0)
    assert re.search(r"\n *lost +\d+s", scripted.finish())


def test_copies_to_the_laptop_stop_at_their_share_of_the_rent(dtrain, vast):
    offer_machines(vast, 1, inet_up_cost=10)  # a GB, so that 3 MB cost more than an hour's share
    script = """for save in 1 2 3; do head -c 3M /dev/urandom >model.pt; $DTRAIN_AGENT commit
        echo "saved $save"; until [ -e /run/go-$save ]; do sleep 0.05; done; done"""
    launch = dtrain.start("launch", "--spot", "--output", "out", "--", "sh", "-c", script)
    launch.wait_to_say("committed checkpoint")
    safe = wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a safe version")
    (machine,) = vast.live()
    machine.host.path("/run/go-1").touch()
    wait_for(lambda: "tenth of the rent" in dtrain("status").stdout, "the copies to wait")
    machine.host.path("/run/go-2").touch()
    launch.wait_to_say("saved 3")
    assert dtrain.json("status")["job"]["safe_checkpoint"] == safe
    machine.host.path("/run/go-3").touch()
    launch.finish()
    assert os.path.getsize(dtrain.project / "out/model.pt") == 3 << 20


def test_a_restore_that_makes_progress_outlasts_the_barriers_timeout(dtrain, vast, run):
    offer_machines(vast, 2)
    script = "[ -e m.pt ] && exit; head -c 20M /dev/urandom >m.pt; $DTRAIN_AGENT commit; sleep 1000"
    launch = dtrain.start("launch", "--spot", "--barrier-timeout", "10s", "--", "sh", "-c", script)
    launch.wait_to_say("committed checkpoint")
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a safe version")
    vast.laptop.run("tc qdisc add dev eth0 root tbf rate 8mbit burst 32kb latency 500ms")
    run.delete(run.machine(0))
    assert "from checkpoint 1.1" in launch.finish()
