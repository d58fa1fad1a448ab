"""The race's workloads, as Kubernetes manifests."""

from __future__ import annotations

import csv
import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from controlplane import Json
from generate import GPU, HOST, ZONE, manifest

NODES = 5000
DRA, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
# By product name: the architecture, compute capability and memory.
MODELS = {
    "NVIDIA A100-SXM4-40GB": ("Ampere", "8.0.0", "40Gi"),
    "NVIDIA L40S": ("Ada Lovelace", "8.9.0", "48Gi"),
    "NVIDIA H100 80GB HBM3": ("Hopper", "9.0.0", "80Gi"),
    "NVIDIA H200": ("Hopper", "9.0.0", "141Gi"),
}

# A node's name, and a device's driver, pool and name.
Placement = tuple[str, str, str, str]


@dataclass
class Workload:
    cluster: list[Json]
    pods: list[Json]
    # Running pods that end, a share at a time, while `pods` are being scheduled.
    finishing: list[Json] = field(default_factory=list)
    # Whether a pod is done only when its victims are gone and it has its node.
    preempts: bool = False
    # If the pods claim one device each: by the pod's name, every placement that would be right for it.
    allowed: dict[str, set[Placement]] = field(default_factory=dict)


def node(name: str, labels: Json, room: Json) -> Json:
    room = {**room, "pods": "110"}
    status = {"capacity": room, "allocatable": room}
    return manifest("v1", "Node", name, {"labels": {HOST: name, **labels}}, status=status)


def pod(name: str, app: str, requests: Json | None = None, **spec: Any) -> Json:
    requests = requests or {"cpu": "100m", "memory": "500Mi"}
    container = {"name": "main", "image": "example.com/job:v1", "resources": {"requests": requests, "limits": requests}}
    meta = {"namespace": "default", "labels": {"app": app}}
    return manifest("v1", "Pod", name, meta, spec={"containers": [container], **spec})


def uniform_nodes() -> list[Json]:
    return [node(f"node-{i}", {ZONE: f"z{i % 3}"}, {"cpu": "4", "memory": "32Gi"}) for i in range(NODES)]


def uniform_cluster() -> list[Json]:
    return uniform_nodes() + [pod(f"running-{i}", "old", nodeName=f"node-{i * 5}") for i in range(1000)]


def over_zones(app: str) -> Json:
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [{**rule, "labelSelector": {"matchLabels": {"app": app}}}]}


def one_per_host(app: str) -> Json:
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def basic() -> Workload:
    """The shape of upstream's SchedulingBasic: 5,000 nodes, 10,000 identical pods."""
    return Workload(uniform_cluster(), [pod(f"pod-{i}", "web") for i in range(10_000)])


def spread() -> Workload:
    return Workload(uniform_cluster(), [pod(f"pod-{i}", "web", **over_zones("web")) for i in range(5000)])


def anti_affinity() -> Workload:
    return Workload(uniform_cluster(), [pod(f"pod-{i}", "web", **one_per_host("web")) for i in range(4000)])


def distinct() -> Workload:
    """No two pods alike, on unlike nodes: nothing computed for one pod serves the next."""
    draw = random.Random(7).randint
    sizes = [{"cpu": f"{draw(8000, 64_000)}m", "memory": f"{draw(32_000, 256_000)}Mi"} for _ in range(NODES)]
    requests = [{"cpu": f"{draw(50, 4000)}m", "memory": f"{100 + i}Mi"} for i in range(10_000)]
    return Workload(
        [node(f"node-{i}", {ZONE: f"z{i % 3}"}, size) for i, size in enumerate(sizes)],
        [pod(f"pod-{i}", f"app-{i}", request) for i, request in enumerate(requests)],
    )


def preemption() -> Workload:
    """A full cluster of 20,000 pods, and 500 that must each evict three of them."""
    small, large = ({"cpu": cpu, "memory": "500Mi"} for cpu in ("900m", "3"))
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    # With no kubelet to confirm it, only a pod without a grace period is ever gone.
    running = [
        pod(f"running-{i}", "old", small, nodeName=f"node-{i // 4}", terminationGracePeriodSeconds=0)
        for i in range(4 * NODES)
    ]
    pods = [pod(f"pod-{i}", "urgent", large, priorityClassName="urgent") for i in range(500)]
    return Workload([urgent, *uniform_nodes(), *running], pods, preempts=True)


def apps() -> Workload:
    """2,000 apps with selectors of their own. Each gains two pods, while the one that it had finishes."""

    def replica(name: str, index: int, **spec: Any) -> Json:
        app = f"app-{index % 2000}"
        return pod(f"{name}-{index}", app, **over_zones(app), **one_per_host(app), **spec)

    running = [replica("running", i, nodeName=f"node-{i * 2}") for i in range(2000)]
    return Workload(uniform_nodes() + running, [replica("pod", i) for i in range(4000)], finishing=running)


def gpu_slice(host: str, model: str, draw: random.Random) -> Json:
    architecture, capability, memory = MODELS[model]

    def gpu(index: int) -> Json:
        strings = {
            "type": "gpu",
            "uuid": f"GPU-{uuid.UUID(int=draw.getrandbits(128))}",
            "productName": model,
            "brand": "Nvidia",
            "architecture": architecture,
            "pcieBusID": f"0000:{0x18 + 0x20 * index:02x}:00.0",
            "resource.kubernetes.io/pcieRoot": f"pci0000:{0x10 + 0x40 * (index // 2):02x}",
        }
        versions = {"cudaComputeCapability": capability, "driverVersion": "570.86.15", "cudaDriverVersion": "12.8.0"}
        attributes: Json = {name: {"string": value} for name, value in strings.items()}
        attributes |= {name: {"version": value} for name, value in versions.items()} | {"index": {"int": index}}
        return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": memory}}}

    pool = {"name": host, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "pool": pool, "nodeName": host, "devices": [gpu(index) for index in range(8)]}
    return manifest(DRA, "ResourceSlice", f"{host}-gpus", spec=spec)


def devices(nodes: int = 1000, pods: int = 5000) -> Workload:
    """Nodes of 8 GPUs, in four models. Each pod claims one GPU, by one of four templates with a CEL selector."""
    own, memory = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"].memory'
    a100, l40s, h100, h200 = MODELS
    # Each with the models that it selects. However the pods are placed, there are enough for all.
    selectors = [
        (f'{own}.productName == "{h100}"', {h100}),
        (f'{memory}.compareTo(quantity("100Gi")) >= 0', {h200}),
        (f'{own}.architecture in ["Ampere", "Ada Lovelace"]', {a100, l40s}),
        (f'{own}.cudaComputeCapability.isLessThan(semver("9.0.0"))', {a100, l40s}),
    ]

    def template(index: int) -> Json:
        exactly = {"deviceClassName": DRIVER, "selectors": [{"cel": {"expression": selectors[index][0]}}]}
        spec = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}}
        return manifest(DRA, "ResourceClaimTemplate", f"gpu-{index}", {"namespace": "default"}, spec=spec)

    def claimant(index: int) -> Json:
        claim = {"name": "gpu", "resourceClaimTemplateName": f"gpu-{index % len(selectors)}"}
        claimant = pod(f"pod-{index}", "job", {"cpu": "4", "memory": "32Gi"}, resourceClaims=[claim])
        claimant["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
        return claimant

    is_gpu = {"cel": {"expression": f'device.driver == "{DRIVER}" && {own}.type == "gpu"'}}
    cluster = [
        manifest(DRA, "DeviceClass", DRIVER, spec={"selectors": [is_gpu]}),
        *map(template, range(len(selectors))),
    ]
    hosts, draw = {f"node-{i}": list(MODELS)[i % len(MODELS)] for i in range(nodes)}, random.Random(7)
    for host, model in hosts.items():
        cluster += [node(host, {}, {"cpu": "96", "memory": "1Ti"}), gpu_slice(host, model, draw)]
    allowed = [
        {(host, DRIVER, host, f"gpu-{i}") for host, model in hosts.items() if model in models for i in range(8)}
        for _, models in selectors
    ]
    by_pod = {f"pod-{i}": allowed[i % len(selectors)] for i in range(pods)}
    return Workload(cluster, [claimant(i) for i in range(pods)], allowed=by_pod)


def trace(folder: Path) -> Workload:
    """A production GPU cluster, every pod at once; a shared GPU counts as a whole one, so the cluster overflows."""

    def room(row: dict[str, str], gpus: str) -> Json:
        gpu = {GPU: gpus} if gpus != "0" else {}
        return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", **gpu}

    def wanted_models(row: dict[str, str]) -> Json:
        term = {"matchExpressions": [{"key": "gpu-model", "operator": "In", "values": row["gpu_spec"].split("|")}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return {"affinity": {"nodeAffinity": required}} if row["gpu_spec"] else {}

    def rows(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((folder / name).read_text().splitlines()))

    nodes, pods = rows("openb_node_list_all_node.csv"), rows("openb_pod_list_gpuspec33.csv")
    return Workload(
        [node(row["sn"], {"gpu-model": row["model"]}, room(row, row["gpu"])) for row in nodes],
        [pod(row["name"], "job", room(row, row["num_gpu"]), **wanted_models(row)) for row in pods],
    )


SYNTHETIC: dict[str, Callable[[], Workload]] = {
    "basic": basic,
    "spread": spread,
    "anti-affinity": anti_affinity,
    "distinct": distinct,
    "preemption": preemption,
    "apps": apps,
    "devices": devices,
}
