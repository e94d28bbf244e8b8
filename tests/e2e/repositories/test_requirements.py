"""The setup that a project gets by itself, and the environment that any setup makes."""

import subprocess
import zipfile

import pytest

from support import launchers_folder, pytorch_python

SHOW = (
    "import helper, torch, sys\nprint('has', helper.NAME, 'in', sys.prefix, 'and', torch.__file__)"
)
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["helper", "torch>=2"]\n'


def make_wheel(folder, name, version, *needs):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    required = "".join(f"Requires-Dist: {one}\n" for one in needs)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"NAME = '{name} {version}'")
        wheel.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{required}",
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def rented(dtrain, vast):
    """With an index that has a newer PyTorch than the image, and the image's own with its CUDA."""
    ask = "import importlib.metadata as m; print(m.version('torch').split('+')[0])"
    version = subprocess.check_output([pytorch_python(), "-c", ask], text=True).strip()
    wheels = dtrain.project / "wheels"
    make_wheel(wheels, "helper", "1.0")
    make_wheel(wheels, "cudalibs", "1.0")
    for one in (version, "99.0"):
        make_wheel(wheels, "torch", one, "cudalibs")
    dtrain.write("train.py", SHOW)
    dtrain.rent_vast(vast, 1)
    return version


def deploy(dtrain, *flags, with_uv):
    """uv alone is told of the wheels, if it is to be used."""
    variables = ["PIP_NO_INDEX=1", "PIP_FIND_LINKS=/workspace/wheels"]
    if with_uv:
        path = f"{pytorch_python().parent}:{launchers_folder()}/bin:/usr/bin:/bin"
        variables = ["PIP_NO_INDEX=1", "UV_FIND_LINKS=/workspace/wheels", f"PATH={path}"]
    said = dtrain("deploy", *(f"--env={one}" for one in variables), *flags, "--script", "train.py")
    return said.stdout + said.stderr, dtrain.finished_logs()


def assert_keeps_the_images_torch(dtrain, log):
    assert (
        "has helper 1.0 in /workspace/.venv" in log and "/workspace" not in log.split(" and ")[-1]
    )
    assert (
        dtrain("run", "python -c 'import helper'; ls .venv/lib/*/site-packages").stdout.count(
            "cudalibs"
        )
        == 0
    )


@pytest.mark.torch
@pytest.mark.parametrize("with_uv", [False, True])
@pytest.mark.parametrize("file", ["requirements.txt", "pyproject.toml"])
def test_requirements_are_installed_beside_the_images_torch(dtrain, rented, file, with_uv):
    dtrain.write(file, PROJECT if file == "pyproject.toml" else "\ufeffhelper\r\ntorch>=2\r\n")
    said, log = deploy(dtrain, with_uv=with_uv)
    assert f"installing what {file} asks for" in said
    assert ("installing with uv" in said) == with_uv
    assert_keeps_the_images_torch(dtrain, log)


@pytest.mark.torch
@pytest.mark.parametrize("fits", [True, False])
def test_a_lock_gets_its_own_torch_only_if_the_images_is_another(dtrain, rented, fits):
    wanted = rented if fits else "99.0"
    links = '[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'
    dtrain.write("pyproject.toml", PROJECT.replace(">=2", f"=={wanted}") + links)
    lock = [f"{launchers_folder()}/bin/uv", "lock", "--offline", "--python", pytorch_python()]
    subprocess.run(lock, cwd=dtrain.project, env=dtrain.env, check=True)
    said, log = deploy(dtrain, with_uv=True)
    assert "installing what uv.lock asks for" in said
    if fits:
        assert_keeps_the_images_torch(dtrain, log)
    else:
        assert "and /workspace/.venv" in log


def test_an_empty_setup_installs_nothing(dtrain, vast):
    dtrain.write("requirements.txt", "no-such-package")
    dtrain.rent_vast(vast, 1)
    assert "installing" not in dtrain.deploy_shell("echo ran", "--setup", "").stderr
    assert "ran" in dtrain.finished_logs()


@pytest.mark.quick
def test_nothing_is_installed_unasked_on_the_users_own_machine(dtrain):
    dtrain.write("requirements.txt", "no-such-package")
    assert "ran" in dtrain("launch", "--provider", "local", "--", "echo", "ran").stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    ("setup", "folder"),
    [
        ("python -m venv --without-pip env", "workspace/env"),
        ("python -m venv --without-pip ../far && . ../far/bin/activate # it stays", "far"),
    ],
)
def test_workers_and_commands_use_the_environment_that_setup_made(dtrain, setup, folder):
    dtrain.rent_local(1)
    prefix = str(dtrain.workspace(0).parent / folder)
    for _ in range(2):  # the second time, setup is skipped
        dtrain.deploy_python("import sys\nprint(sys.prefix)", "--setup", setup)
        assert prefix in dtrain.finished_logs()
    assert prefix in dtrain("run", "python -c 'import sys; print(sys.prefix)'").stdout
    dtrain("deploy", "--script", "train.py")
    assert prefix not in dtrain.finished_logs()


@pytest.mark.torch
def test_a_host_of_ones_own_among_rented_ones_gets_none(dtrain, rented, box):
    dtrain("rent", "--provider", "ssh", box.login)
    dtrain.write("requirements.txt", "helper\n")
    dtrain.write(
        "train.py", "import importlib.util as u; print('has', bool(u.find_spec('helper')))"
    )
    _, log = deploy(dtrain, with_uv=False)
    assert "[rank 0] has True" in log and "[rank 1] has False" in log
    assert "requirements.txt is not installed here" in dtrain("logs").stderr
