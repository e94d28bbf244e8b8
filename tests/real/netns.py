"""Anonymous network namespaces. Each is held open by a pipe, so none outlives the tests."""

import ctypes
import functools
import itertools
import os
import shlex
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

CLONE_NEWNET = 0x40000000

_link_numbers = itertools.count()


@functools.cache
def unavailable():
    """Why test hosts cannot be made here, or None."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    for tool in ("ip", "nft", "nsenter", "unshare", "ssh", "sshd"):
        if not shutil.which(tool):
            return f"{tool} is not installed"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this kernel or container forbids namespaces"
    return None


class Namespace:
    """A network stack with loopback up and no way out."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, command, stdin=None):
        done = subprocess.run(
            self.enter + shlex.split(command), input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def firewall(self, rules=""):
        """Replace all nftables rules."""
        self.run("nft -f -", stdin=f"flush ruleset\n{rules}\n")

    def close(self):
        self._holder.communicate()


class Switch(Namespace):
    """A bridge that joins namespaces."""

    def __init__(self):
        super().__init__()
        self.run("ip link add bridge0 type bridge")
        self.run("ip link set bridge0 up")

    def plug(self, namespace, address, interface="eth0"):
        """Give the namespace an interface on this bridge, with an address such as 10.0.0.2/24."""
        port = f"port{next(_link_numbers)}"
        self.run(f"ip link add {port} type veth peer name {interface} netns {namespace.pid}")
        self.run(f"ip link set {port} master bridge0 up")
        namespace.run(f"ip address add {address} dev {interface}")
        namespace.run(f"ip link set {interface} up")


def open_in(namespace, opener):
    """What `opener` returns in that namespace. Only a throwaway thread ever enters it."""

    def enter_and_open():
        libc = ctypes.CDLL(None, use_errno=True)
        with open(f"/proc/{namespace.pid}/ns/net") as handle:
            if libc.setns(handle.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return opener()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_open).result()


def socket_in(namespace):
    return open_in(namespace, socket.socket)
