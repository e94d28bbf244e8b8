"""The wheels, archives and Debian packages that `make test` has built.

`make check-install` goes further, and installs them on new systems.
"""

import contextlib
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from real.terminal import Terminal
from support import REPOSITORY, launchers_folder

pytestmark = pytest.mark.static

PROCESSORS = ["x86_64", "aarch64"]
OWN = platform.machine()
GLIBC = {"libc.so.6", "libm.so.6", "libresolv.so.2"}


def package(pattern):
    [path] = (REPOSITORY / "build").glob(pattern)
    return path


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def runs_a_job(dtrain, program):
    dtrain.program, built = program, dtrain.program
    said = dtrain("launch", "--provider", "local", "-n", 2, "--", "printenv", "RANK").stdout
    dtrain.program = built
    return "[rank 0] 0\n" in said and "[rank 1] 1\n" in said


def libraries_from_outside(program, folder):
    loaded = re.findall(r"(\S+) => (.*) \(", output("ldd", program))
    return {name for name, path in loaded if not Path(path).resolve().is_relative_to(folder)}


@pytest.mark.parametrize("processor", PROCESSORS)
def test_a_wheel_is_small_has_both_agents_and_needs_no_new_glibc(tmp_path, processor):
    wheel = package(f"dtrain-*-py3-none-manylinux_2_34_{processor}.whl")
    assert wheel.stat().st_size < 15_000_000
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    [program] = tmp_path.glob("*.data/scripts/dtrain")
    for agent in PROCESSORS:
        carried = REPOSITORY / f"build/portable/{agent}/bin/dtrain-agent"
        assert carried.read_bytes() in program.read_bytes()
    files = [program, *tmp_path.glob("*.data/data/lib/dtrain/*")]
    needed = re.findall(r"Name: GLIBC_2\.(\d+)", output("readelf", "-V", *files))
    assert max(map(int, needed)) <= 34
    machines = set(re.findall(r"Machine: +(.*)", output("readelf", "-h", *files)))
    assert len(machines) == 1 and ("AArch64" in machines) == (processor == "aarch64")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installed_wheel_runs_with_no_python_and_no_library_but_glibc(dtrain, installer):
    wheel, prefix = package(f"dtrain-*_{OWN}.whl"), dtrain.folder / "some where"
    if installer == "pip":
        output(sys.executable, "-m", "venv", "--without-pip", prefix)
        pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
        output(*pip, "install", "--no-index", wheel)
    else:
        folders = {"UV_TOOL_DIR": f"{prefix}/tools", "UV_TOOL_BIN_DIR": f"{prefix}/bin"}
        uv = [f"{launchers_folder()}/bin/uv", "--offline", "tool", "install"]
        output(*uv, "--python", sys.executable, wheel, env={**dtrain.env, **folders})
    program = prefix / "bin/dtrain"
    assert program.read_bytes().startswith(b"\x7fELF")
    assert libraries_from_outside(program.resolve(), prefix) <= GLIBC
    # As under a conda that has a libcurl of its own.
    dtrain.write("conda/libcurl.so.4", "no library")
    dtrain.env["LD_LIBRARY_PATH"] = str(dtrain.project / "conda")
    assert runs_a_job(dtrain, program)
    del dtrain.env["LD_LIBRARY_PATH"]
    assert "dtrain-agent" in output(prefix / "bin/dtrain-agent", "--version")


def test_the_archive_runs_from_anywhere_and_reaches_a_provider(dtrain, vast):
    (opt := dtrain.folder / "opt").mkdir()
    output("tar", "-xzf", package(f"dtrain-*-linux-{OWN}.tar.gz"), "-C", opt)
    [root] = opt.iterdir()
    (link := dtrain.folder / "linked").symlink_to(root / "bin/dtrain")
    assert runs_a_job(dtrain, link)
    offer = vast.add_offer()
    with contextlib.closing(Terminal(dtrain, columns=150)) as terminal:
        terminal.run(f"{link} search && {link} rent --provider local -n 2 >/dev/null")
        terminal.wait_to_show(str(offer.id))
    notices = (root / "share/doc/dtrain/NOTICES").read_text()
    for source in ["curl", "openssl", "krb5", "glibc", "nng", "mbedtls", "node-chart.js"]:
        assert f"======== {source}=" in notices
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices


def test_every_package_has_its_checksum():
    checked = output("sha256sum", "--check", "SHA256SUMS", cwd=REPOSITORY / "build")
    assert checked.count(": OK") == 3 * len(PROCESSORS)


def test_the_debian_package_depends_on_every_library_that_it_loads(dtrain):
    deb = package(f"dtrain_*_{output('dpkg', '--print-architecture').strip()}.deb")
    output("dpkg-deb", "-x", deb, dtrain.folder / "root")
    program = dtrain.folder / "root/usr/bin/dtrain"
    assert runs_a_job(dtrain, program)
    depends = output("dpkg-deb", "-f", deb, "Depends")
    for name, number in re.findall(r"\[lib(\w+)\.so\.(\d+)\]", output("readelf", "-d", program)):
        assert {"m": "libc6", "z": "zlib1g"}.get(name, f"lib{name}{number}") in depends


def test_pip_names_the_packages_that_a_build_lacks(dtrain, tools):
    (tools / "dpkg-query").write_text(
        '#!/bin/sh\ncase $* in *protobuf-c-compiler | *" gcc") exit 1 ;; esac\necho ii\n'
    )
    (tools / "dpkg-query").chmod(0o755)
    pip = [sys.executable, "-m", "pip", "wheel", "--no-index", "-w", dtrain.project, REPOSITORY]
    done = subprocess.run(pip, env=dtrain.env, capture_output=True, text=True)
    assert done.returncode != 0 and not os.listdir(dtrain.project)
    assert "sudo apt-get install gcc protobuf-c-compiler\n" in done.stderr
