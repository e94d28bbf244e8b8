import contextlib
import fcntl
import os

import pytest

from doubles.gcs import Gcs
from doubles.runpod import FakeRunPod
from doubles.vast import FakeVast
from real import containers, netns
from real.kubernetes import ControlPlane
from real.ray_cluster import RayCluster
from real.s3 import S3
from real.ssh_host import SshHost
from support import Laptop, pytorch_folders, pytorch_python
from support.scripted import Scripted
from support.spot import Run
from support.standalone import Nodes

pytest.register_assert_rewrite("support.provider_suite")

SLOW_FIXTURES = {"control_plane", "namespaces", "podman", "ray_cluster", "seaweed"}
SLOW_MARKERS = {"alone", "cross", "frameworks", "gpu", "torch"}


@pytest.fixture(autouse=True)
def turn(request, tmp_path_factory, worker_id):
    """A test marked `alone` waits until no other worker is in a test."""
    own = tmp_path_factory.getbasetemp()
    with (own if worker_id == "master" else own.parent).joinpath("turn").open("w") as lock:
        is_alone = request.node.get_closest_marker("alone")
        fcntl.flock(lock, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def dtrain(tmp_path):
    laptop = Laptop(tmp_path)
    yield laptop
    laptop.close()


@pytest.fixture
def tools(dtrain):
    """A folder at the head of PATH, for a stand-in nvidia-smi."""
    folder = dtrain.folder / "tools"
    folder.mkdir()
    dtrain.env["PATH"] = f"{folder}:{dtrain.env['PATH']}"
    del dtrain.env["CUDA_VISIBLE_DEVICES"]
    return folder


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
def runpod(dtrain, namespaces, request):
    """In a test that has `vast` too, the two share a network. Alone, it is the default provider."""
    beside = request.getfixturevalue("vast") if "vast" in request.fixturenames else None
    python = {}
    if request.node.get_closest_marker("torch"):
        python = {"shared": pytorch_folders(), "python_bin": pytorch_python().parent}
    with FakeRunPod(dtrain.folder / "runpod", beside=beside, **python) as runpod:
        dtrain.use_runpod(runpod)
        if not beside:
            dtrain.env["DTRAIN_PROVIDER"] = "runpod"
        yield runpod
        dtrain.enter = []


@pytest.fixture
def box(dtrain, vast, request):
    """A machine of the user's own, on the vast double's internet. `login` is how to reach it."""
    has_torch = request.node.get_closest_marker("torch")
    host = SshHost(dtrain.folder / "box", "box", shared=pytorch_folders() if has_torch else ())
    with contextlib.closing(host):
        host.login = f"user@{vast.plug(host)}"
        host.authorize(dtrain.public_key, "user")
        config = dtrain.folder / "ssh_config"  # ssh does not go by HOME.
        config.write_text(f"IdentityFile {dtrain.folder}/.ssh/id_ed25519\n")
        dtrain.env["DTRAIN_SSH_CONFIG"] = str(config)
        if has_torch:
            host.write("/etc/profile", f"PATH={pytorch_python().parent}:$PATH\n")
        host.start()
        yield host


@pytest.fixture
def run(dtrain, vast):
    return Run(dtrain, vast)


@pytest.fixture
def scripted(dtrain):
    return Scripted(dtrain)


@pytest.fixture
def nodes(dtrain):
    with contextlib.closing(Nodes(dtrain)) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def ray_cluster(tmp_path_factory):
    if reason := netns.unavailable():
        pytest.skip(reason)
    with RayCluster(tmp_path_factory.mktemp("ray")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    if reason := netns.unavailable():
        pytest.skip(reason)
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def s3(dtrain, seaweed):
    dtrain.env.update(seaweed.env)
    return seaweed


@pytest.fixture
def gcs(dtrain):
    with Gcs(dtrain.folder / "gcs", requires_auth=True) as server:
        dtrain.env.update(
            server.env, GOOGLE_APPLICATION_CREDENTIALS=str(server.service_account_file)
        )
        server.buckets.add("bucket")
        yield server


@pytest.fixture
def podman(dtrain):
    if reason := containers.unavailable():
        pytest.skip(reason)
    with (
        contextlib.closing(netns.Namespace()) as namespace,
        containers.Podman(dtrain.folder / "podman", namespace) as engine,
    ):
        dtrain.env.update(engine.env, DTRAIN_CONTAINER_ENGINE="podman")
        dtrain.enter = engine.enter
        yield engine
        dtrain.enter = []


def pytest_itemcollected(item):
    """What needs root or a heavy peer stays out of `make test-quick`, whatever file it is in."""
    markers = {marker.name for marker in item.iter_markers()}
    if markers & SLOW_MARKERS or SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest test goes first, or it would run on alone at the end.

    Files go by their names whatever their folders, which spreads out the slow subjects.
    """
    items.sort(key=lambda item: item.path.name)
    items.sort(key=lambda item: ("ten_faults" not in item.name, "alone" in item.keywords))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip would hide a missing set-up step."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI: {report.longrepr}"
    return report
