"""A real podman with its own storage, and a real registry on loopback."""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from real import netns
from support import PATIENCE, wait_for
from support.middlebox import free_ports

SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"

# Go sends all but loopback to the proxy, where nothing listens. crun refuses hybrid cgroups.
CONTAINERS_CONF = """
[containers]
netns = "host"
http_proxy = false
log_driver = "k8s-file"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
volumes = {volumes}
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/libpod"
image_copy_tmp_dir = "{folder}"
env = ["HTTP_PROXY=http://127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=127.0.0.1"]
"""
STORAGE_CONF = """
[storage]
driver = "{driver}"
graphroot = "{folder}/storage"
runroot = "{runroot}"
"""
# Blocking the usual domains makes a pull from one fail at once, not after retries.
REGISTRIES_CONF = """
unqualified-search-registries = []
registry = [
    {{location = "{registry}", insecure = true}},
    {{prefix = "*.io", blocked = true}},
    {{prefix = "*.com", blocked = true}},
    {{prefix = "*.dev", blocked = true}},
]
"""
# No setting moves these. Podmans that shared them would share one name server for their bridges.
HOLDER = """
for folder in /run/containers /run/netns /var/lib/containers; do
    mkdir -p $folder
    mount -t tmpfs none $folder
done
echo up
exec cat
"""


@functools.cache
def unavailable():
    """Why containers cannot be run here, or None."""
    if os.geteuid() != 0:
        return "these containers need root"
    for tool in ("podman", "runc", "docker-registry", "busybox", "iptables"):
        if not shutil.which(tool):
            return f"{tool} is not installed"
    return netns.unavailable()


def links_from(path):
    """Every name on the way to the file, such as /usr/bin/python3 behind a venv's Python."""
    yield path
    if path.is_symlink():
        yield from links_from(Path(os.path.normpath(path.parent.resolve() / path.readlink())))


def paths_of(python):
    """What a container must be shown to run that Python. /usr itself is left to the image."""
    ask = "import sys; print(sys.prefix, sys.base_prefix, *sys.path, sep='\\n')"
    lines = subprocess.check_output([python, "-I", "-c", ask], text=True).splitlines()
    paths = {Path(path) for path in [*lines, LIBRARIES, *links_from(Path(python))]}
    paths = {path for path in paths - {Path("/usr"), Path("/usr/local")} if path.exists()}
    return {path for path in paths if not paths.intersection(path.parents)}


def add_program(root, program):
    """Puts one of this machine's programs, and its libraries, among an image's files."""
    listed = subprocess.check_output(["ldd", program], text=True).split()
    for path in [program, *(word for word in listed if word.startswith("/"))]:
        # In the base image, /bin and /lib are links into /usr.
        copy = root / re.sub(r"^/(?=bin/|lib/)", "/usr/", path).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


class Podman:
    """Containers share podman's network by default.

    Given a netns.Namespace, the registry listens in it, podman must be started behind `enter`, and
    bridge networks can be made without touching this machine's.
    """

    def __init__(self, folder, namespace=None):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        # Over 50 characters, podman's clean-up fails unseen and every run takes 20 s to end.
        self._runroot = tempfile.mkdtemp(prefix="podman-", dir="/tmp")
        self.enter = []
        self._holder = None
        if namespace:
            self._isolate(namespace)
        self.registry = f"127.0.0.1:{free_ports(1)[0]}"
        self.env = {
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(self.folder / "registries.conf"),
        }
        self._shared = set()
        self._images = set()
        self._configure()
        self._start_registry()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def run(self, *arguments):
        done = subprocess.run(
            [*self.enter, "podman", *map(str, arguments)],
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert done.returncode == 0, f"podman {arguments}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def base_image(self, python=None):
        """The Python is not in the image: from now on every container here has it mounted."""
        tag = hashlib.sha256(os.fsencode(python)).hexdigest()[:12] if python else "busybox"
        name = f"localhost/base:{tag}"
        if name in self._images:
            return name
        root = self.folder / f"image-{tag}"
        self._add_busybox(root)
        path = SYSTEM_PATH
        if python:
            self._add_python(root, python)
            path = f"{Path(python).parent}:{path}"
        archive = shutil.make_archive(root, "tar", root)
        self.run("import", "-q", "-c", f"ENV PATH={path}", "-c", "CMD /bin/sh", archive, name)
        self._images.add(name)
        return name

    def close(self):
        try:
            self.run("rm", "--all", "--force", "--time", 0)
            self.run("network", "prune", "--force")
        finally:
            self._registry.communicate()
            if self._holder:
                self._holder.communicate()
            mounts = subprocess.check_output(["findmnt", "-lno", "TARGET"], text=True).splitlines()
            for mount in sorted(mounts, reverse=True):
                if Path(mount).is_relative_to(self.folder):
                    subprocess.run(["umount", "--lazy", mount], capture_output=True)
            shutil.rmtree(self._runroot, ignore_errors=True)

    def _isolate(self, namespace):
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-ec", HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        # Entering a mount namespace loses the working folder.
        enter = f'exec nsenter --mount=/proc/{self._holder.pid}/ns/mnt env -C "$PWD" "$@"'
        self.enter = [*namespace.enter, "sh", "-c", enter, "sh"]

    def _configure(self):
        # An overlay cannot be written on top of another, as inside a container.
        kind = subprocess.check_output(["stat", "-fc%T", self.folder], text=True).strip()
        settings = {
            "folder": self.folder,
            "runroot": self._runroot,
            "registry": self.registry,
            "driver": "vfs" if kind == "overlayfs" else "overlay",
            "volumes": json.dumps([f"{path}:{path}:ro" for path in sorted(self._shared)]),
        }
        for name, text in (
            ("containers", CONTAINERS_CONF),
            ("storage", STORAGE_CONF),
            ("registries", REGISTRIES_CONF),
        ):
            (self.folder / f"{name}.conf").write_text(text.format(**settings))

    def _start_registry(self):
        config, log = self.folder / "registry.json", self.folder / "registry.log"
        storage = {"filesystem": {"rootdirectory": str(self.folder / "registry")}}
        http = {"addr": self.registry}
        config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": http}))
        # It ends when the pipe closes, so that it cannot outlive the tests.
        keeper = 'docker-registry serve "$0" & cat; kill $!; wait'
        with open(log, "wb") as output:
            self._registry = subprocess.Popen(
                [*self.enter, "sh", "-c", keeper, config],
                env={"PATH": os.environ["PATH"]},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        wait_for(lambda: "listening on" in log.read_text(), f"the registry (see {log})")

    def _add_busybox(self, root):
        for name in ("etc", "root", "tmp", "usr/bin", "usr/lib", "usr/local/bin"):
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "bin").symlink_to("usr/bin")
        (root / "lib").symlink_to("usr/lib")
        (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        busybox = shutil.copy(shutil.which("busybox"), root / "usr/bin")
        for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()):
            if applet != "busybox":
                (root / "usr/bin" / applet).symlink_to("busybox")

    def _add_python(self, root, python):
        self._shared |= paths_of(python)
        self._configure()
        for loader in Path(LIBRARIES).glob("ld-linux*"):
            for folder in (root / "lib", root / "lib64"):
                folder.mkdir(exist_ok=True)
                (folder / loader.name).symlink_to(loader)
        launcher = root / "usr/local/bin/python"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
        launcher.chmod(0o755)
