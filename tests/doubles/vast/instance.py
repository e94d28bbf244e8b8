"""One rental, from loading to destroyed. Methods expect the caller to hold the market's lock."""

import secrets
import threading
import time

from doubles.vast.ledger import Charge
from doubles.vast.network import FIRST_IDENTITY_PORT, GATEWAY_ADDRESS


class Instance:
    def __init__(self, market, instance_id, offer, rental, ledger):
        self.id = instance_id
        self.offer = offer
        self.rental = rental
        self.label = rental.label
        self.bid = rental.bid
        self.disk = min(rental.disk, offer.behaviour.granted_disk or rental.disk)
        self.api_key = secrets.token_hex(32)
        self.ssh_keys = []
        self.placement = market.network.place(rental.ports[: offer.fields["direct_port_count"]])
        self.address = self.placement.address
        self.container = None
        self.overrides = {}  # Laid over the API's row, for states that nothing here leads to.

        self.actual_status = market.settings.stopped_status
        self.intended_status = "stopped"
        self.status_msg = None
        self.ready = False  # sshd is up and the port map is published.
        self.held = offer.behaviour.held
        self.outbid = False
        self.offline = False
        self.destroyed = False
        self.boots = 0

        self._market = market
        self._ledger = ledger
        self._start_date = time.time()
        self._pulled = False
        self._attempt = 0  # A boot gives up once this moves on.
        self._power = threading.Lock()
        self._changed()

    @property
    def host(self):
        return self.container and self.container.host

    @property
    def router(self):
        return self.container and self.container.router

    @property
    def proxy_port(self):
        return self.placement.proxy_port + ("jupyter" in self.rental.runtype)

    def public_port(self, requested, protocol="tcp"):
        public = {(port.requested, port.protocol): port.public for port in self.placement.mappings}
        return public[requested, protocol]

    def start(self):
        if self.intended_status == "running":
            return
        self.outbid = False
        self.intended_status = "running"
        self.actual_status = self.offer.behaviour.loading_status
        self.status_msg = self.offer.behaviour.loading_message
        self._changed()
        self._market.in_background(self._boot, self._attempt)

    def stop(self):
        """Kill every process and keep the disk. One that is still loading goes on saying so."""
        self._cut_power()
        self.intended_status = "stopped"
        if self.actual_status == "running":
            self.actual_status = self._market.settings.stopped_status
        self._changed()

    def preempt(self):
        self.outbid = True
        self.stop()

    def destroy(self):
        self.tear_down()
        self.destroyed = True
        self._changed()

    def tear_down(self):
        """Free the processes and namespaces. The bill stays open, so that a leak still shows."""
        self._cut_power()
        self._market.lock.notify_all()
        if self.container:
            self.container.close()

    def update(self, **attributes):
        """Change the label, the bid, `held` or `offline`, and whatever follows from it."""
        vars(self).update(attributes)
        self._changed()

    def attach(self, public_key):
        self.ssh_keys.append(public_key)
        if self.container:
            self.container.add_key(public_key)

    def gpu_rate(self):
        on_demand = self.offer.fields["dph_base"] or 0
        if self.bid is None:
            return on_demand
        capped = on_demand and self._market.settings.bid_capped_at_on_demand
        return min(self.bid, on_demand) if capped else self.bid

    def row(self):
        """The instance as the API shows it."""
        public = [port.public for port in self.placement.mappings] or [-1]
        disk_rate = self.offer.disk_rate(self.disk)
        row = {
            **self.offer.fields,
            "id": self.id,
            "label": self.label,
            "is_bid": self.bid is not None,
            "actual_status": "offline" if self.offline else self.actual_status,
            "intended_status": self.intended_status,
            "cur_state": self.intended_status,
            "next_state": self.intended_status,
            "status_msg": self.status_msg,
            "image_uuid": self.rental.image,
            "image_runtype": self.rental.runtype,
            "onstart": self.rental.onstart,
            "extra_env": [[name, value] for name, value in self.rental.env.items()],
            "public_ipaddr": f"{self.address}\n",
            "local_ipaddrs": f"192.168.1.40 {GATEWAY_ADDRESS} \n",
            "ssh_host": self.placement.proxy_address,
            "ssh_idx": "4",
            "ssh_port": self.placement.proxy_port,
            "direct_port_start": min(public),
            "direct_port_end": max(public),
            "gpu_util": None,
            "disk_space": self.disk,
            "disk_usage": -1,
            "min_bid": self.offer.floor,
            "dph_base": self.gpu_rate(),
            "storage_total_cost": disk_rate,
            "dph_total": self.gpu_rate() + disk_rate,
            "start_date": self._start_date,
        }
        if self.ready:
            row["ports"] = self._port_map()
        elif self._market.settings.null_ports_until_running:
            row["ports"] = None
        return {**row, **self.overrides}

    def _port_map(self):
        by_request = self._market.settings.identity_ports_keyed_by_request
        ports = {}
        for port in self.placement.mappings:
            keyed_as_asked = by_request or port.requested < FIRST_IDENTITY_PORT
            name = f"{port.requested if keyed_as_asked else port.public}/{port.protocol}"
            ports[name] = [{"HostIp": "0.0.0.0", "HostPort": str(port.public)}]
        return ports

    def _variables(self):
        variables = {
            **self.rental.variables,
            "CONTAINER_ID": str(self.id),
            "VAST_CONTAINERLABEL": f"C.{self.id}",
            "PUBLIC_IPADDR": self.address,
            "GPU_COUNT": str(self.offer.fields["num_gpus"]),
            "SSH_PUBLIC_KEY": "\n".join(self.ssh_keys),
        }
        if not self.offer.behaviour.no_instance_key:
            variables["CONTAINER_API_KEY"] = self.api_key
        for port in self.placement.mappings:
            variables[f"VAST_{port.protocol.upper()}_PORT_{port.requested}"] = str(port.public)
        return variables

    def _changed(self):
        if self._ledger and self.destroyed:
            self._ledger.close(self.id)
        elif self._ledger:
            gpu = self.gpu_rate() if self.actual_status == "running" else 0
            rates = (0, 0) if self.offline else (gpu, self.offer.disk_rate(self.disk))
            self._ledger.record(Charge(self.id, self.label, *rates))
        self._market.lock.notify_all()

    def _cut_power(self):
        self._attempt += 1
        self.ready = False
        with self._power:
            if self.container:
                self.host.stop()

    def _boot(self, attempt):
        def abandoned():
            return self._attempt != attempt

        lock = self._market.lock
        with lock:
            if not self._load(abandoned):
                return
            if delay := self.offer.behaviour.sshd_delay:
                self._report_running()
                lock.wait_for(abandoned, delay)
            variables = self._variables()
        # Outside the market's lock, so that the API answers while a container starts.
        with self._power:
            if self.container and not abandoned():
                self.container.start(variables)
        with lock:
            if not abandoned():
                self.ready = True
                self.boots += 1
                self._report_running()

    def _load(self, abandoned):
        """Play out the image pull, and say whether the container should start."""
        behaviour = self.offer.behaviour
        first_time = not self._pulled
        self._market.lock.wait_for(lambda: abandoned() or not self.held)
        if self._market.lock.wait_for(abandoned, behaviour.boot_delay if first_time else 0):
            return False
        self._pulled = True
        if first_time and behaviour.outbid_while_loading and self.bid is not None:
            self.preempt()
            return False
        failure = behaviour.fatal_message
        if self.rental.image in self._market.settings.missing_images:
            failure = behaviour.missing_image_message.format(image=self.rental.image)
        if failure is not None:
            self._fail(failure, behaviour.after_failure)
        return failure is None

    def _fail(self, message, after_failure):
        self.status_msg = message
        if "OCI runtime" in message or "GPU error" in message:
            self.actual_status = "created"
        if after_failure == "stopped":
            self.intended_status = "stopped"
        elif after_failure == "cur_state":
            self.overrides["cur_state"] = "stopped"
        self._changed()

    def _report_running(self):
        self.actual_status = "running"
        self.status_msg = f"success, running {self.rental.image}/ssh"
        self._changed()
