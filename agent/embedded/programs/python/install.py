"""The setup that a project gets when it is given none: python install.py FILE.

It makes .venv, which also sees all that the image's Python has, and installs there what FILE asks
for. So a PyTorch that fits is not downloaded again. It is run by the image's Python.
"""

from __future__ import annotations

import ast
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

VENV = Path(".venv").absolute()
PYTHON = str(VENV / "bin/python")
PIP = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check"]
BUILT_WITH_TORCH = ("torch", "torchvision", "torchaudio")
# pip's settings, and the variables that tell uv the same.
INDEX_SETTINGS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}


def say(text: str) -> None:
    print(f"dtrain: {text}", flush=True)


def succeeds(command: list[str], quietly: bool = False) -> bool:
    return subprocess.run(command, capture_output=quietly, check=False).returncode == 0


def plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def versions_in_image() -> dict[str, str]:
    """Without a build's suffix, such as +cu128."""
    found = reversed(list(metadata.distributions()))  # the first on the path counts
    named = ((one.metadata["Name"], one.version) for one in found)
    return {plain_name(name): version.split("+")[0] for name, version in named if name}


def make_environment() -> None:
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", VENV], check=True)
    # --system-site-packages would pass over an image's Python that is itself in an environment.
    folders = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
    (next(VENV.glob("lib/*/site-packages")) / "~image.pth").write_text("".join(lines))
    if not succeeds([PYTHON, "-m", "pip", "--version"], quietly=True):
        succeeds([PYTHON, "-m", "ensurepip"], quietly=True)


def adopt_programs() -> None:
    """The image's torchrun and its like would start the image's Python, which lacks the rest."""
    for program in Path(sysconfig.get_path("scripts")).glob("*"):
        own = VENV / "bin" / program.name
        if own.exists() or not program.is_file() or program.stat().st_size > 65536:
            continue
        first_line, _, rest = program.read_bytes().partition(b"\n")
        if first_line.startswith(b"#!") and b"python" in first_line:
            own.write_bytes(b"#!%s\n%s" % (os.fsencode(PYTHON), rest))
            own.chmod(0o755)


def pip_settings() -> dict[str, str]:
    command = [PYTHON, "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    pairs = sorted((line.partition("=") for line in listed.splitlines()), key=lambda p: ":" in p[0])
    return {key.rpartition(".")[2]: ast.literal_eval(value) for key, _, value in pairs if value}


def find_uv(scratch: Path) -> list[str] | None:
    """The command that starts it, set to use the same indexes as pip."""
    settings = pip_settings()
    for name, variable in INDEX_SETTINGS.items():
        if name in settings:
            os.environ.setdefault(variable, " ".join(settings[name].split()))
    if "no-index" in settings:
        os.environ.setdefault("UV_OFFLINE", "1")
    if uv := shutil.which("uv"):
        return [uv]
    fetch = [*PIP, "--quiet", "--retries", "1", "--target", str(scratch / "uv"), "uv"]
    return [str(scratch / "uv/bin/uv")] if succeeds(fetch, quietly=True) else None


class Resolution:
    """What uv has resolved, read from its requirements format."""

    def __init__(self, text: str) -> None:
        self.lines: list[tuple[str | None, str]] = []  # with the name of each pinned package
        self.versions: dict[str, set[str]] = {}
        self.wanted_by: dict[str, set[str]] = {}
        name = None
        for line in text.splitlines():
            if via := re.match(r"\s+#\s+(?:via\b)?\s*(\S*)", line):
                if name and via[1]:
                    self.wanted_by[name].add(plain_name(via[1]))
            elif line.strip() and not line.startswith("#"):
                pin = re.match(r"([\w.-]+)(?:\[.*\])?==([^\s;+]+)", line)
                name = plain_name(pin[1]) if pin else None
                self.lines.append((name, line))
                if pin and name:
                    self.versions.setdefault(name, set()).add(pin[2])
                    self.wanted_by.setdefault(name, set())

    def met_by_images_torch(self, image: dict[str, str]) -> set[str]:
        """PyTorch itself if the image's is the one, and all that only it asks for."""
        met = {name for name in BUILT_WITH_TORCH if image.get(name) in self.versions.get(name, ())}
        if "torch" not in met:
            return set()
        while more := {name for name, by in self.wanted_by.items() if by and by <= met} - met:
            met |= more
        return met


def install_lock(uv: list[str], image: dict[str, str]) -> bool:
    sync = [*uv, "sync", "--frozen", "--no-dev"]
    export = [*uv, "export", "--frozen", "--no-dev", "--no-hashes", "--python", PYTHON]
    exported = subprocess.run(export, capture_output=True, text=True, check=False)
    met = Resolution(exported.stdout).met_by_images_torch(image)
    if met:
        say(f"keeping the image's PyTorch {image['torch']}, which is the one in uv.lock")
    skipped = [f"--no-install-package={name}" for name in sorted(met)]
    if exported.returncode == 0 and succeeds([*sync, "--inexact", "--python", PYTHON, *skipped]):
        return True
    say("trying again without the image's Python")
    shutil.rmtree(VENV)
    return succeeds(sync)


def install_with_uv(uv: list[str], file: str, image: dict[str, str], scratch: Path) -> bool:
    """uv does not see the image's packages, but prefers the versions in its output file."""
    pins = scratch / "pins.txt"
    pins.write_text("".join(f"{name}=={version}\n" for name, version in image.items()))
    resolve = [*uv, "pip", "compile", "--python", PYTHON, "--emit-index-url", "--emit-find-links"]
    if not succeeds([*resolve, "--output-file", str(pins), file], quietly=True):
        return False
    resolved = Resolution(pins.read_text())
    met = resolved.met_by_images_torch(image)
    if "torch" in image and "torch" in resolved.versions and not met:
        return False  # a build that no index has may still fit, which pip can tell
    met |= {name for name, versions in resolved.versions.items() if image.get(name) in versions}
    pins.write_text("".join(f"{line}\n" for name, line in resolved.lines if name not in met))
    kept = f", and keeping the image's PyTorch {image['torch']}" if "torch" in met else ""
    say(f"installing with uv{kept}")
    project = ["--editable", "."] if file == "pyproject.toml" and is_package() else []
    install = [*uv, "pip", "install", "--python", PYTHON, "--no-deps"]
    return succeeds([*install, "--requirement", str(pins), *project])


def is_package() -> bool:
    return Path("setup.py").exists() or "[build-system]" in read_project()


def read_project() -> str:
    return Path("pyproject.toml").read_text(encoding="utf-8-sig")


def pip_arguments(file: str) -> list[str]:
    if file != "pyproject.toml":
        return ["--requirement", file]
    if is_package():
        return ["--editable", "."]
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        from pip._vendor import tomli as tomllib
    return list(tomllib.loads(read_project())["project"].get("dependencies", [])) or ["pip"]


def install(file: str, scratch: Path) -> bool:
    image = versions_in_image()
    make_environment()
    if file != "uv.lock" and succeeds([*PIP, "--no-index", *pip_arguments(file)], quietly=True):
        say(f"nothing that {file} asks for had to be downloaded")
        return True
    uv = find_uv(scratch)
    if file == "uv.lock" and uv:
        return install_lock(uv, image)
    if file == "uv.lock":
        say("uv.lock needs uv, which pip cannot get; give a --setup of your own")
        return False
    if uv and install_with_uv(uv, file, image, scratch):
        return True
    say("installing with pip")
    return succeeds([*PIP, *pip_arguments(file)])


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        if not install(sys.argv[1], Path(scratch)):
            say(f"{sys.argv[1]} cannot be installed; mend it, or give --setup, or --setup ''")
            return 1
    if list(VENV.glob("lib/*/site-packages/~image.pth")):
        adopt_programs()
    return 0


if __name__ == "__main__":
    sys.exit(main())
