"""A real etcd and kube-apiserver on loopback, with TLS and RBAC. The benchmarks use it too.

No controller and no kubelet runs, so callers write EndpointSlices themselves. Those are of the type FQDN, the only one
in which the server accepts a loopback address.
"""

import json
import os
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any, Self

Json = dict[str, Any]

PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "callsign-tests/kubernetes/bin"
GROUPS = {
    "endpointslices": "apis/discovery.k8s.io/v1",
    **dict.fromkeys(["roles", "rolebindings"], "apis/rbac.authorization.k8s.io/v1"),
}


def program(name: str) -> str:
    assert (PROGRAMS / name).exists(), f"{PROGRAMS / name} is missing: run tests/external/setup"
    return str(PROGRAMS / name)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def service(name: str, annotations: Json, labels: Json | None = None, **spec: Any) -> Json:
    metadata = {"name": name, "annotations": annotations, "labels": labels or {}}
    spec = {"ports": [{"name": "http", "port": 80}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def endpoint(pod: str | None, address: str = "127.0.0.1", state: str = "ready", **more: Any) -> Json:
    """With the conditions that the EndpointSlice controller gives a pod that is ready, starting or terminating."""
    conditions = {"ready": state == "ready", "serving": state != "starting", "terminating": state == "terminating"}
    target = {"targetRef": {"kind": "Pod", "name": pod}} if pod else {}
    return {"addresses": [address], "conditions": conditions, **target, **more}


def endpoint_slice(name: str, owner: str, ports: dict[str, int], endpoints: list[Json], family: str = "FQDN") -> Json:
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": owner}},
        "addressType": family,
        "ports": [{"name": port, "port": number} for port, number in ports.items()],
        "endpoints": endpoints,
    }


class ControlPlane:
    def __init__(self) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.port, self.token = free_port(), secrets.token_hex(16)
        self.url, self.etcd_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{free_port()}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            self._make_secrets()
            self.admin_config = self.kubeconfig(self.token)
            peer = f"http://127.0.0.1:{free_port()}"
            flags = {"data-dir": "etcd", "name": "test", "initial-cluster": f"test={peer}"}
            flags |= dict.fromkeys(["listen-client-urls", "advertise-client-urls"], self.etcd_url)
            self._spawn("etcd", flags | dict.fromkeys(["listen-peer-urls", "initial-advertise-peer-urls"], peer))
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.stop(name)
        self.scratch.cleanup()

    def _make_secrets(self) -> None:
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        for command in (
            f"req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.crt",
            f"req -x509 {key} -subj /CN=server -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt {leaf}",
            "genrsa -out accounts.key 2048",
        ):
            subprocess.run(["openssl", *command.split()], cwd=self.folder, capture_output=True, check=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.tls = ssl.create_default_context(cafile=self.folder / "ca.crt")

    def _spawn(self, name: str, flags: dict[str, str]) -> None:
        command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def start(self) -> None:
        """Starts the API server, on the data that it had before."""
        flags = {
            "etcd-servers": self.etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": str(self.port),
            "endpoint-reconciler-type": "none",
            "cert-dir": "certificates",
            "tls-cert-file": "tls.crt",
            "tls-private-key-file": "tls.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-cluster-ip-range": "10.96.0.0/16",
            "shutdown-watch-termination-grace-period": "1s",
        }
        self._spawn("kube-apiserver", flags)
        deadline = time.monotonic() + 120
        while self.processes["kube-apiserver"].poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.call("GET", "/readyz")
                return
            time.sleep(0.1)
        raise OSError(f"the API server did not start: {(self.folder / 'kube-apiserver.log').read_text()[-2000:]}")

    def stop(self, name: str = "kube-apiserver", grace: float = 0) -> None:
        """With a second or more of `grace`, the API server ends its watches in order."""
        process = self.processes.pop(name)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        process.kill()
        process.wait()

    def kubeconfig(self, token: str, port: int | None = None) -> str:
        """The path of a file with which a client calls as the holder of `token`, perhaps through a forwarded port."""
        path = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        server = f"https://127.0.0.1:{port or self.port}"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return str(path)

    def call(self, method: str, path: str, body: Json | None = None, media_type: str = "application/json") -> bytes:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        with closing(HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self.tls)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            content = reply.read()
        if reply.status >= 300:
            raise OSError(f"{method} {path} answered {reply.status}: {content[:500]!r}")
        return content

    def _path(self, namespace: str, resource: str, name: str) -> str:
        return f"/{GROUPS.get(resource, 'api/v1')}/namespaces/{namespace}/{resource}/{name}"

    def add_namespace(self, name: str, labels: Json | None = None) -> str:
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})
        return name

    def apply(self, namespace: str, *objects: Json) -> None:
        for it in objects:
            path = self._path(namespace, it["kind"].lower() + "s", it["metadata"]["name"])
            self.call("PATCH", f"{path}?fieldManager=test&force=true", it, "application/apply-patch+yaml")

    def delete(self, namespace: str, resource: str, name: str) -> None:
        self.call("DELETE", self._path(namespace, resource, name))

    def account_token(self, namespace: str, account: str, *audiences: str) -> str:
        """A token of a service account that exists. Without an audience, it is for the API server."""
        path = self._path(namespace, "serviceaccounts", account) + "/token"
        return str(json.loads(self.call("POST", path, {"spec": {"audiences": audiences}}))["status"]["token"])
