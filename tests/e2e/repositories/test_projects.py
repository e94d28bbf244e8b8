"""Projects as they are laid out, and the hints for what they lack."""

import subprocess

import pytest

from support import files_in, pytorch_python

pytestmark = pytest.mark.quick

LOCAL = ["launch", "--provider", "local", "--output", "out"]


def test_a_module_runs_from_the_root_or_from_src(dtrain):
    for folder in ("", "src/"):
        package = f"pkg{len(folder)}"
        dtrain.write(f"{folder}{package}/__init__.py", "")
        dtrain.write(f"{folder}{package}/model.py", "SIZE = 3")
        dtrain.write(
            f"{folder}{package}/train.py",
            "import sys\nfrom . import model\nprint(model.SIZE, sys.argv[1:])",
        )
        assert "3 ['--lr', '1']" in dtrain(*LOCAL, "-m", f"{package}.train", "--", "--lr", 1).stdout
    assert "as in -m pkg.train" in dtrain(*LOCAL, "--script", "pkg0/train.py", code=1).stderr
    assert "has no module pkg0.trian" in dtrain(*LOCAL, "-m", "pkg0.trian", code=2).stderr


def test_a_replacement_inherits_the_module(dtrain):
    dtrain.write("pkg/train.py", "import sys\nprint('given', sys.argv[1:])")
    dtrain.rent_local(1)
    dtrain("deploy", "-m", "pkg.train", "--", "--lr", 1)
    dtrain("deploy", "--replace", "--", "--lr", 2)
    assert "given ['--lr', '2']" in dtrain.finished_logs()


def test_a_script_in_scripts_finds_the_projects_files_and_its_own(dtrain):
    dtrain.write("pkg/__init__.py", "NAME = 'package'")
    dtrain.write("configs/base.yaml", "of the project")
    dtrain.write("scripts/own.yaml", "of the script")
    dtrain.write("scripts/shards/0", "data")
    dtrain.write(".gitignore", "shards/")
    dtrain.write(
        "scripts/train.py",
        "import pkg, sys\nprint(pkg.NAME, *(open(p).read() for p in sys.argv[1:]))",
    )
    paths = ["configs/base.yaml", "own.yaml", "shards/0"]
    done = dtrain(*LOCAL, "--data", "scripts/shards", "--script", "scripts/train.py", "--", *paths)
    assert "package of the project of the script data" in done.stdout


def test_a_name_that_both_folders_have_still_means_the_scripts(dtrain):
    dtrain.write("config.yaml", "of the project")
    dtrain.write("scripts/config.yaml", "of the script")
    dtrain.write("scripts/train.py", "print(open('config.yaml').read())")
    done = dtrain(*LOCAL, "--script", "scripts/train.py")
    assert "of the script" in done.stdout and "--workdir" in done.stderr


def test_a_folder_of_projects_named_src_is_not_sent(dtrain):
    dtrain.write("src/mine/train.py", "import os\nprint(os.listdir())")
    dtrain.write("src/another/private.txt", "")
    subprocess.run(["git", "init", "-q", dtrain.project / "src/mine"], check=True)
    assert "another" not in dtrain(*LOCAL, "--script", "src/mine/train.py").stderr


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("import wandbx", "--setup 'pip install wandbx'"),
        ("open('data/train.bin')", "add --data data"),
        ("import os\nopen(os.path.abspath('data/train.bin'))", "add --data data"),
    ],
)
def test_what_is_missing_gets_a_hint_and_no_restart(dtrain, source, hint):
    dtrain.write(".gitignore", "data/")
    dtrain.write("data/train.bin", "")
    dtrain.write("train.py", source)
    said = dtrain(*LOCAL, "--script", "train.py", code=1).stderr
    assert hint in said and "restart" not in said


def test_an_import_error_that_was_caught_is_no_reason_to_give_up(dtrain):
    source = (
        "import traceback\ntry:\n import apex\nexcept ImportError:\n traceback.print_exc()\n1 / 0"
    )
    dtrain.write("train.py", source)
    said = dtrain(*LOCAL, "--max-restarts", 1, "--script", "train.py", code=1).stderr
    assert "restart 1 of 1" in said and "--setup" not in said


def test_arguments_without_a_break_get_a_hint(dtrain):
    dtrain.write("train.py", "")
    dtrain.write("base.yaml", "")
    said = dtrain("launch", "--script", "train.py", "--batch-size", 8, code=2).stderr
    assert "--script train.py -- --batch-size 8" in said
    assert "-- base.yaml" in dtrain("launch", "--script", "train.py", "base.yaml", code=2).stderr
    assert "--script train.py" in dtrain("launch", "train.py", code=2).stderr


def test_then_runs_once_after_a_success_and_its_files_come_home(dtrain):
    dtrain.write("train.py", "open('model.txt', 'w').write('7')")
    flags = ["-n", 2, "--then", "echo evaluating; cp model.txt score.txt", "--script", "train.py"]
    assert dtrain(*LOCAL, *flags).stdout.count("evaluating") == 1
    assert (dtrain.project / "out/score.txt").read_text() == "7"


def test_a_failing_then_keeps_the_results_and_does_not_train_again(dtrain):
    dtrain.write("train.py", "print('training')\nopen('model.txt', 'w').write('7')")
    done = dtrain(*LOCAL, "--then", "exit 5", "--script", "train.py", code=5)
    assert done.stdout.count("] training") == 1 and "--then exited with code 5" in done.stderr
    assert (dtrain.project / "out/model.txt").read_text() == "7"


def test_then_does_not_follow_a_failure(dtrain):
    flags = ["--max-restarts", 0, "--then", "echo evaluating"]
    assert "evaluating" not in dtrain(*LOCAL, *flags, "--", "false", code=1).stdout


def test_a_failed_try_asks_no_provider_and_changes_no_file(dtrain):
    dtrain.write(".gitignore", "data/")
    dtrain.write("data/train.bin", "")
    dtrain.write("train.py", "open('written', 'w')\nopen('data/train.bin')")
    before = files_in(dtrain.project)
    said = dtrain("launch", "--try", "--script", "train.py", code=1).stderr
    assert "nothing was rented" in said and "add --data data" in said and "vast" not in said
    assert files_in(dtrain.project) == before and not list(dtrain.home.glob("try-*"))


@pytest.mark.torch
@pytest.mark.parametrize(
    "need", ["cuda.set_device(0)", "zeros(1).cuda()", "distributed.init_process_group('nccl')"]
)
def test_a_try_that_lacks_only_a_gpu_is_no_failure(dtrain, need):
    dtrain.env["PATH"] = f"{pytorch_python().parent}:{dtrain.env['PATH']}"
    dtrain.write("train.py", f"import torch\ntorch.{need}")
    said = dtrain(*LOCAL, "--try", "--dry-run", "--script", "train.py").stderr
    assert "as far as needing a GPU" in said


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("nccl2 requires at least one CUDA device", 0),
        ("Found no NVIDIA driver on your system.", 0),
        ("ProcessGroupNCCL is only supported with GPUs, no GPUs found!", 0),
        ("Could not run 'aten::empty' with arguments from the 'CUDA' backend.", 0),
        ("a typo", 1),
        ("name 'NUM_GPUS' is not defined", 1),
        ("CUDA_HOME is not set", 1),
        ("No such file or directory: 'configs/GPU.yaml'", 1),
    ],
)
def test_a_try_goes_by_what_the_exception_speaks_of(dtrain, error, code):
    dtrain.write("train.py", f"print('CUDA is not available')\nraise RuntimeError({error!r})")
    dtrain(*LOCAL, "--try", "--dry-run", "--script", "train.py", code=code)


def test_a_try_ends_at_the_first_step_and_the_launch_goes_on(dtrain):
    dtrain.write("data/train.bin", "rows")
    source = """
        import os, time
        open("data/cache", "w")
        print("step 1 loss 2.0", open("data/train.bin").read())
        if "/try-" in os.getcwd():
            time.sleep(1000)
    """
    dtrain.write("train.py", source)
    done = dtrain(*LOCAL, "--try", "--data", "data", "--script", "train.py")
    assert "has made its first step" in done.stderr and "loss 2.0 rows" in done.stdout
    assert not (dtrain.project / "data/cache").exists()
