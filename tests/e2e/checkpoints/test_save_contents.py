"""What PyTorch's files hold decides which of them is the save, whatever their names and sizes."""

import re
import subprocess

import pytest

from support import pytorch_python, transformers_folder

pytestmark = pytest.mark.torch

MAKE_FILES = """
import sys, torch
sys.path.append(sys.argv[1])
from safetensors.torch import save_file

model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(200)])
optimizer = torch.optim.SGD(model.named_parameters(), lr=0.1, weight_decay=0.1)
weights, large = model.state_dict(), torch.zeros(1 << 20)
save = {"a": weights, "b": optimizer.state_dict(), "step": 10}
torch.save(save, "both")
torch.save(save, "both-protocol-4", pickle_protocol=4)
torch.save(weights, "weights")
torch.save({name: value.cpu() for name, value in weights.items()}, "plain-weights")
torch.save(torch.nn.ParameterDict({"w": torch.zeros(8)}).state_dict(), "parameters")
torch.save(model, "module")
torch.save(optimizer.state_dict(), "optimizer")
torch.save({"logits": large, "sample_metadata": [], "step": 10}, "predictions")
torch.save({"step": 10, "random": torch.get_rng_state()}, "counters")
save_file(weights, "safe-weights")
save_file({"embeddings": large}, "safe-predictions")
"""

# Each is KIND:NAME, in the order of writing, and "|" is a minute of training and a commit.
LAYOUTS = [
    ("both:out/a.pt | predictions:out/b.pt", "out/a.pt"),
    ("both:out/a.pt predictions:out/b.pt", "out/a.pt"),
    ("both:out/a.pt weights:out/b.pt", "out/a.pt"),
    ("both:out/a.pt | module:export/b.pt | safe-weights:export/c.safetensors", "out/a.pt"),
    ("both-protocol-4:a.pt | weights:b.pt", "a.pt"),
    ("weights:a.pt | predictions:b1.pt | predictions:b2.pt | predictions:b3.pt", "a.pt"),
    ("plain-weights:a.pt | safe-predictions:b.safetensors", "a.pt"),
    ("parameters:a.pt | predictions:b.pt", "a.pt"),
    ("safe-weights:a.safetensors | predictions:b.pt", "a.safetensors"),
    ("both:best.pt | predictions:b.pt", "best.pt"),
    ("weights:out/a.pt optimizer:out/b.pt | predictions:eval/c.pt", "out"),
    ("weights:out/a.pt counters:out/b.pt", "out"),
    ("weights:out/a.pt predictions:out/b.pt", "out/a.pt"),
    ("weights:out/a.pt | optimizer:out/b.pt", "out"),
    ("optimizer:out/a.pt | weights:out/b.pt", "out"),
    ("parameters:out/model_1.pt parameters:out/ema_1.pt", "out/model_1.pt"),
    ("weights:out/model_1.pt | weights:out/ema_1.pt", "out/model_1.pt"),
    ("both:a.pt | both:b.pt", "b.pt"),
]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    command = [pytorch_python(), "-c", MAKE_FILES, transformers_folder()]
    subprocess.run(command, cwd=folder, check=True, timeout=180)
    return folder


@pytest.mark.parametrize("layout, wanted", LAYOUTS)
def test_a_file_that_holds_less_than_the_save_is_not_resumed_from(
    scripted, samples, layout, wanted
):
    script = 'first || { echo "given $1"; exit; }\nmkdir out export eval\n'
    rounds = layout.split("|")
    for step, files in enumerate(rounds, 1):
        script += f'echo "step {step} loss 0.5"; at {step}\n'
        for kind, name in (file.split(":") for file in files.split()):
            script += f"cp {samples / kind} {name}; touch -d '{step} minutes' {name}\n"
        script += "commit\n"
    scripted.launch(script + "exit 1", "--resume-args", "{checkpoint}")
    for step in range(1, len(rounds) + 1):
        scripted.reach(step)
        scripted.release(str(step))
    said = scripted.finish()
    assert re.findall(r"given /\S+/workspace/(\S+)\n", said) == [wanted], said
