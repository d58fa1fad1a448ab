#!/usr/bin/env python3
"""Write the cases that random generation does not reach (without their answers: record.py adds those).

Usage: edges.py OUT_DIR [CASE...]
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controlplane import Json
from edge_parts import Edge, container, expression, mounting, nodes, pod
from families import args
from generate import GPU, HOST, ZONE, Case, manifest, write_files
from storage_edges import disks, provisioned_volumes, static_volumes, unbound_claims

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UID = "00000000-0000-0000-0000-000000000001"


def no_nodes() -> Edge:
    return {}, [], [pod("plain"), pod("large", requests={"cpu": "64"}), mounting("missing-claim", "missing")]


def gates_and_overhead() -> Edge:
    overhead = {"podFixed": {"cpu": "1500m", "memory": "1Gi"}}
    scheduling = {"nodeSelector": {ZONE: "z3"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]}
    cluster = nodes()
    cluster[5]["spec"] = {"taints": [{"key": "sandbox", "effect": "NoSchedule"}]}
    cluster += [
        manifest("node.k8s.io/v1", "RuntimeClass", "heavy", handler="vm", overhead=overhead),
        manifest("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="vm", scheduling=scheduling),
        pod("running", requests={"cpu": "3"}, nodeName="n3", runtimeClassName="heavy"),
    ]
    init = [container("init", {"cpu": "7"})]
    return (
        {},
        cluster,
        [
            pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
            pod("overhead-alone", runtimeClassName="heavy"),
            pod("overhead-added", requests={"cpu": "1"}, runtimeClassName="heavy"),
            pod("overhead-stated", requests={"cpu": "1"}, runtimeClassName="heavy", overhead=overhead["podFixed"]),
            pod("overhead-too-much", requests={"cpu": "9"}, runtimeClassName="heavy"),
            pod("overhead-on-init", initContainers=init, runtimeClassName="heavy"),
            pod("overhead-on-pod-level", resources={"requests": {"cpu": "3"}}, runtimeClassName="heavy"),
            pod("class-selects-and-tolerates", runtimeClassName="sandbox"),
        ],
    )


def pod_resources() -> Edge:
    two = [container("a", {"cpu": "1"}), container("b")]
    sidecar = container("side", {"cpu": "2", "memory": "1Gi"}, restartPolicy="Always")
    pages = {"hugepages-2Mi": "3Gi", "memory": "1Gi"}

    def resizing(name: str, node: str, wants: str, has: str, **status: Any) -> Json:
        state = {"name": "main", "image": "example.com/web:v1", "imageID": "", "ready": True, "restartCount": 0}
        state |= {"resources": {"requests": {"cpu": has}}, "allocatedResources": {"cpu": has}}
        running = pod(name, requests={"cpu": wants}, nodeName=node)
        return {**running, "status": {"phase": "Running", "containerStatuses": [state], **status}}

    infeasible = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
    cluster = [
        *nodes(),
        pod("running", nodeName="n2", resources={"limits": {"cpu": "3", "memory": "2Gi"}}),
        resizing("shrinking", "n4", wants="1", has="5"),
        resizing("growing", "n5", wants="6", has="2"),
        resizing("stuck", "n6", wants="40", has="2", conditions=infeasible),
    ]
    return (
        {},
        cluster,
        [
            pod("nothing"),
            pod("requests-cpu", resources={"requests": {"cpu": "3"}}),
            pod("requests-memory", containers=two, resources={"requests": {"memory": "5Gi"}}),
            pod("requests-zero", resources={"requests": {"cpu": "0", "memory": "0"}}),
            pod("limits-alone", resources={"limits": {"cpu": "5", "memory": "1Gi"}}),
            pod("limits-over-containers", containers=two, resources={"limits": {"cpu": "5", "memory": "9Gi"}}),
            pod("limits-of-another-resource", containers=two, resources={"limits": {"memory": "9Gi"}}),
            pod("limits-over-sidecar", containers=two, initContainers=[sidecar], resources={"limits": {"cpu": "8"}}),
            pod("huge-pages", resources={"limits": pages}),
            pod("too-large", resources={"requests": {"cpu": "11"}}),
        ],
    )


def missing_nodes() -> Edge:
    def requiring(name: str, *terms: Json, **spec: Any) -> Json:
        return pod(name, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}, **spec)

    def named(*names: str) -> Json:
        return {"matchFields": [expression("metadata.name", "In", name) for name in names]}

    return (
        {},
        [*nodes(), pod("orphan", requests={"cpu": "1"}, nodeName="gone")],
        [
            requiring("missing", named("gone")),
            requiring("two-missing", named("gone"), named("lost")),
            requiring("missing-or-present", named("gone"), named("n2")),
            requiring("missing-or-small", named("gone"), named("n1"), requests={"cpu": "3"}),
            requiring("missing-or-label", named("gone"), {"matchExpressions": [expression(ZONE, "In", "z2")]}),
            requiring("contradiction", named("n1", "n2")),
            requiring("named-but-unselected", named("n1"), nodeSelector={ZONE: "z3"}),
            requiring("all-but-missing", {"matchFields": [expression("metadata.name", "NotIn", "gone")]}),
            requiring("empty-term", {}),
            requiring("bound-is-no-number", {"matchExpressions": [expression("size", "Gt", "large")]}),
            pod("missing-hostname", nodeSelector={HOST: "gone"}),
        ],
    )


def controllers() -> Edge:
    def owned(app: str, version: str, kind: str, controller: bool = True) -> Json:
        owner = {"apiVersion": version, "kind": kind, "name": app, "uid": UID, "controller": controller}
        return {"labels": {"app": app, "tier": "back"}, "ownerReferences": [owner]}

    def template(app: str) -> Json:
        return {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container()]}}

    db = {"replicas": 0, "selector": {"matchExpressions": [expression("app", "In", "db")]}, "template": template("db")}
    cluster = [
        *nodes(),
        manifest("v1", "ReplicationController", "old", spec={"replicas": 0, "template": template("old")}),
        manifest("apps/v1", "StatefulSet", "db", spec=db),
        manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "clusterIP": "None"}),
        manifest("v1", "Service", "front", spec={"selector": {"app": "web", "tier": "front"}, "clusterIP": "None"}),
        manifest("v1", "Service", "manual", spec={"clusterIP": "None"}),
    ]
    for app, places in {"old": "112", "db": "3456", "web": "1155", "batch": "66"}.items():
        for index, place in enumerate(places):
            labels = {"app": app, "tier": "front" if index % 2 else "back"}
            cluster.append(pod(f"{app}-{index}", {"labels": labels}, nodeName=f"n{place}"))
    return (
        {},
        cluster,
        [
            pod("of-replication-controller", owned("old", "v1", "ReplicationController")),
            pod("of-stateful-set", owned("db", "apps/v1", "StatefulSet")),
            pod("not-controlled", owned("db", "apps/v1", "StatefulSet", controller=False)),
            pod("of-another-api", owned("db", "apps.example.com/v1", "StatefulSet")),
            pod("of-job", owned("batch", "batch/v1", "Job")),
            pod("of-missing-replica-set", owned("web", "apps/v1", "ReplicaSet")),
            pod("of-two-services", {"labels": {"app": "web", "tier": "front"}}),
            pod("of-nothing", {"labels": {"app": "db"}}),
        ],
    )


def host_ports() -> Edge:
    def listening(name: str, port: int, **fields: Any) -> Json:
        return container(name, ports=[{"containerPort": port, "hostPort": port}], **fields)

    cluster = [
        *nodes(),
        pod("sidecar", nodeName="n1", initContainers=[listening("side", 80, restartPolicy="Always")]),
        pod("init", nodeName="n2", initContainers=[listening("init", 80)]),
        pod("main", nodeName="n3", containers=[listening("main", 80)]),
    ]
    return (
        {},
        cluster,
        [
            pod("in-main", containers=[listening("main", 80)]),
            pod("in-init", initContainers=[listening("init", 80)]),
            pod("in-sidecar", initContainers=[listening("side", 80, restartPolicy="Always")]),
        ],
    )


def enforced_arguments() -> Edge:
    enforced = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression(ZONE, "NotIn", "z3")]}]}}
    spread = [{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]
    profile = args(
        NodeAffinity={"addedAffinity": enforced},
        NodeResourcesFit={"ignoredResources": [GPU, "cpu"]},
        PodTopologySpread={"defaultingType": "List", "defaultConstraints": spread},
    )
    web = {"labels": {"app": "web"}}
    cluster = [
        *nodes(),
        manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "clusterIP": "None"}),
        pod("running", web, nodeName="n1"),
    ]
    return (
        profile,
        cluster,
        [
            pod("plain"),
            pod("against-the-profile", nodeSelector={ZONE: "z3"}),
            pod("ignored-device", containers=[container(resources={"limits": {GPU: "1"}})]),
            pod("cpu-is-never-ignored", requests={"cpu": "20"}),
            pod("spread-by-default", web),
        ],
    )


def preemption_with_neighbours() -> Edge:
    """Victims that must go for affinity or spreading, and not only for room."""
    case = Case("preemption-with-neighbours", {"preemption", "pod-affinity", "spread", "taints"})
    return {}, case.cluster(), case.probes()


EDGES: list[Callable[[], Edge]] = [
    no_nodes,
    gates_and_overhead,
    pod_resources,
    missing_nodes,
    controllers,
    host_ports,
    enforced_arguments,
    unbound_claims,
    static_volumes,
    provisioned_volumes,
    disks,
    preemption_with_neighbours,
]

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for edge in EDGES:
        folder = edge.__name__.replace("_", "-")
        if folder in sys.argv[2:] or not sys.argv[2:]:
            write_files(Path(sys.argv[1]) / folder, *edge())
