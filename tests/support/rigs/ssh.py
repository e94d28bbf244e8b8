"""Real sshd hosts on one switch with the laptop, for the ssh provider."""

import re

from real.netns import Namespace, Switch
from real.ssh_host import USERS, SshHost, make_key
from support import pytorch_folders, pytorch_python

LAPTOP = "10.77.0.100"
LOGINS = [("root", 22), ("root", 2222), ("user", 22)]
# As on Debian, non-interactive shells leave early, and so never see the Python.
BASHRC = """
echo "Last backup: never"; echo "quota warning" >&2
case $- in *i*) ;; *) return ;; esac
PATH={python_folder}:$PATH
"""


class Lab:
    def __init__(self, dtrain):
        self.dtrain = dtrain
        self.switch, self.laptop, self.hosts = Switch(), Namespace(), []
        self.switch.plug(self.laptop, f"{LAPTOP}/24")
        self.key = dtrain.folder / "key"
        self.public_key = make_key(self.key)
        self.config = dtrain.folder / "ssh_config"
        self.config.write_text(f"IdentityFile {self.key}\n")
        dtrain.enter = self.laptop.enter
        dtrain.env["DTRAIN_SSH_CONFIG"] = str(self.config)

    def add_hosts(self, count, with_pytorch=False):
        for number, (user, port) in enumerate(LOGINS[:count], start=1):
            shared = pytorch_folders() if with_pytorch else ()
            host = SshHost(self.dtrain.folder / f"box{number}", f"box{number}", port, shared)
            self.hosts.append(host)
            host.login, host.home = f"{user}@10.77.0.{number}:{port}", USERS[user][1]
            # A first interface that leads nowhere, with the same address on every host.
            host.network.run("ip link add eth0 type bridge")
            host.network.run("ip address add 172.17.0.1/16 dev eth0")
            host.network.run("ip link set eth0 up")
            self.switch.plug(host.network, f"10.77.0.{number}/24", f"lan{number}")
            host.authorize(self.public_key, user)
            python_folder = pytorch_python().parent if with_pytorch else "/opt/python"
            host.write(f"{host.home}/.bashrc", BASHRC.format(python_folder=python_folder))
            host.write(f"{host.home}/.profile", ". ~/.bashrc\n")
            host.start()
        return self.hosts

    def add_hosts_with_one_home(self, count):
        """For a user who may not write /workspace. The files of all are in the first one's home."""
        for number in range(1, count + 1):
            host = SshHost(self.dtrain.folder / f"box{number}", f"box{number}")
            self.hosts.append(host)
            host.login, host.home = f"user@10.77.0.{number}", USERS["user"][1]
            self.switch.plug(host.network, f"10.77.0.{number}/24")
            host.authorize(self.public_key, "user")
            host.homes_from = self.hosts[0]
            host.start()
        return self.hosts

    def rent(self, *flags):
        logins = [host.login for host in self.hosts]
        return self.dtrain.json("rent", "--provider", "ssh", *logins, *flags)["nodes"]

    def close(self):
        crashes = [
            log.read_text()
            for host in self.hosts
            for log in host.path(host.home).glob(".dtrain/nodes/*/agent.log")
            if re.search("Sanitizer|runtime error", log.read_text())
        ]
        self.dtrain.enter = []
        for thing in (*self.hosts, self.laptop, self.switch):
            thing.close()
        assert not crashes
