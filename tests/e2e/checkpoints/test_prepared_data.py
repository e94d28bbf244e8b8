"""Data that a script prepares before it trains is kept, and is not taken for its save."""

import re

import pytest

from support import pytorch_python

PREPARE = "mkdir -p data; head -c 90000 /dev/urandom >data/train.bin\n"
RESUME = ["--resume-args", "{checkpoint}"]
# It prints no steps, so they cannot tell the data from the save.
TRAIN = """
    import os, pathlib, sys, time
    attempt = int(os.environ["DTRAIN_ATTEMPT"])
    print("given", [os.path.basename(path) for path in sys.argv[1:]])
    if attempt == 2:
        pathlib.Path("model.bin").write_bytes(bytes(90000))
    print(f"at {attempt}")
    while attempt < 3:
        if os.path.exists(f"{os.environ['CONTROL']}/{attempt}"):
            sys.exit(1)
        time.sleep(0.05)
"""


@pytest.mark.torch
def test_what_comes_before_a_launcher_is_not_resumed_from(dtrain, scripted):
    dtrain.env["PATH"] = f"{pytorch_python().parent}:{dtrain.env['PATH']}"
    dtrain.write("train.py", TRAIN)
    scripted.launch(f'{PREPARE}first && commit\ntorchrun train.py "$@"', *RESUME)
    for attempt in ("1", "2"):
        scripted.reach(attempt)
        scripted.release(attempt)
    said = scripted.finish()
    assert re.findall(r"\[rank 0\] given (.*)", said) == ["[]", "[]", "['model.bin']"], said


def test_a_script_that_prepares_anew_and_dies_of_its_resume_args_starts_over(scripted):
    train = """
        first && { at compiling; exit 1; }
        [ $# = 0 ] || { echo "cannot load $1"; exit 1; }
        echo "step 1 loss 0.5"; echo trained >model.txt
    """
    scripted.launch(PREPARE + train, *RESUME)
    scripted.process.wait_to_say("committed checkpoint")
    scripted.release("compiling")
    said = scripted.finish()
    assert said.count("] cannot load") == 1, said
    assert scripted.results()["model.txt"] == "trained\n"
