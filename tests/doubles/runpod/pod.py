"""One pod, from its create to its delete. Methods expect the caller to hold the cloud's lock."""

import json
import secrets
import shlex

from doubles.runpod.container import Container
from doubles.vast.ledger import Charge
from doubles.vast.network import Router

DATE = "2026-01-01T00:00:00Z"
ACTIONS = {
    "PROVISIONING": ["stop", "terminate"],
    "STARTING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
    "TERMINATED": [],
}
PULL_DENIED = "error pulling image: pull access denied for {}, repository does not exist"


class Pod:
    def __init__(self, cloud, request, stock, is_billed=True):
        self.id = secrets.token_hex(7)
        self.request = request
        self.name = request["name"]
        self.env = dict(request.get("env", {}))
        self.stock = stock
        self.gpus = request["gpu"].get("count", 1)
        self.data_centre = stock.placed_in or stock.data_centre
        self.api_key = f"rpa_{secrets.token_hex(20)}"
        self.status = "EXITED"
        self.held = stock.held
        self.ready = False  # The start command runs, and the ports are published.
        self.boots = 0
        self.system_log = []
        self.overrides = {}  # Laid over the API's row, for states that nothing here leads to.
        self.host = self.router = None

        self._cloud = cloud
        self._ledger = cloud.ledger if is_billed else None
        self._volume = request.get("mounts", {}).get("persistent", {})
        self._ports = [(int(port.split("/")[0]), "tcp") for port in request.get("ports", [])]
        self._placement = cloud.network.place(self._ports)
        self._mappings = []  # They outlast a stop in the API's row, though they lead nowhere.
        self._attempt = 0  # A boot gives up once this moves on.
        self.address = self._placement.address
        if request.get("startSsh") and cloud.account_keys:
            self.env.setdefault("PUBLIC_KEY", "\n".join(cloud.account_keys))
        if is_billed and cloud.network.switch:
            self._build()

    @property
    def destroyed(self):
        return self.status == "TERMINATED"

    @property
    def holds_gpus(self):
        return self.status in ("PROVISIONING", "STARTING", "RUNNING")

    @property
    def slot(self):
        """Its node's number."""
        return int(self.name.split(":")[2])

    def public_port(self, private):
        return {port.requested: port.public for port in self._mappings}[private]

    def start(self):
        self.status = "STARTING" if self.boots else "PROVISIONING"
        self._changed()
        self._cloud.in_background(self._boot, self._attempt)

    def stop(self, status="EXITED"):
        """Kill every process and erase the container's disk."""
        was_up = self.ready
        self._cut_power()
        if self.host and was_up:
            self.router.remap([])
            self.host.erase_disk()
        self.status = status
        self._changed()

    def reset(self):
        self.stop()
        self.start()

    def destroy(self):
        self.tear_down()
        self.status = "TERMINATED"
        self._changed()

    def tear_down(self):
        """Free the processes and namespaces. The bill stays open, so that a leak still shows."""
        self._cut_power()
        if self.host:
            self.host.close()
            self.router.close()

    def row(self):
        """The pod as the API shows it."""
        ports = [
            {"private": port.requested, "public": port.public, "ip": self.address, "type": "tcp"}
            for port in reversed(self._mappings)
        ]
        shows_ports = self.ready or self.status == "EXITED"
        direct = None
        if self.ready and (22, "tcp") in self._ports:
            direct = {"host": self.address, "port": self.public_port(22), "username": "root"}
            direct["command"] = "ssh {username}@{host} -p {port}".format(**direct)
        is_placed = self.status != "PROVISIONING" or not self.stock.placed_late
        row = {
            "id": self.id,
            "name": self.name,
            "status": self.status,
            "actions": ACTIONS[self.status],
            "image": self.request["image"],
            "args": self.request.get("args", ""),
            "disk": self._disk_gb,
            "mounts": self.request.get("mounts", {}),
            "ports": self.request.get("ports", []),
            "env": self.env,
            "registry": None,
            "gpu": {"id": self.stock.gpu_id, "count": self.gpus},
            "cloud": "SECURE",
            "dataCenterId": self.data_centre if is_placed else None,
            "cudaVersion": self.stock.cuda,
            "ssh": {"proxy": None, "direct": direct},
            "template": None,
            "cost": self._gpu_rate,
            "locked": False,
            "globalNetworking": {"enabled": False},
            "runtime": {"uptime": 1, "ports": ports} if shows_ports else None,
            "createdAt": DATE,
            "startedAt": DATE if self.boots else None,
        }
        return {**row, **self.overrides}

    @property
    def _disk_gb(self):
        return self.request.get("disk", 20)

    @property
    def _gpu_rate(self):
        return self.stock.price * self.gpus if self.holds_gpus else 0

    def _changed(self):
        volume_gb = self._volume.get("size", 0)
        monthly = 0.1 * (volume_gb + self._disk_gb) if self.holds_gpus else 0.2 * volume_gb
        if self._ledger and self.destroyed:
            self._ledger.close(self.id)
        elif self._ledger:
            self._ledger.record(Charge(self.id, self.name, self._gpu_rate, monthly / 720))
        self._cloud.lock.notify_all()

    def _build(self):
        cloud = self._cloud
        gpu = {"name": self.stock.gpu_id, "memory.total": self.stock.memory * 1024}
        self.host = Container(
            cloud.folder / self.id,
            f"pod-{self.id}",
            cloud.shared,
            self.stock,
            self._volume.get("path"),
            [gpu] * self.gpus,
        )
        placement = self._placement._replace(mappings=[])
        self.router = Router(cloud.network, placement, placement.proxy_port, self.host.network)
        self.router.configure(proxy=False)

    def _cut_power(self):
        self._attempt += 1
        self.ready = False
        self._cloud.lock.notify_all()
        if self.host:
            self.host.stop()

    def _boot(self, attempt):
        with self._cloud.lock:
            if self._attempt == attempt and self._pull(attempt):
                self._mappings = self._cloud.network.place(self._ports).mappings
                if self.host:
                    self._run()
                self.ready = True
                self.boots += 1
                self._changed()

    def _pull(self, attempt):
        """Say whether the container should start. The status says RUNNING either way."""
        image = self.request["image"]
        self.status = "RUNNING"
        self.system_log += [f"create container {image}", "4f4fb700ef54 Downloading"]
        self._changed()
        self._cloud.lock.wait_for(lambda: self._attempt != attempt or not self.held)
        if image in self._cloud.settings.missing_images:
            self.system_log += [PULL_DENIED.format(image), "error creating container: no image"]
            return False
        self.system_log.append(self.stock.start_error or "start container")
        return self._attempt == attempt and not self.stock.start_error

    def _run(self):
        self.router.remap(self._mappings)
        if not self._cloud.settings.neighbours_can_dial:
            self._cloud.part_neighbours(self.data_centre)
        variables = {
            **self.env,
            "RUNPOD_POD_ID": self.id,
            "RUNPOD_DC_ID": self.data_centre,
            "RUNPOD_PUBLIC_IP": self.address,
            "RUNPOD_GPU_COUNT": str(self.gpus),
            "RUNPOD_API_KEY": self.api_key,
            **{f"RUNPOD_TCP_PORT_{port.requested}": str(port.public) for port in self._mappings},
        }
        self.host.run_command(self._command(), variables, self._cloud.python_bin)

    def _command(self):
        args = self.request.get("args", "")
        if not args.startswith("{"):
            return shlex.split(args) or ["true"]
        parts = json.loads(args)
        return parts.get("entrypoint", []) + parts.get("cmd", [])
