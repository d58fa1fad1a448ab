"""A throwaway Kubernetes control plane on loopback: etcd, kube-apiserver and kube-scheduler."""

from __future__ import annotations

import http.client
import json
import os
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

VERSION = "1.34.3"
PREFIX = Path(os.environ.get("KUBE_PREFIX", Path.home() / ".cache" / f"kube-{VERSION}"))
CLUSTER_SCOPED = {
    "Node",
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
    "CSIDriver",
    "VolumeAttachment",
    "DeviceClass",
    "ResourceSlice",
}

Json = dict[str, Any]


def binary(name: str) -> str:
    """Path of a control-plane program, installed from conda-forge on first use."""
    if not (PREFIX / "bin" / name).exists():
        packages = [f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd"]
        subprocess.run(["micromamba", "create", "-yq", "-p", PREFIX, "-c", "conda-forge", *packages], check=True)
    return str(PREFIX / "bin" / name)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(what: str, check: Callable[[], Any], seconds: float = 60, pause: float = 0.02) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except OSError:
            pass
        time.sleep(pause)
    raise TimeoutError(f"gave up waiting for {what}")


def collection(obj: Json) -> str:
    """REST path of the collection that contains `obj`."""
    kind, version = obj["kind"], obj["apiVersion"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    plural = kind.lower().removesuffix("y") + {"s": "es", "y": "ies"}.get(kind[-1], "s")
    if kind in CLUSTER_SCOPED:
        return f"{root}/{plural}"
    return f"{root}/namespaces/{obj['metadata'].get('namespace', 'default')}/{plural}"


def address(obj: Json) -> str:
    return f"{collection(obj)}/{obj['metadata']['name']}"


class ApiError(Exception):
    pass


class ConfigRefused(Exception):
    pass


class ControlPlane:
    """Use as a context manager; every process it starts ends on exit."""

    def __init__(self, *gates: str) -> None:
        self.gate_flags = [f"--feature-gates={gate}=true" for gate in gates]

    def __enter__(self) -> ControlPlane:
        self.dir = Path(tempfile.mkdtemp(prefix="kube-"))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.token = secrets.token_hex(16)
        self.port = free_port()
        self.kubeconfig = self.dir / "kubeconfig"
        self._connections = threading.local()
        try:
            self._start_apiserver(self._start_etcd())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.processes):
            self.stop(name)
        shutil.rmtree(self.dir)

    def stop(self, name: str) -> None:
        if process := self.processes.pop(name, None):
            process.kill()
            process.wait()

    def _spawn(self, name: str, *flags: str) -> None:
        with open(self.dir / f"{name}.log", "wb") as log:
            self.processes[name] = subprocess.Popen([binary(name), *flags], stdout=log, stderr=log)

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            f"--data-dir={self.dir}/etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        return client

    def _start_apiserver(self, etcd: str) -> None:
        key = self.dir / "service-account.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (self.dir / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={self.dir}/certs",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={self.dir}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--enable-priority-and-fairness=false",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            *self.gate_flags,
            *(["--runtime-config=api/alpha=true"] if self.gate_flags else []),
        )
        self.kubeconfig.write_text(
            json.dumps(
                {
                    "apiVersion": "v1",
                    "kind": "Config",
                    "current-context": "local",
                    "clusters": [
                        {
                            "name": "local",
                            "cluster": {"server": f"https://127.0.0.1:{self.port}", "insecure-skip-tls-verify": True},
                        }
                    ],
                    "users": [{"name": "admin", "user": {"token": self.token}}],
                    "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
                }
            )
        )
        wait_for("kube-apiserver", lambda: self.send("GET", "/api/v1/namespaces/default")[0] == 200, pause=0.2)

    def start_scheduler(self, config: Json, *flags: str) -> None:
        """Run kube-scheduler on `config`; raises ConfigRefused with its last words if it exits."""
        self.stop("kube-scheduler")
        self.scheduler_port = free_port()
        path = self.dir / "scheduler.json"
        path.write_text(
            json.dumps(
                {
                    **config,
                    "leaderElection": {"leaderElect": False},
                    "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 100_000, "burst": 100_000},
                }
            )
        )
        self._spawn(
            "kube-scheduler",
            f"--config={path}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.scheduler_port}",
            "--authorization-always-allow-paths=/readyz,/metrics",
            *self.gate_flags,
            *flags,
        )

        def ready() -> bool:
            if self.processes["kube-scheduler"].poll() is not None:
                raise ConfigRefused(self.scheduler_log.read_text().strip().splitlines()[-1].split("] ", 1)[-1])
            return self.scheduler_get("/readyz") == "ok"

        wait_for("kube-scheduler", ready, seconds=180, pause=0.1)

    def start_volume_binder(self) -> None:
        """Complete the claim bindings that the scheduler asks for; without this their pods never bind."""
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=persistentvolume-binder-controller",
        )
        wait_for(
            "volumes to become available",
            lambda: all(
                volume["status"]["phase"] != "Pending"
                for volume in self.call("GET", "/api/v1/persistentvolumes")["items"]
            ),
        )

    def make_claims(self) -> None:
        """Run the claim controller until every pod has the claims that its templates stand for."""
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=resourceclaim-controller",
            "--kube-api-qps=10000",
            "--kube-api-burst=10000",
        )

        def done() -> bool:
            pods = self.call("GET", "/api/v1/pods")["items"]
            return all("resourceClaimStatuses" in pod["status"] for pod in pods if "resourceClaims" in pod["spec"])

        wait_for("the pods' claims", done, seconds=600, pause=2)
        self.stop("kube-controller-manager")

    @property
    def scheduler_log(self) -> Path:
        return self.dir / "kube-scheduler.log"

    def scheduler_get(self, path: str) -> str:
        connection = self._connect(self.scheduler_port)
        connection.request("GET", path)
        return connection.getresponse().read().decode()

    @staticmethod
    def _connect(port: int) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", port, context=ssl._create_unverified_context(), timeout=120)

    def send(self, method: str, path: str, body: Json | None = None) -> tuple[int, bytes]:
        kept, since = getattr(self._connections, "open", None) or (None, 0)
        # The API server closes a connection that has been idle for 90 s.
        connection = kept if kept and time.monotonic() - since < 60 else self._connect(self.port)
        self._connections.open = None
        connection.request(
            method,
            path,
            json.dumps(body) if body else None,
            {
                "Authorization": f"Bearer {self.token}",
                "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            },
        )
        response = connection.getresponse()
        reply = response.status, response.read()
        self._connections.open = connection, time.monotonic()
        return reply

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        status, text = self.send(method, path, body)
        if status >= 300:
            raise ApiError(f"{method} {path}: {json.loads(text).get('message')}")
        reply: Json = json.loads(text)
        return reply

    def watch(self, path: str, fields: str) -> Iterator[bytes]:
        """The events, with only their metadata, of the objects that match a field selector."""
        accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
        headers, version = {"Authorization": f"Bearer {self.token}", "Accept": accept}, ""
        # The API server ends a watch that falls behind a burst of changes.
        while True:
            connection = self._connect(self.port)
            query = f"watch=true&fieldSelector={fields}&resourceVersion={version}"
            connection.request("GET", f"{path}?{query}", headers=headers)
            for event in connection.getresponse():
                if not (found := re.search(rb'"resourceVersion":"(\d+)"', event)):
                    raise ApiError(f"watching {path}: {event!r}")
                version = found[1].decode()
                yield event

    def create(self, obj: Json) -> None:
        """Create `obj` as written, its status and its deletionTimestamp included."""
        metadata = {key: value for key, value in obj["metadata"].items() if key != "deletionTimestamp"}
        self.call("POST", collection(obj), {**obj, "metadata": metadata})
        if "status" in obj and obj["kind"] != "Node":
            self.call("PATCH", address(obj) + "/status", {"status": obj["status"]})
        if "deletionTimestamp" in obj["metadata"]:
            self.call("DELETE", address(obj), {"gracePeriodSeconds": 86_400})

    def remove(self, obj: Json) -> None:
        self.send("DELETE", address(obj), {"gracePeriodSeconds": 0})
