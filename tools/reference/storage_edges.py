"""Edge cases of claims, volumes and their limits."""

from __future__ import annotations

from typing import Any

from controlplane import Json
from edge_parts import Edge, expression, mounting, nodes, pod
from generate import CSI, HOST, ZONE, manifest

STORAGE = "storage.k8s.io/v1"
BOUND = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}


def storage_class(name: str, provisioner: str = CSI, waits: bool = True, **fields: Any) -> Json:
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    return manifest(STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def claim(name: str, of_class: str | None, size: str = "10Gi", meta: Json | None = None, **spec: Any) -> Json:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return manifest("v1", "PersistentVolumeClaim", name, meta, spec={"storageClassName": of_class, **spec})


def volume(
    name: str, of_class: str, node: str | None, size: str = "10Gi", meta: Json | None = None, **spec: Any
) -> Json:
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": of_class, **spec}
    if node:
        terms = [{"matchExpressions": [expression(HOST, "In", node)]}]
        spec |= {"local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    return manifest("v1", "PersistentVolume", name, meta, spec=spec)


def csi_node(node: str, limit: int = 1) -> Json:
    migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs,kubernetes.io/gce-pd"}
    names = ("ebs.csi.aws.com", "pd.csi.storage.gke.io", CSI)
    drivers = [{"name": name, "nodeID": node, "allocatable": {"count": limit}} for name in names]
    return manifest(STORAGE, "CSINode", node, {"annotations": migrated}, spec={"drivers": drivers})


def unbound_claims() -> Edge:
    ephemeral = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("scratch", "now")["spec"]}}}]
    cluster = [
        *nodes(),
        storage_class("now", waits=False),
        claim("immediate", "now"),
        claim("no-class", ""),
        claim("missing-class", "gone"),
        claim("half-bound", "now", volumeName="spare"),
        volume("spare", "now", "n2"),
        claim("missing-volume", "now", meta=BOUND, volumeName="gone"),
        {**claim("lost", "now", meta=BOUND, volumeName="gone"), "status": {"phase": "Lost"}},
        claim("leaving", "now", meta={"finalizers": ["example.com/hold"], "deletionTimestamp": "2099-01-01T00:00:00Z"}),
        claim("foreign-scratch", "now", meta=BOUND, volumeName="spare"),
    ]
    names = ["immediate", "no-class", "missing-class", "half-bound", "missing-volume", "lost", "leaving", "missing"]
    return {}, cluster, [*map(mounting, names), pod("ephemeral", volumes=ephemeral), pod("foreign", volumes=ephemeral)]


def static_volumes() -> Edge:
    """Binding uses a volume up, so each pod has a class of its own."""
    fast = {"labels": {"speed": "fast"}}
    mine, theirs = ({"namespace": "default", "name": name} for name in ("reserved", "other"))
    offers: dict[str, list[Json]] = {
        "by-size": [{"node": "n1", "size": "5Gi"}, {"node": "n2"}, {"node": "n3", "size": "1Ti"}],
        "by-access": [
            {"node": "n1", "accessModes": ["ReadOnlyMany"]},
            {"node": "n4", "accessModes": ["ReadWriteOnce", "ReadOnlyMany"]},
        ],
        "by-mode": [{"node": "n1", "volumeMode": "Block"}, {"node": "n2"}, {"node": "n5"}],
        "by-selector": [{"node": "n1", "meta": fast}, {"node": "n2"}, {"node": "n3", "meta": fast}],
        "reserved": [{"node": "n1", "claimRef": mine}, {"node": "n6"}],
        "taken": [{"node": "n1", "claimRef": theirs}],
        "too-small": [{"node": "n1", "size": "1Gi"}],
        "node-too-small": [{"node": "n1"}],
        "pair": [
            {"node": "n1"},
            {"node": "n1", "size": "20Gi"},
            {"node": "n2", "size": "20Gi"},
            {"node": "n3"},
            {"node": "n3"},
        ],
    }
    cluster = nodes()
    for name, volumes in offers.items():
        cluster.append(storage_class(name, "kubernetes.io/no-provisioner"))
        cluster += [volume(f"{name}-{index}", name, **fields) for index, fields in enumerate(volumes)]
        cluster.append(claim(name, name, selector={"matchLabels": fast["labels"]} if name == "by-selector" else None))
    cluster.append(claim("pair-large", "pair", "20Gi"))
    pods = [mounting(name) for name in offers if name not in ("pair", "node-too-small")]
    return (
        {},
        cluster,
        [*pods, mounting("node-too-small", requests={"cpu": "3"}), mounting("pair", "pair-large", "pair")],
    )


def provisioned_volumes() -> Edge:
    counted = "counted.csi.example.com"

    def zones(*names: str) -> list[Json]:
        return [{"matchLabelExpressions": [{"key": ZONE, "values": [name]}]} for name in names]

    def capacity(zone: str, **sizes: Any) -> Json:
        topology = {"matchLabels": {ZONE: zone}}
        return manifest(STORAGE, "CSIStorageCapacity", zone, storageClassName="counted", nodeTopology=topology, **sizes)

    default = storage_class("usual", allowedTopologies=zones("z2"))
    default["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    claims = [
        claim("anywhere", "anywhere"),
        claim("in-allowed-zones", "zonal"),
        claim("in-no-zone", "nowhere"),
        claim("of-default-class", None),
        claim("small", "counted", "10Gi"),
        claim("past-largest-volume", "counted", "40Gi"),
        claim("past-all-capacity", "counted", "400Gi"),
        claim("without-capacity", "uncounted"),
        claim("in-tree-at-its-limit", "in-tree"),
        claim("earmarked-on-one-node", "earmarked"),
    ]
    cluster = [
        *nodes(),
        default,
        storage_class("anywhere"),
        storage_class("zonal", allowedTopologies=zones("z1", "z3")),
        storage_class("nowhere", allowedTopologies=zones("z9")),
        storage_class("counted", counted),
        storage_class("uncounted", counted),
        manifest(STORAGE, "CSIDriver", counted, spec={"storageCapacity": True}),
        capacity("z1", capacity="100Gi"),
        capacity("z2", capacity="1Ti", maximumVolumeSize="20Gi"),
        capacity("z3"),
        storage_class("in-tree", "kubernetes.io/aws-ebs"),
        csi_node("n6", 0),
        storage_class("earmarked"),
        volume("earmarked", "earmarked", "n1", claimRef={"namespace": "default", "name": "earmarked-on-one-node"}),
        *claims,
    ]
    return {}, cluster, [mounting(each["metadata"]["name"]) for each in claims]


def disks() -> Edge:
    iscsi = {"targetPortal": "192.0.2.1", "iqn": "iqn.2025-01.com.example:disk", "lun": 0}

    def using(name: str, node: str | None = None, **source: Json) -> Json:
        return pod(name, nodeName=node, volumes=[{"name": "disk", **source}])

    def bound(name: str, **source: Json) -> list[Json]:
        owner = {"namespace": "default", "name": name}
        return [
            volume(name, "", None, "10Gi", None, claimRef=owner, **source),
            claim(name, "", meta=BOUND, volumeName=name),
        ]

    attachment = {"attacher": CSI, "nodeName": "n5", "source": {"persistentVolumeName": "attached"}}
    cluster = [
        *nodes(),
        *map(csi_node, ["n1", "n2", "n3", "n4", "n5"]),
        using("has-ebs", "n1", awsElasticBlockStore={"volumeID": "vol-1", "readOnly": True}),
        using("reads-pd", "n2", gcePersistentDisk={"pdName": "data", "readOnly": True}),
        using("writes-iscsi", "n3", iscsi=iscsi),
        using("writes-rbd", "n4", rbd={"monitors": ["a", "b"], "image": "data"}),
        *bound("in-tree", awsElasticBlockStore={"volumeID": "vol-3"}),
        *bound("attached", csi={"driver": CSI, "volumeHandle": "attached"}),
        *bound("detached", csi={"driver": CSI, "volumeHandle": "detached"}),
        manifest(STORAGE, "VolumeAttachment", "left-over", spec=attachment),
    ]
    return (
        {},
        cluster,
        [
            using("same-ebs", awsElasticBlockStore={"volumeID": "vol-1", "readOnly": True}),
            using("another-ebs", awsElasticBlockStore={"volumeID": "vol-2"}),
            using("also-reads-pd", gcePersistentDisk={"pdName": "data", "readOnly": True}),
            using("writes-pd", gcePersistentDisk={"pdName": "data"}),
            using("reads-iscsi", iscsi={**iscsi, "readOnly": True}),
            using("shares-a-monitor", rbd={"monitors": ["b", "c"], "image": "data", "pool": "rbd"}),
            using("shares-no-monitor", rbd={"monitors": ["c"], "image": "data"}),
            *map(mounting, ["in-tree", "attached", "detached"]),
        ],
    )
