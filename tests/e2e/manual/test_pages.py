"""The manual: its examples run and print what it shows, and its links lead somewhere."""

import re
import shutil
import subprocess

import pytest

from doubles.vast import FakeVast
from support import (
    BUILD,
    REPOSITORY,
    final_weights,
    pytorch_folders,
    pytorch_python,
    transformers_folder,
)
from support.pages import examples_in, follow

PAGES = [
    *REPOSITORY.glob("*.md"),
    *REPOSITORY.glob("docs/**/*.md"),
    REPOSITORY / "examples/README.md",
]


@pytest.fixture
def checkout(dtrain):
    shutil.copytree(REPOSITORY / "examples", dtrain.project / "examples")
    (dtrain.project / "build").symlink_to(REPOSITORY / "build")
    return dtrain.project


@pytest.fixture
def market(dtrain, namespaces):
    """Its image has the recipe's packages and model, as its machines can download nothing."""
    models = subprocess.check_output([REPOSITORY / "scripts/find-model"], text=True).strip()
    image = {"PYTHONPATH": transformers_folder(), "HF_HUB_CACHE": models, "HF_HUB_OFFLINE": "1"}
    image.update(PIP_NO_INDEX="1", OMP_NUM_THREADS="1")
    shared = [*pytorch_folders(), models]
    with FakeVast(dtrain.folder / "vast", shared, python_bin=pytorch_python().parent) as vast:
        dtrain.use_vast(vast)
        for price, place in [(0.31, "Poland, PL"), (0.34, "Texas, US"), (0.38, "Quebec, CA")]:
            vast.add_offer(dph_base=price, geolocation=place, login_variables=image)
        yield vast
        dtrain.enter = []


@pytest.mark.torch
@pytest.mark.static
def test_the_tutorial_leads_from_nothing_to_a_fine_tuned_model(dtrain, checkout, market):
    shutil.rmtree(dtrain.folder / ".ssh")
    dtrain.env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    key = dtrain.env.pop("VAST_API_KEY")
    dtrain.env["PATH"] = "/usr/bin:/bin"
    examples = examples_in(REPOSITORY / "docs/tutorial.md")
    follow(dtrain, [(line.replace("YOUR-KEY", key), shown) for line, shown in examples], checkout)
    results = dtrain.folder / "first-run/results"
    assert (results / "adapter/adapter_model.safetensors").stat().st_size > 1e6
    before, after = (results / "answers.txt").read_text().splitlines()
    assert "taken away" in after and "taken away" not in before
    assert len(market.instances) == 1 and market.ledger.open() == []


@pytest.mark.torch
@pytest.mark.static
def test_the_readme_shows_what_launch_prints(dtrain, checkout, market):
    dtrain.env["PATH"] += f":{BUILD}/bin"
    follow(dtrain, examples_in(REPOSITORY / "README.md"), checkout)
    [log] = checkout.glob("dtrain-results/*/all-ranks.log")
    assert final_weights(log.read_text(), ranks=2) and market.ledger.open() == []


def run_recipe(dtrain, checkout, name):
    """Returns its results."""
    dtrain.env["PATH"] = f"{BUILD}/bin:{pytorch_python().parent}:{dtrain.env['PATH']}"
    dtrain.env.update(PYTHONPATH=transformers_folder(), OMP_NUM_THREADS="1")
    examples = examples_in(REPOSITORY / "examples/README.md")
    follow(dtrain, [example for example in examples if f"{name}/" in example[0]], checkout)
    [results] = checkout.glob("dtrain-results/*")
    return results


@pytest.mark.torch
def test_the_lightning_recipe_learns(dtrain, checkout):
    results = run_recipe(dtrain, checkout, "lightning")
    assert float(re.search(r"accuracy: (\S+)", (results / "all-ranks.log").read_text())[1]) > 0.9
    assert list(results.glob("ckpt/epoch=9-step=320.ckpt"))  # each node has had half the batches


@pytest.mark.torch
def test_the_sweep_recipe_ranks_four_trials(dtrain, checkout):
    results = run_recipe(dtrain, checkout, "sweep")
    assert (results / "trials.csv").read_text().count("succeeded") == 4
    assert len({path.read_bytes() for path in results.glob("trial-*/ckpt/latest.pt")}) == 4


@pytest.mark.torch
def test_the_low_traffic_recipe_learns(dtrain, checkout):
    log = (run_recipe(dtrain, checkout, "low-traffic") / "all-ranks.log").read_text()
    losses = [float(loss) for loss in re.findall(r"loss=(\S+)", log)]
    assert losses[-1] < losses[0] - 2


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
