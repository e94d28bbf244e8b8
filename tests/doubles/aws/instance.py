"""An instance: a real sshd, the little of cloud-init that matters, and a metadata service."""

import base64
import os
import secrets
import threading

from doubles import nvidia_smi
from doubles.aws.network import GATEWAY, Server, Tunnel
from doubles.web import Reply
from real.s3 import S3
from real.ssh_host import SYSTEM_PATH, SshHost

UID = 1000
PATH = f"/opt/double:{SYSTEM_PATH}"
PROFILE = 'for script in /etc/profile.d/*.sh; do [ -r "$script" ] && . "$script"; done\n'
PLAIN_IMAGE = "ami-0ba5e00012345678a"  # which has no driver
# The real programs are never run. NVIDIA's driver works once it is installed and loaded.
SUDO = """#!/bin/sh
case "$*" in
"-n shutdown -h now") exec curl -fsS -X POST "$AWS_EC2_METADATA_SERVICE_ENDPOINT/double/shutdown" ;;
*"apt install nvidia-driver-"*) touch /tmp/driver-installed ;;
"modprobe nvidia") [ -e /tmp/driver-installed ] && touch /tmp/driver-loaded ;;
"apt "* | *" apt "* | "modprobe -r nvidia") ;;
*) echo "sudo: the double cannot run: $*" >&2; exit 1 ;;
esac
"""
SMI_WITHOUT_DRIVER = """#!/bin/sh
[ -e /tmp/driver-loaded ] && exec /opt/double/driver/nvidia-smi "$@"
echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
exit 9
"""
FIRST_BOOT = "/var/lib/cloud/user-data"
LATER_BOOTS = 'for script in /var/lib/cloud/scripts/per-boot/*; do "$script"; done'


class Instance:
    """`fields` are those of RunInstances, and `state` is off, running or terminated."""

    def __init__(self, aws, call, instance_id, zone, private_address):
        self.id, self.zone, self.region, self.fields = instance_id, zone, call.region, call.fields
        self.tags = dict(
            zip(*[iter(call.values("TagSpecification.1.Tag."))] * 2, strict=True)  # key, value
        )
        self.is_spot = "InstanceMarketOptions.MarketType" in self.fields
        self.is_warned = False
        self.state = "off"
        self.private_address = private_address
        self._aws = aws
        self._token = secrets.token_hex(8)
        self.host = SshHost(aws.folder / instance_id, instance_id, shared=aws.shared)
        aws.cloud.plug(self.host.network, f"{private_address}/16")
        self.host.network.run(f"ip route add 198.18.0.0/16 via {GATEWAY}")
        self._api = aws.serve_in(self.host.network)
        self._metadata = Server(self.host.network, self._answer)
        self._s3 = aws.s3 and Tunnel(self.host.network, aws.s3.port)
        self._env = {"PATH": PATH, "AWS_EC2_METADATA_SERVICE_ENDPOINT": self._metadata.endpoint}
        self._install()
        self.start(FIRST_BOOT)

    def home(self, name):
        return self.host.path(f"/home/{self._login}/{name}")

    def start(self, boot_command=LATER_BOOTS):
        self.address = self._aws.cloud.publish(self.private_address)
        self.host.start(boot_command, self._env)
        self.state = "running"

    def stop(self):
        self.host.stop()
        self.state = "off"

    def close(self):
        if self.state == "terminated":
            return
        self._metadata.close()
        threading.Thread(target=self._api.close).start()  # It may be answering this very call.
        if self._s3:
            self._s3.close()
        self.host.close()
        self.state = "terminated"

    def _install(self):
        def append(path, line):
            self.host.write(path, f"{self.host.path(path).read_text()}{line}\n")

        self._login = "ec2-user" if self.fields["ImageId"].startswith("ami-0a12023") else "ubuntu"
        append("/etc/passwd", f"{self._login}:*:{UID}:{UID}::/home/{self._login}:/bin/bash")
        append("/etc/group", f"{self._login}:x:{UID}:")
        append("/etc/ssh/sshd_config", "SetEnv " + " ".join(map("=".join, self._env.items())))
        self.home(".ssh").mkdir(parents=True)
        self.home(".ssh/authorized_keys").write_bytes(self._aws.keys[self.fields["KeyName"]])
        for name in ("", ".ssh", ".ssh/authorized_keys"):
            os.chown(self.home(name), UID, UID)
        self.host.write("/etc/profile", PROFILE)
        self.host.write("/opt/double/sudo", SUDO, 0o755)
        gpu = {"name": self.tags.get("dtrain:gpu")}
        folder = "/opt/double"
        if self.fields["ImageId"] == PLAIN_IMAGE:
            self.host.write(f"{folder}/nvidia-smi", SMI_WITHOUT_DRIVER, 0o755)
            folder += "/driver"
        nvidia_smi.install(self.host.path(folder), [gpu] * int(float(self.tags["dtrain:gpus"])))
        for name, script in {"torchrun": "", **self._aws.programs}.items():
            self.host.write(f"/opt/pytorch/bin/{name}", f"#!/bin/sh\n{script}\n", 0o755)
        user_data = base64.b64decode(self.fields["UserData"], validate=True).decode()
        assert len(user_data) <= 16384
        self.host.write(FIRST_BOOT, user_data, 0o700)

    def _answer(self, request):
        if (request.command, request.route) == ("POST", "/double/shutdown"):
            stops = self.fields["InstanceInitiatedShutdownBehavior"] == "stop"
            assert not (stops and self.is_spot)
            end = self._aws.stop if stops else self._aws.terminate
            threading.Thread(target=end, args=(self,)).start()
            return Reply(200)
        if (request.command, request.route) == ("PUT", "/latest/api/token"):
            lifetime = request.headers["X-aws-ec2-metadata-token-ttl-seconds"]
            return Reply(200, self._token.encode()) if lifetime else Reply(400)
        if request.headers["X-aws-ec2-metadata-token"] != self._token:
            return Reply(401)
        pages = {}
        if self.is_warned:
            pages["spot/instance-action"] = {"action": "terminate", "time": "2030-01-02T03:04:05Z"}
        if role := self.fields.get("IamInstanceProfile.Name"):
            pages["iam/security-credentials/"] = role.encode()
            pages[f"iam/security-credentials/{role}"] = {
                "AccessKeyId": S3.role_key,
                "SecretAccessKey": S3.role_secret,
                "Token": "",  # SeaweedFS knows no sessions
                "Expiration": "2099-01-01T00:00:00Z",
            }
        page = pages.get(request.route.removeprefix("/latest/meta-data/"))
        return Reply(200, page) if page else Reply(404)
