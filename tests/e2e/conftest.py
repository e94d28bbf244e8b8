import contextlib
import os

import pytest
from spot import Run
from standalone import Nodes

from doubles import netns
from doubles.vast import FakeVast
from support import Laptop, pytorch_folders, pytorch_python


@pytest.fixture
def dtrain(tmp_path):
    laptop = Laptop(tmp_path)
    yield laptop
    laptop.close()


@pytest.fixture
def namespaces():
    if reason := netns.unavailable():
        pytest.skip(reason)


@pytest.fixture
def vast(dtrain, namespaces, request):
    python = {}
    if request.node.get_closest_marker("torch"):
        python = {"shared": pytorch_folders(), "python_bin": pytorch_python().parent}
    with FakeVast(dtrain.folder / "vast", **python) as vast:
        dtrain.use_vast(vast)
        yield vast
        dtrain.enter = []


@pytest.fixture
def run(dtrain, vast):
    return Run(dtrain, vast)


@pytest.fixture
def nodes(dtrain):
    with contextlib.closing(Nodes(dtrain)) as nodes:
        yield nodes


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip would hide a missing set-up step."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI: {report.longrepr}"
    return report
