#!/usr/bin/env python3
"""A batch platform's side of one job: submit a gang, wait for its nodes, and give them back.

Needs `pip install grpcio grpcio-tools`, and a server that has examples/cluster.yaml.
Usage: batch_platform.py [HOST:PORT]
"""

import json
import sys
import uuid
from pathlib import Path
from typing import Any

import grpc

# grpcio compiles the contract on import. A real project would generate the modules once, with grpc_tools.protoc.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
objects: Any = grpc.protos("berth/v1/objects.proto")
decisions: Any = grpc.protos("berth/v1/decision.proto")
scheduler: Any = grpc.protos("berth/v1/scheduler_service.proto")
services: Any = grpc.services("berth/v1/scheduler_service.proto")

GROUP = "research/sweep"
# Every write below has a request id, so repeating it is safe.
RETRY = {"maxAttempts": 5, "initialBackoff": "0.5s", "maxBackoff": "4s", "backoffMultiplier": 2,
         "retryableStatusCodes": ["UNAVAILABLE"]}
OPTIONS = [("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": RETRY}]}))]


def gang() -> Any:
    launcher = objects.PodSet(name="launcher", count=1, requests={"cpu": "1", "memory": "2Gi"})
    workers = objects.PodSet(
        name="worker",
        count=2,
        requests={"cpu": "16", "memory": "64Gi", "nvidia.com/gpu": "4"},
        tolerations=[objects.Toleration(key="nvidia.com/gpu")],
        run_time={"seconds": 3600},
    )
    return objects.Gang(group=GROUP, pod_sets=[launcher, workers])


def place(berth: Any) -> dict[str, str]:
    """Each member's node. If there is no room yet, the gang waits in Berth's queue."""
    # The watch's first response is a bookmark. Nothing decided after it is missed.
    watch = berth.WatchPlacements(scheduler.WatchPlacementsRequest(outcomes=[decisions.OUTCOME_PLACED]))
    next(watch)
    reply = berth.Schedule(scheduler.ScheduleRequest(gangs=[gang()], queue=True, request_id=str(uuid.uuid4())))
    nodes = {it.pod: it.node for it in reply.decisions if it.outcome == decisions.OUTCOME_PLACED}
    if not nodes:
        print("waiting:", reply.decisions[0].message, flush=True)
    while len(nodes) < len(reply.decisions):
        nodes |= {it.pod: it.node for it in next(watch).decisions if it.group == GROUP}
    watch.cancel()
    return nodes


def main(server: str = "127.0.0.1:7420") -> None:
    with grpc.insecure_channel(server, options=OPTIONS) as channel:
        berth = services.SchedulerServiceStub(channel)
        for pod, node in sorted(place(berth).items()):
            print(f"start {pod} on {node}")
        berth.Release(scheduler.ReleaseRequest(groups=[GROUP], request_id=str(uuid.uuid4())))
        print("released", GROUP)


if __name__ == "__main__":
    main(*sys.argv[1:])
