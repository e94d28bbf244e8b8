"""Stands in for the kubelets, the cluster's DNS and a provisioner of volumes.

A pod's one container is a real process in namespaces of its own. Whatever its image, it sees this
machine's programs, read-only. Names resolve by an /etc/hosts that is kept up to date.
"""

import base64
import contextlib
import datetime
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
import threading
import traceback
from pathlib import Path

from doubles import kubelet_port, nvidia_smi
from real import netns
from support import pytorch_folders, pytorch_python, wait_for
from support.portal import Portal

GPU = "nvidia.com/gpu"
MISSING_IMAGE = "registry.invalid/missing"
LOG_LIMIT = 64 << 10  # a real one's is 10 MiB
SYSTEM = ("usr", "bin", "sbin", "lib", "lib64", "etc", "sys")
DEVICES = ("null", "zero", "random", "urandom")


def now():
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def expand(text, variables):
    """$(NAME) is replaced if it is set, and $$ is one $."""
    pattern = r"\$(?:\$|\(([^)]*)\))"
    return re.sub(pattern, lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


def field(pod, path):
    if match := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
        return pod["metadata"][match[1]].get(match[2], "")
    part, key = path.split(".")
    return pod[part][key]


class Pod:
    def __init__(self, kubelet, manifest, number):
        self.kubelet, self.manifest, self.api = kubelet, manifest, kubelet.api
        about, self.spec = manifest["metadata"], manifest["spec"]
        self.name, self.namespace, self.uid = about["name"], about["namespace"], about["uid"]
        (self.container,) = self.spec["containers"]
        self.hostname = self.spec.get("hostname", self.name)
        self.address = f"10.77.{1 + number // 250}.{1 + number % 250}"
        self.folder = kubelet.folder / f"pod-{number}"
        self.root = self.folder / "root"
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.process = self.pid = self.reason = None
        self.log = b""
        self.is_deleted, self.has_ended = threading.Event(), threading.Event()
        self.volumes = {}

    @property
    def names(self):
        if "subdomain" not in self.spec:
            return [self.hostname]
        short = f"{self.hostname}.{self.spec['subdomain']}"
        return [f"{short}.{self.namespace}.svc.cluster.local", self.hostname, short]

    def get(self, kind, name):
        return self.api.call("GET", f"/api/v1/namespaces/{self.namespace}/{kind}/{name}")

    def report(self, phase, **state):
        is_running = "running" in state
        status = {"name": self.container["name"], "image": self.container["image"], "imageID": ""}
        status |= {"ready": is_running, "restartCount": 0, "state": state}
        ready = {"type": "Ready", "status": str(is_running), "lastTransitionTime": now()}
        patch = {"phase": phase, "containerStatuses": [status], "conditions": [ready]}
        self.kubelet.try_call("PATCH", f"{self.path}/status", {"status": patch})

    def make_volume(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            return (
                self.kubelet.folder
                / self.get("persistentvolumeclaims", claim["claimName"])["spec"]["volumeName"]
            )
        folder = self.folder / "volumes" / volume["name"]
        folder.mkdir(parents=True)
        if secret := volume.get("secret"):
            data = self.get("secrets", secret["secretName"])["data"]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]] or ""))
        else:
            assert "emptyDir" in volume, volume
        return folder

    def environment(self):
        path = f"{pytorch_python().parent}:/usr/local/nvidia/bin:/opt/gpu:/usr/bin:/bin"
        found = {"PATH": path, "HOME": "/root", "HOSTNAME": self.hostname}
        found["KUBERNETES_SERVICE_HOST"] = "10.96.0.1"
        own = {}
        for entry in self.container.get("env", []):
            source = entry.get("valueFrom")
            own[entry["name"]] = (
                field(self.manifest, source["fieldRef"]["fieldPath"])
                if source
                else expand(entry.get("value", ""), own)
            )
        return found | own

    def mounts(self):
        """Shell commands that furnish the container's root."""

        def bind(source, place, is_read_only=False):
            target = self.root / place.lstrip("/")
            make = "mkdir -p" if Path(source).is_dir() else "touch"
            source, target = shlex.quote(str(source)), shlex.quote(str(target))
            yield f"[ -e {target} ] || {make} {target}"
            yield f"mount --bind {'-o ro' * is_read_only} {source} {target}"

        for name in "proc", "tmp", "root", "dev/shm":
            (self.root / name).mkdir(parents=True)
        (self.root / "dev/termination-log").touch()
        (self.root / "dev/fd").symlink_to("/proc/self/fd")
        for path in (Path("/", name) for name in SYSTEM):
            if path.is_symlink():
                (self.root / path.name).symlink_to(os.readlink(path))
            elif path.exists():
                yield from bind(path, str(path), True)
        for folder in self.kubelet.shared:
            yield from bind(os.path.realpath(folder), folder, True)
        for name in DEVICES:
            yield from bind(f"/dev/{name}", f"/dev/{name}")
        for name in "hosts", "resolv.conf":
            yield from bind(self.folder / name, f"/etc/{name}")
        yield f"mount -t proc proc {self.root}/proc"
        yield f"mount -t tmpfs -o size=64m shm {self.root}/dev/shm"
        if gpus := int(self.container.get("resources", {}).get("limits", {}).get(GPU, 0)):
            yield from bind(
                nvidia_smi.install(self.folder / "gpu", [{}] * gpus).parent, "/opt/gpu", True
            )
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            volume, place = volumes[mount["name"]], mount["mountPath"]
            if volume.get("emptyDir", {}).get("medium") == "Memory":
                yield f"mount -t tmpfs memory {self.root}{place}"
            elif "projected" not in volume:
                self.volumes[place] = self.make_volume(volume)
                yield from bind(self.volumes[place], place, "secret" in volume)

    def start(self, network):
        self.folder.mkdir()
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.api.switch.plug(network, f"{self.address}/16")
        self.kubelet.publish_names(self)
        self.variables = self.environment()
        words = [*self.container["command"], *self.container.get("args", [])]
        inside = ["env", "-i", *(f"{name}={value}" for name, value in self.variables.items())]
        inside += [expand(word, self.variables) for word in words]
        script = ["set -e", *self.mounts(), f"echo {self.hostname} >/proc/sys/kernel/hostname"]
        script.append(f'exec chroot {self.root} "$@"')
        self.process = subprocess.Popen(
            [*network.enter, "setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--uts", "--pid"]
            + ["--kill-child", "sh", "-c", "\n".join(script), "-", *inside],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        wait_for(self.has_started, f"{self.name} to start")

    def has_started(self):
        """A runtime is slower than this, so a program that handles TERM does by the time that
        anyone could send one."""
        with contextlib.suppress(OSError, ValueError):
            own = self.process.pid
            pid = int(Path(f"/proc/{own}/task/{own}/children").read_text())
            caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
            is_python = Path(f"/proc/{pid}/comm").read_text().startswith("python")
            handles_term = int(caught, 16) >> (signal.SIGTERM - 1) & 1
            if Path(f"/proc/{pid}/root/dev/termination-log").exists() and (
                handles_term or not is_python
            ):
                self.pid = pid
        return self.pid or self.process.poll() is not None

    def run_container(self):
        if self.container["image"] == MISSING_IMAGE:
            message = f'failed to resolve reference "{MISSING_IMAGE}": not found'
            self.report("Pending", waiting={"reason": "ErrImagePull", "message": message})
            self.is_deleted.wait()
            return {"exitCode": 137, "reason": "ContainerStatusUnknown"}
        self.report("Pending", waiting={"reason": "ContainerCreating"})
        with contextlib.ExitStack() as cleanup:
            network = cleanup.enter_context(contextlib.closing(netns.Namespace()))
            for port in self.kubelet.shown_ports:
                cleanup.callback(Portal(port, network).close)
            self.start(network)
            self.report("Running", running={"startedAt": now()})
            threading.Thread(target=self.end_when_deleted, daemon=True).start()
            with self.process.stdout as output:
                for line in output:
                    self.log = (self.log if len(self.log) < LOG_LIMIT else b"") + line
            code = self.process.wait()
        code = 137 if self.reason else code if code >= 0 else 128 - code
        message = (self.root / "dev/termination-log").read_text()
        reason = self.reason or ("Error" if code else "Completed")
        return {"exitCode": code, "reason": reason, "message": message}

    def run(self):
        try:
            end = self.run_container()
        except Exception:
            end = {"exitCode": 128, "reason": "StartError", "message": traceback.format_exc()}
        self.has_ended.set()
        self.kubelet.publish_names()
        phase = "Failed" if end["exitCode"] else "Succeeded"
        self.report(phase, terminated={**end, "finishedAt": now()})
        self.is_deleted.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        self.kubelet.try_call("DELETE", self.path, options)

    def end_when_deleted(self):
        self.is_deleted.wait()
        self.signal(signal.SIGTERM)
        if not self.has_ended.wait(self.manifest["metadata"].get("deletionGracePeriodSeconds", 0)):
            self.kill()

    def signal(self, number):
        if self.pid and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self, reason="Error"):
        self.reason = reason
        self.signal(signal.SIGKILL)

    def command_inside(self, words):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--uts", "--net", "--pid"]
        return [*enter, "--root", "--wd", "env", "-i", *variables, *words]


class Kubelet:
    def __init__(self, api, address):
        self.api, self.address = api, address
        self.folder = api.folder / "nodes"
        self.shared = [*pytorch_folders(), *(os.path.realpath(one) for one in pytorch_folders())]
        self.shared = sorted(set(self.shared))
        self.pods = {}
        self.shown_ports = []  # of this machine's loopback, which new pods see on theirs
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self):
        self.folder.mkdir()
        self.port = kubelet_port.Port(self)
        for name in "node-a", "node-b":
            self.add_node(name)
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage = {"metadata": {"name": "standard", "annotations": default}}
        storage["provisioner"] = "tests.invalid/folders"
        self.api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", storage)
        for kind, hear in ("pods", self._hear_pod), ("persistentvolumeclaims", self._provision):
            threading.Thread(target=self._watch, args=(kind, hear), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._is_closed = True
        for pod in list(self.pods.values()):
            pod.kill()
        self.port.close()

    def add_node(self, name, gpus=0, taints=()):
        room = {"cpu": "16", "memory": "64Gi", "pods": "110", GPU: str(gpus)}
        status = {"capacity": room, "allocatable": room}
        status["addresses"] = [{"type": "InternalIP", "address": self.address}]
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet_port.PORT}}
        about = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        node = {"metadata": about, "spec": {"taints": list(taints)}, "status": status}
        self.api.call("POST", "/api/v1/nodes", node)

    def try_call(self, method, path, body=None):
        """For an object that may have gone meanwhile."""
        try:
            return self.api.call(method, path, body)
        except Exception as error:
            if not self._is_closed and getattr(error, "status", None) not in (404, 409):
                raise
            return None

    def running(self, namespace):
        pods = list(self.pods.values())
        return [pod for pod in pods if pod.namespace == namespace and not pod.has_ended.is_set()]

    def publish_names(self, newcomer=None):
        """A pod's name resolves only through a headless Service that selects it."""
        with self._lock:
            if newcomer:
                subdomain = newcomer.spec.get("subdomain")
                path = f"/api/v1/namespaces/{newcomer.namespace}/services/{subdomain}"
                service = (self.try_call("GET", path) or {}).get("spec", {})
                labels = newcomer.manifest["metadata"].get("labels", {})
                newcomer.is_published = (
                    service.get("clusterIP") == "None"
                    and service["selector"].items() <= labels.items()
                )
                (newcomer.folder / "hosts").touch()
            pods = [pod for pod in list(self.pods.values()) if hasattr(pod, "is_published")]
            pods = [pod for pod in pods if not pod.has_ended.is_set()]
            for pod in pods:
                own = "\t".join([pod.address, *pod.names[:2]])
                others = [
                    one for one in pods if one.is_published and one.namespace == pod.namespace
                ]
                lines = [f"{one.address} {' '.join(one.names[::2])}" for one in others]
                text = "\n".join(["127.0.0.1\tlocalhost", own, *lines])
                with (pod.folder / "hosts").open("r+") as hosts:  # which is never seen empty
                    hosts.write(text.ljust(4095) + "\n")

    def _watch(self, kind, hear):
        while not self._is_closed:
            with (
                contextlib.suppress(OSError),
                self.api.open("GET", f"/api/v1/{kind}?watch=1") as events,
            ):
                for event in map(json.loads, iter(lambda: self._next_line(events), b"")):
                    hear(event["object"], event["type"] == "DELETED")

    def _next_line(self, events):
        try:
            return events.readline()
        except Exception:
            if self._is_closed:
                return b""
            raise

    def _hear_pod(self, manifest, is_gone):
        uid = manifest["metadata"].get("uid")
        if not manifest.get("spec", {}).get("nodeName"):
            return
        if uid not in self.pods:
            self.pods[uid] = Pod(self, manifest, next(self._numbers))
            threading.Thread(target=self.pods[uid].run, daemon=True).start()
        pod = self.pods[uid]
        pod.manifest = manifest
        if is_gone or "deletionTimestamp" in manifest["metadata"]:
            pod.is_deleted.set()
            if is_gone or not manifest["metadata"].get("deletionGracePeriodSeconds"):
                pod.signal(signal.SIGKILL)

    def _provision(self, claim, is_gone):
        about, spec = claim["metadata"], claim.get("spec", {})
        name = f"pvc-{about.get('uid')}"
        if is_gone or spec.get("storageClassName") != "standard" or (self.folder / name).exists():
            return
        (self.folder / name).mkdir()
        volume = {key: spec[key] for key in ("accessModes", "storageClassName")}
        volume["capacity"] = spec["resources"]["requests"]
        volume["claimRef"] = {key: about[key] for key in ("namespace", "name", "uid")}
        volume["hostPath"] = {"path": str(self.folder / name)}
        self.api.call(
            "POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": volume}
        )
