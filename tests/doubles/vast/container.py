"""A real instance: an SSH host furnished like a vast.ai container, behind its own router."""

import shlex

from doubles import nvidia_smi
from doubles.vast.network import Router
from real.ssh_host import SYSTEM_PATH, SshHost

# /usr is read-only, so nvidia-smi gets a folder of its own at the head of PATH.
NVIDIA_BIN = "/nvidia/bin"
PATH = f"{NVIDIA_BIN}:{SYSTEM_PATH}"
AUTHORIZED_KEYS = "/root/.ssh/authorized_keys"
ONSTART_LOG = "/var/log/onstart.log"

BANNER = "Welcome to vast.ai. If authentication fails, try again after a few seconds.\n"

BASHRC = """\
echo "Provisioning is done. Read /etc/banner before you start."

# Stands in for pam_env, since this sshd runs without PAM.
while IFS= read -r line; do
    case $line in [A-Za-z_]*=*) export "${line//\\"/}" 2>/dev/null ;; esac
done </etc/environment
unset line

case $- in *i*) ;; *) return ;; esac

if [ ! -e ~/.no_auto_tmux ]; then
    echo "tmux: open terminal failed" >&2
    exit 1
fi
"""


class Container:
    def __init__(self, folder, name, internet, placement, proxy_port, shared):
        self.host = SshHost(folder, name, shared=shared)
        self.router = Router(internet, placement, proxy_port, self.host.network)

    def furnish(self, onstart, gpus, python_bin):
        self.host.path("/workspace").mkdir()
        self.host.write("/etc/banner", BANNER)
        self.host.write("/root/onstart.sh", onstart or "", 0o755)
        self.host.write("/root/.profile", ". ~/.bashrc\n")
        self.host.write("/root/.bashrc", BASHRC)
        if python_bin:
            self._append("/root/.bashrc", f'export PATH={shlex.quote(str(python_bin))}:"$PATH"')
        self._append("/etc/ssh/sshd_config", f"SetEnv PATH={PATH}")
        self.set_gpus(gpus)

    def set_gpus(self, gpus):
        nvidia_smi.install(self.host.path(NVIDIA_BIN), gpus)

    def set_login_variables(self, variables):
        lines = (f"{name}={value}\n" for name, value in variables.items())
        self.host.write("/etc/environment", "".join(lines))

    def add_key(self, public_key):
        self._append(AUTHORIZED_KEYS, public_key)

    def replace_keys(self, public_keys):
        self.host.authorize("".join(f"{key}\n" for key in public_keys))

    def start(self, variables):
        onstart = f"cd /root && exec bash /root/onstart.sh >>{ONSTART_LOG} 2>&1"
        self.host.start(onstart, {"PATH": PATH, **variables})

    def log(self):
        path = self.host.path(ONSTART_LOG)
        return path.read_text(errors="replace") if path.exists() else ""

    def close(self):
        self.host.close()
        self.router.close()

    def _append(self, inside, line):
        with self.host.path(inside).open("a") as file:
            file.write(f"{line}\n")
