"""A real etcd, API server, controller manager and scheduler, in a network namespace of their own.
The nodes are those of doubles/kubelet.py, whose pods hang on that namespace's bridge."""

import contextlib
import http.client
import json
import ssl
import subprocess

from doubles.kubelet import Kubelet
from real import netns
from real.conda import from_conda
from support import wait_for

ADDRESS = "10.77.0.1"
PORT = 6443
TOKENS = {"admin": "token-of-the-admin", "user": "token-of-the-user"}
CONTROLLERS = """job statefulset garbagecollector serviceaccount clusterrole-aggregation
    persistentvolume-binder pvc-protection resourcequota"""
# With the gate off, the API server passes kubectl's WebSocket to the kubelet as it is.
API_SERVER = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens.csv
    --advertise-address={ADDRESS} --secure-port={PORT} --endpoint-reconciler-type=none
    --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key
    --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=InternalIP
    --disable-admission-plugins=TaintNodesByCondition
    --feature-gates=TranslateStreamCloseWebsocketRequests=false"""
CLIENT = "--kubeconfig=admin.json --leader-elect=false --secure-port=0 --kube-api-qps=200"


def programs():
    return from_conda("find-kubernetes")


class Refused(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = folder / "apiserver.crt", folder / "apiserver.key"

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self._cleanup = cleanup
            self.switch = cleanup.enter_context(contextlib.closing(netns.Switch()))
            self.switch.run(f"ip address add {ADDRESS}/16 dev bridge0")
            self.enter = self.switch.enter
            self._start_api_server()
            self.write_config(self.folder / "admin.json", TOKENS["admin"], "default")
            controllers = ",".join(CONTROLLERS.split())
            self._start("kube-controller-manager", f"{CLIENT} --controllers={controllers}")
            self._start("kube-scheduler", CLIENT)
            self.kubelet = cleanup.enter_context(Kubelet(self, ADDRESS))
            edit = "/apis/rbac.authorization.k8s.io/v1/clusterroles/edit"
            wait_for(lambda: "pods/exec" in str(self.call("GET", edit)), "the controllers", 180)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _start(self, name, flags):
        """Each is killed if the tests are."""
        with (self.folder / f"{name}.log").open("w") as log:
            words = ["setpriv", "--pdeathsig=KILL", programs() / name, *flags.split()]
            process = subprocess.Popen(
                [*self.enter, *words], cwd=self.folder, env={"PATH": "/usr/bin:/bin"}, stderr=log
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def _start_api_server(self):
        groups = {"admin": "system:masters", "user": "users"}
        lines = [f"{token},{name},{name},{groups[name]}\n" for name, token in TOKENS.items()]
        (self.folder / "tokens.csv").write_text("".join(lines))
        make_key = "openssl ecparam -name prime256v1 -genkey -noout -out accounts.key"
        subprocess.run(make_key.split(), cwd=self.folder, check=True)
        self._start("etcd", "--data-dir=etcd")
        server = self._start("kube-apiserver", API_SERVER)

        def is_ready():
            assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-2000:]
            with contextlib.suppress(OSError, Refused), self.open("GET", "/readyz"):
                return True

        wait_for(is_ready, "the API server", 180)

    def write_config(self, path, token, namespace, context="lab"):
        cluster = {"server": f"https://{ADDRESS}:{PORT}"}
        cluster["certificate-authority"] = str(self.certificate)
        place = {"cluster": "lab", "user": "me", "namespace": namespace}
        config = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "me", "user": {"token": token}}],
            "contexts": [{"name": context, "context": place}],
            "current-context": context,
        }
        path.write_text(json.dumps(config))

    def open(self, method, path, body=None):
        """Returns the reply, as the administrator. A PATCH is a strategic merge."""
        trust = ssl.create_default_context(cafile=self.certificate)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        plain = netns.socket_in(self.switch)
        connection = http.client.HTTPConnection(ADDRESS, PORT)
        connection.sock = trust.wrap_socket(plain, server_hostname=ADDRESS)
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {TOKENS['admin']}", "Connection": "close"}
        headers["Content-Type"] = f"application/{kind}"
        try:
            connection.sock.connect((ADDRESS, PORT))
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
        except OSError:
            connection.close()
            raise
        if reply.status >= 300:
            with reply:
                raise Refused(reply.status, reply.read().decode())
        return reply

    def call(self, method, path, body=None):
        with self.open(method, path, body) as reply:
            return json.load(reply)
