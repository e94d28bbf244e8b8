"""A machine with a real sshd: its own network, processes, host name and root folder."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from real.netns import Namespace

USERS = {"root": (0, "/root"), "user": (1500, "/home/user")}
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

SSHD_CONFIG = """\
Port {port}
HostKey /etc/ssh/host_key
Banner /etc/banner
PasswordAuthentication no
UsePAM no
UseDNS no
MaxStartups 200
PidFile none
"""


def make_key(path):
    """Write a new key pair and return its public half."""
    for old in (Path(path), Path(f"{path}.pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class SshHost:
    """Files live under `root` and survive stop() and start(); processes do not.

    `shared` lists further folders of this machine to show read-only at the same path.
    """

    def __init__(self, root, name, port=22, shared=()):
        self.root = Path(root)
        self.name = name
        self.port = port
        self.network = Namespace()
        self._shared = [*SYSTEM_FOLDERS, *map(str, shared)]
        self.homes_from = None  # a host whose /home this one mounts, as over NFS
        self._init = None
        self._lay_out_files()

    @property
    def pid(self):
        """Every process inside descends from this one."""
        return self._init.pid

    def path(self, inside):
        return self.root / str(inside).lstrip("/")

    def write(self, inside, text, mode=0o644, owner="root"):
        target = self.path(inside)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(mode)
        os.chown(target, USERS[owner][0], USERS[owner][0])

    def authorize(self, public_key, user="root"):
        self.write(f"{USERS[user][1]}/.ssh/authorized_keys", public_key, 0o600, user)

    def set_shell(self, shell):
        """Every account's, as `chsh` would."""
        accounts = self.path("/etc/passwd").read_text()
        self.write("/etc/passwd", re.sub(r"[^:\n]+$", shell, accounts, flags=re.M))

    def give_stock_files(self, user="user"):
        """Debian's own start-up files, whose .bashrc returns at once unless it is interactive."""
        self.write("/etc/profile", Path("/usr/share/base-files/profile").read_text())
        for name in (".bashrc", ".profile"):
            self.write(f"{USERS[user][1]}/{name}", Path("/etc/skel", name).read_text(), owner=user)

    def append(self, inside, text):
        with self.path(inside).open("a") as file:
            file.write(text)

    def start(self, boot_command=":", env=None):
        """Boot, and return once sshd listens. `boot_command` runs in the background as root."""
        init = f"""
            /usr/sbin/sshd -E /var/log/sshd.log -f /etc/ssh/sshd_config || exit
            until ss -Hltn 'sport = {self.port}' | grep -q .; do sleep 0.01; done
            sh -c {shlex.quote(boot_command)} </dev/null >/var/log/boot.log 2>&1 &
            echo up
            cat >/dev/null
            exit"""
        self._boot(init, env)

    def _boot(self, init, env):
        """`init` says "up", and ends when its input does."""
        boot = f"""set -e
            {self._mount_commands()}
            hostname {self.name}
            cd {shlex.quote(str(self.root))}
            pivot_root . .old-root
            umount --lazy /.old-root
            cd /
            exec bash -c {shlex.quote(init)}"""
        isolate = ["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child"]
        self._init = subprocess.Popen(
            [*self.network.enter, *isolate, "sh", "-c", boot],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH, "HOME": "/root", **(env or {})},
        )
        assert self._init.stdout.readline() == b"up\n", f"{self.name} did not boot"

    def run(self, command, network=None):
        """Run a shell command inside as root, without going through sshd."""
        spaces = f"/proc/{self._init.pid}/ns"
        enter = [f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", f"--uts={spaces}/uts"]
        return subprocess.run(
            [*(network or self.network).enter, *enter, "sh", "-c", command],
            capture_output=True,
            text=True,
            env={"PATH": SYSTEM_PATH, "HOME": "/root"},
        )

    def stop(self):
        """Cut the power: every process inside dies at once."""
        if self._init:
            self._init.communicate()
            self._init = None

    def close(self):
        self.stop()
        self.network.close()

    def _lay_out_files(self):
        for folder in ("dev", "proc", "sys", "tmp", "run/sshd", "var/log", "etc/ssh", ".old-root"):
            self.path(folder).mkdir(parents=True)
        self.path("tmp").chmod(0o1777)
        accounts = {**USERS, "sshd": (101, "/run/sshd")}.items()
        self.write(
            "/etc/passwd",
            "".join(f"{name}:*:{uid}:{uid}::{home}:/bin/bash\n" for name, (uid, home) in accounts),
        )
        self.write("/etc/group", "".join(f"{name}:x:{uid}:\n" for name, (uid, _) in accounts))
        # As on Debian and Ubuntu, the host's own name resolves to loopback.
        self.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        self.write("/etc/banner", f"Welcome to {self.name}. Authorised use only.\n")
        self.write("/etc/ssh/sshd_config", SSHD_CONFIG.format(port=self.port))
        shutil.copy("/etc/ld.so.cache", self.path("/etc"))
        self.write(AUTHORITIES, Path(AUTHORITIES).read_text())  # Debian 13's pip needs them
        make_key(self.path("/etc/ssh/host_key"))
        for uid, home in USERS.values():
            self.path(f"{home}/.ssh").mkdir(parents=True)
            for folder in (home, f"{home}/.ssh"):
                os.chown(self.path(folder), uid, uid)

    def _mount_commands(self):
        def inside(path):
            return shlex.quote(str(self.path(path)))

        commands = [f"mount --bind {inside('/')} {inside('/')}"]
        for folder in filter(os.path.isdir, self._shared):
            self.path(folder).mkdir(parents=True, exist_ok=True)
            commands.append(f"mount --bind -o ro {shlex.quote(folder)} {inside(folder)}")
        if self.homes_from:
            homes = shlex.quote(str(self.homes_from.path("/home")))
            commands.append(f"mount --bind {homes} {inside('/home')}")
        commands += [
            f"mount --rbind /dev {inside('/dev')}",
            f"mount -t proc proc {inside('/proc')}",
            f"mount -t sysfs -o ro sysfs {inside('/sys')}",
        ]
        return "\n".join(commands)
