#!/usr/bin/env python3
"""Time how fast kube-scheduler, Berth's agent and a client that decides nothing bind pods through a real API server.

docs/performance.md gives the method.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from controlplane import ControlPlane, Json
from race import berth_server
from workloads import NODES, pod, uniform_nodes

PODS = 5000
CONNECTIONS = 64


@contextmanager
def kube_scheduler(plane: ControlPlane) -> Iterator[None]:
    plane.start_scheduler({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"})
    yield


@contextmanager
def agent(berth: str, plane: ControlPlane) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch, berth_server(berth, Path(scratch)) as server:
        flags = ["--kubeconfig", str(plane.kubeconfig), "--no-leader-election", "--scheduler-name", "default-scheduler"]
        with (Path(scratch) / "agent.log").open("wb") as log:
            env = {**os.environ, "BERTH_SERVER": server.address}
            process = subprocess.Popen([berth, "agent", *flags], env=env, stdout=log, stderr=log)
        try:
            yield
        finally:
            process.kill()
            process.wait()


@contextmanager
def binds_only(plane: ControlPlane) -> Iterator[None]:
    """Speaks HTTP itself, so that nearly all of the processor is left to the API server."""

    def request(number: int) -> bytes:
        binding = {"metadata": {"name": f"pod-{number}"}, "target": {"name": f"node-{number % NODES}"}}
        body = json.dumps({"apiVersion": "v1", "kind": "Binding", **binding})
        line = f"POST /api/v1/namespaces/default/pods/pod-{number}/binding HTTP/1.1"
        headers = ["Host: localhost", f"Authorization: Bearer {plane.token}", "Content-Type: application/json"]
        return "\r\n".join([line, *headers, f"Content-Length: {len(body)}", "", body]).encode()

    async def send(requests: Iterator[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", plane.port, ssl=ssl._create_unverified_context())
        for each in requests:
            writer.write(each)
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 201"):
                raise SystemExit(f"a bind was refused: {head!r}")
            await reader.readexactly(int(re.findall(rb"Content-Length: (\d+)", head)[0]))
        writer.close()

    async def send_all() -> None:
        requests = iter([request(number) for number in range(PODS)])
        await asyncio.gather(*(send(requests) for _ in range(CONNECTIONS)))

    asyncio.run(send_all())
    yield


def pods_per_second(binder: Callable[[ControlPlane], AbstractContextManager[None]]) -> int:
    """From the first bind to the last, as a watch sees them. The pods are all there before the binder starts."""
    with ControlPlane() as plane, ThreadPoolExecutor(8) as pool:
        list(pool.map(plane.create, uniform_nodes()))
        list(pool.map(plane.create, (pod(f"pod-{number}", "web") for number in range(PODS))))
        events = plane.watch("/api/v1/pods", "spec.nodeName!=")
        bound = (time.monotonic() for event in events if event.startswith(b'{"type":"ADDED"'))
        watching = pool.submit(lambda: [next(bound) for _ in range(PODS)])
        with binder(plane):
            times = watching.result()
    return round((PODS - 1) / (times[-1] - times[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--berth", required=True, help="a release binary")
    berth = parser.parse_args().berth
    result: Json = {
        "workload": "binds",
        "kube-scheduler": pods_per_second(kube_scheduler),
        "berth": pods_per_second(lambda plane: agent(berth, plane)),
        "binds_only": pods_per_second(binds_only),
    }
    result["ratio"] = round(result["berth"] / result["kube-scheduler"], 2)
    result["share_of_binds_only"] = round(result["berth"] / result["binds_only"], 2)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
