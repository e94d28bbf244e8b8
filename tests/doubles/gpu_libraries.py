"""Stand-ins for NVIDIA's libraries, chosen through LD_LIBRARY_PATH. The sources are in gpu/.

They show eight GPUs whatever CUDA_VISIBLE_DEVICES says, and keep "device" memory on the host.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from support import REPOSITORY, wait_for

SOURCES = Path(__file__).parent / "gpu"
FAULTS = ("wrong-sum", "nccl-init-fails", "all-reduce-hangs", "cuda-init-fails")


@functools.cache
def nccl_root():
    """A folder with NVIDIA's real headers in include/, and libnccl and libcudart in lib/."""
    return Path(subprocess.check_output([REPOSITORY / "scripts/find-nccl"], text=True).strip())


def install(folder, real_nccl=False):
    """Put libcuda, libcudart, libnvidia-ml and libnccl in `folder`; return the variables to add.

    The fake NCCL really sums float32, over TCP. The real one starts up and connects its ranks, but
    with two or more ranks its collectives then return ncclUnhandledCudaError. A container needs to
    see only `folder` and /usr.
    """
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    nccl = folder / "libnccl.so.2"
    nccl.unlink(missing_ok=True)  # It may be a link to the real one, which must not be overwritten.
    cuda = [SOURCES / "cuda_driver.c", SOURCES / "cuda_runtime.c"]
    if real_nccl:
        _share((nccl_root() / "lib/libnccl.so.2").resolve(), nccl)
        cuda += [SOURCES / "redirect.c", nccl, "-ldl"]
    else:
        _compile(nccl, SOURCES / "nccl.c")
    _compile(folder / "libcuda.so.1", *cuda)
    # Programs linked against the real runtime ask for symbols versioned with its soname.
    _compile(folder / "libcudart.so.13", *cuda, "-Wl,--default-symver")
    _compile(folder / "libnvidia-ml.so.1", SOURCES / "nvml.c")
    return {"LD_LIBRARY_PATH": str(folder)}


def fault(name, rank=None):
    """The variables that cause one of FAULTS, in every process that has them or in one NCCL rank.

    Only "cuda-init-fails" works beside the real NCCL, and it comes too early to know a rank.
    """
    assert name in FAULTS and (rank is None or name != "cuda-init-fails")
    return {"FAKE_GPU_FAULT": name if rank is None else f"{name}:{rank}"}


class Xids:
    """Sends Xid events to the processes that have `environment` and use the fake NVML.

    They must see `path`, and for wait_until_registered be able to write to `path`.registered.
    """

    def __init__(self, path):
        self._path = Path(path).resolve()
        self._registered = Path(f"{self._path}.registered")
        self._path.write_text("")
        self._registered.write_text("")
        self._registered.chmod(0o666)
        self.environment = {"FAKE_GPU_XIDS": str(self._path)}

    def wait_until_registered(self, uuid, times=1):
        """Wait until so many processes have registered for this GPU. They miss earlier events."""
        wait_for(
            lambda: self._registered.read_text().split().count(uuid) >= times,
            f"a process to watch {uuid} for Xids",
        )

    def send(self, uuid, xid):
        with self._path.open("a") as file:
            file.write(f"{uuid} {xid}\n")


def _compile(library, *inputs):
    language = ["-std=c11", "-D_XOPEN_SOURCE=700", "-D_DEFAULT_SOURCE", "-O2", "-g", "-pthread"]
    warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wformat=2", "-Wmissing-prototypes", "-Werror"]
    headers = ["-I", REPOSITORY, "-isystem", nccl_root() / "include"]
    # Never unloaded, because a thread or a patched libnccl may still be using the code.
    linking = ["-shared", "-fPIC", f"-Wl,-soname,{library.name},-Bsymbolic,-z,nodelete,-z,defs"]
    command = ["cc", *language, *warnings, *headers, *linking, "-o", library, *inputs]
    subprocess.run(command, check=True)


def _share(source, target):
    # The file is over 200 MB, so a copy is the last resort.
    if source.is_relative_to("/usr"):
        target.symlink_to(source)
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
