import os

import pytest

from doubles import netns
from support import Laptop


@pytest.fixture
def dtrain(tmp_path):
    laptop = Laptop(tmp_path)
    yield laptop
    laptop.close()


@pytest.fixture
def namespaces():
    if reason := netns.unavailable():
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip would hide a missing set-up step."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI: {report.longrepr}"
    return report
