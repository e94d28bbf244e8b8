"""A pod's container. It has no sshd until its own start command runs one."""

import shlex

from doubles import nvidia_smi
from real.ssh_host import AUTHORITIES, SYSTEM_PATH, SshHost

# /usr is read-only, so the stand-ins get a folder of their own at the head of PATH.
TOOLS = "/nvidia/bin"
LOG = "/var/log/container.log"
PACKAGES = {"/usr/sbin/sshd": "openssh-server", "/usr/bin/curl": "curl"}

INIT = """
    while :; do {command}; echo 'the start command has ended'; sleep 1
    done </dev/null >>{log} 2>&1 &
    echo up
    cat >/dev/null
    exit"""


class Container(SshHost):
    """What the image lacks is hidden by a mount, which a stand-in for apt-get takes away."""

    def __init__(self, root, name, shared, stock, volume, gpus):
        self._stock = stock
        self._volume = volume
        self._gpus = gpus
        self._erasures = 0
        super().__init__(root, name, shared=shared)

    def run_command(self, words, variables, python_bin):
        path = ":".join(map(str, filter(None, [TOOLS, python_bin, SYSTEM_PATH])))
        self._boot(INIT.format(command=shlex.join(words), log=LOG), {**variables, "PATH": path})

    def erase_disk(self):
        """Only the volume stays. The rest is set aside, for whoever looks into a failure."""
        self._erasures += 1
        old = self.root.rename(self.root.with_name(f"{self.root.name}-disk-{self._erasures}"))
        self.root.mkdir()
        if self._volume:
            self.path(self._volume).parent.mkdir(parents=True, exist_ok=True)
            (old / self._volume.lstrip("/")).rename(self.path(self._volume))
        self._lay_out_files()

    def log(self):
        return self.path(LOG).read_text(errors="replace") if self.path(LOG).exists() else ""

    def _lay_out_files(self):
        super()._lay_out_files()
        for unwanted in [*self.path("/etc/ssh").iterdir(), self.path("/etc/banner")]:
            unwanted.unlink()
        self.path(AUTHORITIES).unlink()
        for unwanted in ("/root/.ssh", "/run/sshd"):
            self.path(unwanted).rmdir()
        self.write("/etc/shadow", "root:!:19000::::::\n", 0o600)
        if self._volume:
            self.path(self._volume).mkdir(parents=True, exist_ok=True)
        nvidia_smi.install(self.path(TOOLS), self._gpus)
        self.write(f"{TOOLS}/CACHEDIR.TAG", "")  # An image's files would not look new at a restart.
        self.write(f"{TOOLS}/apt-get", self._apt_get(), 0o755)

    def _apt_get(self):
        if self._stock.apt_fails:
            return "#!/bin/sh\necho 'E: Unable to fetch some archives' >&2\nexit 100\n"
        cases = [f"{PACKAGES[path]}) umount {path} ;;" for path in self._stock.image_lacks]
        cases.append(f"ca-certificates) mkdir -p /etc/ssl/certs && echo none >{AUTHORITIES} ;;")
        return f"#!/bin/sh\nfor word; do case $word in {' '.join(cases)} esac; done\n"

    def _mount_commands(self):
        commands = [super()._mount_commands()]
        if self._volume:
            volume = shlex.quote(str(self.path(self._volume)))
            commands.append(f"mount --bind {volume} {volume}")
        for path in self._stock.image_lacks:
            commands.append(f"mount --bind /dev/null {shlex.quote(str(self.path(path)))}")
        return "\n".join(commands)
