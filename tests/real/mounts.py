"""Small disks in memory, in a mount namespace that ends with the test."""

import contextlib
import ctypes
import errno
import os
import subprocess

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
OWN_NAMESPACE = "/proc/thread-self/ns/mnt"

_shared_namespace = os.readlink(OWN_NAMESPACE)


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)


@contextlib.contextmanager
def private():
    """Only this thread, and the threads and processes that it starts, see what is mounted here."""
    folder = os.getcwd()
    with open(OWN_NAMESPACE) as outside:
        _call("unshare", CLONE_NEWNS)
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            yield
        finally:
            _call("unshare", CLONE_FS)  # setns refuses while another thread shares our root
            _call("setns", outside.fileno(), CLONE_NEWNS)
            os.chdir(folder)


def add_disk(folder, mebibytes, access="rw"):
    assert os.readlink(OWN_NAMESPACE) != _shared_namespace, "the mount would outlive the test"
    folder.mkdir(parents=True, exist_ok=True)
    options = f"{access},size={mebibytes}m,mode=755"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)


@contextlib.contextmanager
def full(disk):
    """Fill a disk of add_disk(). Yields a function that takes what has been freed since."""
    assert disk.is_mount(), f"{disk} is on the real disk"
    with (disk / "filler").open("wb", buffering=0) as filler:

        def top_up():
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                assert error.errno == errno.ENOSPC

        try:
            top_up()
            yield top_up
        finally:
            os.unlink(filler.name)
