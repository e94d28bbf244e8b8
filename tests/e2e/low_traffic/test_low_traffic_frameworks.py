"""Other people's training loops under --low-traffic, each on two nodes."""

import re

import pytest

from support import final_weights
from support.low_traffic import WORKERS, framework_env, rounds_in, run

pytestmark = pytest.mark.torch

FINGERPRINT = """
import hashlib

def fingerprint(tensors):
    listed = str([tensor.tolist() for _, tensor in sorted(tensors.items())])
    return hashlib.sha256(listed.encode()).hexdigest()
"""


def run_with(dtrain, nodes, source, *arguments, flags=()):
    dtrain.write("train.py", FINGERPRINT + source)
    return run(nodes, "--mesh", "on", *flags, "train.py", *arguments, env=framework_env())


def test_a_loop_like_nanogpts_learns_what_only_the_other_node_has_seen(dtrain, nodes):
    said = run_with(dtrain, nodes, (WORKERS / "nanogpt_habits.py").read_text(), 120)
    losses = [float(loss) for loss in re.findall(r"other rank's tokens (\S+)", said)]
    assert final_weights(said, ranks=2) and losses[0] > 3 and losses[-1] < 0.5
    assert "still waits" not in said


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_the_trainers_last_checkpoint_has_every_nodes_last_step(dtrain, nodes, tuning):
    source = (WORKERS / "hf_trainer.py").read_text().partition("if __name__")[0]
    if tuning == "lora":
        source = source.replace(
            "model=GPT2LMHeadModel(config)",
            "model=get_peft_model(GPT2LMHeadModel(config), LoraConfig(task_type='CAUSAL_LM'))",
        ).replace("import torch\n", "import torch\nfrom peft import LoraConfig, get_peft_model\n")
    source += """    import glob, safetensors.torch
    trainer.accelerator.wait_for_everyone()
    saved = safetensors.torch.load_file(*glob.glob("out/checkpoint-23/*model.safetensors"))
    own = {name.replace(".default", ""): each for name, each in trainer.model.named_parameters()}
    print("final weights", fingerprint(own))
    print("is saved:", all(own[name].equal(each) for name, each in saved.items()))

main()
"""
    arguments = ["--output_dir", "out", "--max_steps", 23, "--save_steps", 20, "--bf16"]
    arguments += ["--logging_steps", 10, "--gradient_accumulation_steps", 2]
    said = run_with(dtrain, nodes, source, *arguments, flags=["--sync-every", 8])
    assert final_weights(said, ranks=2) and said.count("is saved: True") == 2
    assert rounds_in(said) in (4, 5) and "still waits" not in said


def test_accelerate_with_a_compiled_wrapper(dtrain, nodes):
    source = (WORKERS / "accelerate_script.py").read_text()
    source = source.replace("cpu=True", "cpu=True, dynamo_backend='eager'")
    source += "print('final weights', fingerprint(dict(model.named_parameters())))"
    said = run_with(dtrain, nodes, source)
    assert final_weights(said, ranks=2) and "still waits" not in said
    learnt = [float(weight) for weight in re.findall(r"has learnt (\S+)", said)]
    assert learnt == pytest.approx([3, 3], abs=0.05)


def test_lightnings_last_checkpoint_has_every_nodes_last_step(dtrain, nodes):
    source = (WORKERS / "lightning_script.py").read_text()
    source = source.replace("barebones=True", "logger=False, accumulate_grad_batches=2")
    source += """
saved = torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"]
print("final weights", fingerprint(saved))
print("final weights", fingerprint(dict(model.named_parameters())))
"""
    said = run_with(dtrain, nodes, source, flags=["--sync-every", 7])
    assert final_weights(said, ranks=4) and "still waits" not in said
    learnt = [float(weight) for weight in re.findall(r"has learnt (\S+)", said)]
    assert learnt == pytest.approx([3, 3], abs=0.3)
