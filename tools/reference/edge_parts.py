"""The small cluster and plain pods that the edge cases are built from."""

from __future__ import annotations

from typing import Any

from controlplane import Json
from generate import HOST, ZONE, manifest

# A profile, a cluster, and the pods to judge.
Edge = tuple[Json, list[Json], list[Json]]


def nodes() -> list[Json]:
    """Six nodes, n1 to n6, of 2 to 12 CPUs, two to a zone."""

    def node(size: int) -> Json:
        room = {"cpu": str(2 * size), "memory": f"{4 * size}Gi", "pods": "110", "hugepages-2Mi": f"{size}Gi"}
        labels = {HOST: f"n{size}", ZONE: f"z{(size + 1) // 2}", "size": str(size)}
        return manifest("v1", "Node", f"n{size}", {"labels": labels}, status={"capacity": room})

    return [node(size) for size in range(1, 7)]


def container(name: str = "main", requests: Json | None = None, **fields: Any) -> Json:
    return {"name": name, "image": "example.com/web:v1", "resources": {"requests": requests or {}}, **fields}


def pod(name: str, meta: Json | None = None, requests: Json | None = None, **spec: Any) -> Json:
    return manifest("v1", "Pod", name, meta, spec={"containers": [container(requests=requests)], **spec})


def expression(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator, "values": list(values)}


def mounting(name: str, *claims: str, **spec: Any) -> Json:
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims or [name]]
    return pod(name, volumes=volumes, **spec)
