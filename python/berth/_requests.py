"""Turns the clients' arguments into requests, and replies into answers."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, get_args

import grpc

from berth import v1
from berth._calls import Error

#: A file, YAML or JSON text, or an object.
Manifest = os.PathLike[str] | str | Mapping[str, Any]
Event = Literal["started", "succeeded", "failed"]
Dimension = Literal["cluster", "queue", "namespace", "caller", "gpu_model"]

#: Whatever can change the answer to `wait`.
WAIT_OUTCOMES = (v1.OUTCOME_PLACED, v1.OUTCOME_RELEASED, v1.OUTCOME_CANCELLED)


def pod_set(
    name: str,
    count: int,
    requests: Mapping[str, str | int | float] | None = None,
    *,
    template: Mapping[str, Any] | None = None,
    run_time: timedelta | None = None,
    **fields: Any,
) -> v1.PodSet:
    """Alike members of a gang, by their `requests` or by a pod `template`. `fields` are others of `v1.PodSet`."""
    amounts = {resource: str(amount) for resource, amount in (requests or {}).items()}
    text = json.dumps(template) if template else ""
    return v1.PodSet(name=name, count=count, requests=amounts, template=text, run_time=run_time, **fields)


def manifests(given: Iterable[Manifest]) -> list[v1.Manifest]:
    def read(manifest: Manifest) -> v1.Manifest:
        if isinstance(manifest, os.PathLike):
            return v1.Manifest(name=os.fspath(manifest), content=Path(manifest).read_bytes())
        return v1.Manifest(content=(manifest if isinstance(manifest, str) else json.dumps(manifest)).encode())

    return [read(manifest) for manifest in given]


def submission(
    cluster: str,
    name: str,
    pod_sets: Sequence[v1.PodSet],
    queue: str | None,
    priority: int | None,
    minimum: int | None,
    within: str | None,
    request_id: str,
) -> tuple[str, v1.ScheduleRequest]:
    """The job's name, and its request."""
    group = name if "/" in name else f"default/{name}"
    needed = sum(members.count for members in pod_sets) if minimum is None else minimum
    topology = v1.Topology(levels=[within], required=True) if within else None
    spec = v1.PodGroupSpec(min_member=needed, queue=queue, topology=topology)
    gang = v1.Gang(group=group, spec=spec, pod_sets=pod_sets, priority=priority)
    return f"podgroup/{group}", v1.ScheduleRequest(cluster=cluster, gangs=[gang], queue=True, request_id=request_id)


def check_submitted(job: str, response: v1.ScheduleResponse) -> None:
    if any(decision.reason == v1.REASON_NOT_PENDING for decision in response.decisions):
        problem = f"{job} has already succeeded; use another name, or release it first"
        raise Error(grpc.StatusCode.ALREADY_EXISTS, problem)


def _choice(given: str, choices: Any) -> str:
    if given not in get_args(choices):
        raise ValueError(f"expected one of {', '.join(get_args(choices))}, not {given!r}")
    return given.upper()


def split(job: str) -> tuple[bool, str]:
    """Whether it is a gang, and its `namespace/name`."""
    kind, _, key = job.partition("/")
    if kind not in ("pod", "podgroup") or key.count("/") != 1:
        raise ValueError(f"a job is pod/NAMESPACE/NAME or podgroup/NAMESPACE/NAME, not {job!r}")
    return kind == "podgroup", key


def report(cluster: str, job: str, event: Event, node: str) -> v1.ReportJobRequest:
    return v1.ReportJobRequest(cluster=cluster, job=job, event=f"JOB_EVENT_{_choice(event, Event)}", node=node)


def usage(
    cluster: str, by: Sequence[Dimension], since: datetime | timedelta | None, until: datetime | None
) -> v1.GetUsageRequest:
    start = datetime.now(UTC) - since if isinstance(since, timedelta) else since
    # A time without a zone is local, where protobuf would take it for UTC.
    start, end = (time and time.astimezone(UTC) for time in (start, until))
    dimensions = [f"USAGE_DIMENSION_{_choice(dimension, Dimension)}" for dimension in by]
    return v1.GetUsageRequest(cluster=cluster, group_by=dimensions, start_time=start, end_time=end)


def placement(job: str, pods: Sequence[v1.Pod], minimum: int) -> dict[str, str] | None:
    """Each placed pod's node, once there are enough."""
    unfinished = [pod for pod in pods if pod.state != v1.POD_STATE_FINISHED]
    if not unfinished:
        raise Error(grpc.StatusCode.NOT_FOUND, f"{job} has ended, or was cancelled")
    placed = (v1.POD_STATE_RESERVED, v1.POD_STATE_BOUND)
    nodes = {pod.pod: pod.node for pod in unfinished if pod.state in placed and not pod.evicted}
    return nodes if len(nodes) >= max(1, min(minimum, len(unfinished))) else None
