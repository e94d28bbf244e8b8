"""A namespace of a real control plane, for a user with the role `edit`. Faults of the connection
come from a wrapper around the real kubectl."""

import uuid

from real.kubernetes import TOKENS, programs
from support import wait_for

RBAC = "/apis/rbac.authorization.k8s.io/v1"
GROUPS = {"jobs": "/apis/batch/v1", "statefulsets": "/apis/apps/v1", "rolebindings": RBAC}
KINDS = ("jobs", "statefulsets", "pods", "services", "secrets", "persistentvolumeclaims")
THROTTLED = "Error from server (TooManyRequests): the server has received too many requests"
# Each fault to come is an empty folder, which only one caller can remove.
WRAPPER = """\
#!/bin/sh
echo "$*" >>{faults}/calls
case " $* " in *" config "*) exec {real} "$@" ;; esac
for fault in {faults}/busy-*; do
    rmdir "$fault" 2>/dev/null && echo '{throttled}' >&2 && exit 1
done
case " $* " in *" create "*)
    if rmdir {faults}/lost-reply 2>/dev/null; then
        {real} "$@" >/dev/null && echo 'Unable to connect to the server: unexpected EOF' >&2
        exit 1
    fi
esac
exec {real} "$@"
"""


class Rig:
    flags = ["--provider", "kubernetes"]

    def __init__(self, dtrain, plane):
        self._dtrain, self.plane, self.kubelet = dtrain, plane, plane.kubelet
        self.namespace = f"team-{uuid.uuid4().hex[:8]}"
        self.config = dtrain.folder / "kubeconfig"
        self.faults = dtrain.folder / "kubectl"
        self.order = []

    def __enter__(self):
        self.plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.add("rolebindings", self.binding("edit"))
        self.await_right("create", "secrets")
        wait_for(lambda: self.items("serviceaccounts"), "the namespace's account")
        self.plane.write_config(self.config, TOKENS["user"], self.namespace)
        self.faults.mkdir()
        wrapper = WRAPPER.format(
            faults=self.faults, real=programs() / "kubectl", throttled=THROTTLED
        )
        (self.faults / "kubectl").write_text(wrapper)
        (self.faults / "kubectl").chmod(0o755)
        env = self._dtrain.env
        env.update(KUBECONFIG=str(self.config), PATH=f"{self.faults}:{env['PATH']}")
        env["KUBECACHEDIR"] = str(self.plane.folder / "kubectl-cache")
        self._dtrain.enter = self.plane.enter
        return self

    def __exit__(self, *exception):
        self._dtrain.enter = []
        self.kubelet.port.cuts.clear()
        self.kubelet.shown_ports.clear()
        for kind in "jobs", "statefulsets", "pods":
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            self.plane.call("DELETE", self.path(kind), options)
        wait_for(lambda: not self.kubelet.running(self.namespace), "the pods to end")

    def binding(self, role):
        return {
            "metadata": {"name": f"{self.namespace}-{role}"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": "user"}],
        }

    def await_right(self, verb, resource):
        asked = {"namespace": self.namespace, "verb": verb, "resource": resource}
        review = {"spec": {"user": "user", "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_for(lambda: self.plane.call("POST", path, review)["status"]["allowed"], "the role")

    def path(self, kind, name=""):
        return f"{GROUPS.get(kind, '/api/v1')}/namespaces/{self.namespace}/{kind}/{name}".rstrip(
            "/"
        )

    def add(self, kind, manifest):
        return self.plane.call("POST", self.path(kind), manifest)

    def items(self, kind):
        return self.plane.call("GET", self.path(kind))["items"]

    def kinds_left(self):
        return {kind for kind in KINDS if self.items(kind)}

    def pod(self, hostname_ending):
        """The kubelet's, once it runs. "-1" is node 1's, and "keeper-0" the keeper's."""

        def find():
            for pod in self.kubelet.running(self.namespace):
                ending = "keeper-0" if "keeper" in pod.hostname else pod.hostname[-2:]
                if ending == hostname_ending and pod.pid and not pod.is_deleted.is_set():
                    return pod
            return None

        return wait_for(find, f"the pod {hostname_ending}")

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        self.plane.call("POST", f"{pod.path}/eviction", eviction)
        wait_for(pod.is_deleted.is_set, "the kubelet to hear of it")

    def suspend(self, is_suspended):
        """As Kueue does."""
        (job,) = self._ours()
        path = self.path("jobs", job["metadata"]["name"])
        self.plane.call("PATCH", path, {"spec": {"suspend": is_suspended}})

    def spoil_credentials(self):
        self.plane.write_config(self.config, "a-token-that-has-run-out", self.namespace)

    def throttle(self, times):
        for number in range(times):
            (self.faults / f"busy-{number}").mkdir(exist_ok=True)

    def exhaust(self):
        self.order = ["--gpus", "64"]

    def lose_next_create_reply(self):
        (self.faults / "lost-reply").mkdir()

    def crowd(self):
        container = {"name": "other", "image": "other", "command": ["true"]}
        template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
        for _ in range(15):
            about = {"generateName": "other-", "labels": {"dtrain/job": "look-alike"}}
            self.add("jobs", {"metadata": about, "spec": {"suspend": True, "template": template}})

    def made(self):
        return len(self._ours())

    def alive(self):
        def has_ended(job):
            conditions = job["status"].get("conditions", [])
            return any(one["type"] in ("Complete", "Failed") for one in conditions)

        wait_for(lambda: not any(job["status"].get("terminating") for job in self._ours()))
        return sum(not has_ended(job) for job in self._ours())

    def _ours(self):
        return [job for job in self.items("jobs") if job["metadata"]["name"].startswith("dtrain-")]
