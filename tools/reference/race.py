#!/usr/bin/env python3
"""Time kube-scheduler and Berth, one after the other, on the same workload. docs/performance.md gives the method."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from controlplane import ControlPlane, Json, free_port, wait_for
from generate import write_list
from workloads import DRA, SYNTHETIC, Placement, Workload, trace

# A workload with finishing pods is run in this many rounds, each ending a share of them.
ROUNDS = 10
ATTEMPTS = "scheduler_schedule_attempts_total"
SCHEDULED = ATTEMPTS + '{[^}]*result="scheduled"}'


def metric(text: str, name: str) -> float:
    return sum(float(value) for value in re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE))


def shares(objects: list[Json], count: int) -> list[list[Json]]:
    return [objects[len(objects) * index // count : len(objects) * (index + 1) // count] for index in range(count)]


def placements(node: str, devices: list[Json]) -> list[Placement]:
    return [(node, device["driver"], device["pool"], device["device"]) for device in devices]


def check_devices(scheduler: str, workload: Workload, given: dict[str, list[Placement]]) -> None:
    """Each pod must have one device, which is on its node, passes its selector and is no other pod's."""
    taken: set[Placement] = set()
    for pod, allowed in workload.allowed.items():
        got = given.get(pod, [])
        if len(got) != 1 or got[0] not in allowed or got[0] in taken:
            raise SystemExit(f"{scheduler} gave {pod} the wrong devices: {got}")
        taken.add(got[0])


def claimed_devices(plane: ControlPlane) -> dict[str, list[Placement]]:
    nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in plane.call("GET", "/api/v1/pods")["items"]}
    statuses = [claim["status"] for claim in plane.call("GET", f"/apis/{DRA}/resourceclaims")["items"]]
    return {
        pod["name"]: placements(nodes[pod["name"]], status["allocation"]["devices"]["results"])
        for status in statuses
        for pod in status.get("reservedFor", [])
    }


def kube_scheduler(workload: Workload, percentage: int) -> Json:
    """Drain a queue that is already full: creating the pods and their claims, and starting up, are not timed."""
    progress, total = SCHEDULED if workload.preempts or workload.allowed else ATTEMPTS, len(workload.pods)
    with ControlPlane() as plane, ThreadPoolExecutor(8) as pool:
        list(pool.map(plane.create, workload.cluster))
        list(pool.map(plane.create, workload.pods))
        if workload.allowed:
            plane.make_claims()
        version = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        plane.start_scheduler({**version, "percentageOfNodesToScore": percentage})

        def reach(name: str, count: float, pause: float) -> tuple[float, str]:
            def sample() -> tuple[float, str] | None:
                text = plane.scheduler_get("/metrics")
                return (time.monotonic(), text) if metric(text, name) >= count else None

            reached: tuple[float, str] = wait_for(f"{count} of {name}", sample, 1800, pause)
            return reached

        began, first = reach(ATTEMPTS, 1, 0.2)
        for index, finishing in enumerate(shares(workload.finishing, ROUNDS)):
            if finishing:
                reach(progress, total * index // ROUNDS, 0.5)
                list(pool.map(plane.remove, finishing))
        ended, last = reach(progress, total, 0.5)
        if workload.allowed:
            check_devices("kube-scheduler", workload, claimed_devices(plane))
    return {
        "pods_per_s": round((metric(last, progress) - metric(first, progress)) / (ended - began), 1),
        "placed": int(metric(last, SCHEDULED)),
        "rss_mib": round(metric(last, "process_resident_memory_bytes") / 2**20),
    }


class Server(NamedTuple):
    pid: int
    address: str
    # Runs the `berth` command against it.
    client: Callable[..., bytes]


@contextmanager
def berth_server(berth: str, folder: Path) -> Iterator[Server]:
    """A server on its embedded database under `folder`."""
    listen = f"127.0.0.1:{free_port()}"

    def client(*arguments: str | Path) -> bytes:
        run = subprocess.run([berth, *arguments], env={**os.environ, "BERTH_SERVER": listen}, capture_output=True)
        if run.returncode not in (0, 3):
            raise OSError(run.stderr.decode())
        return run.stdout

    folder.chmod(0o755)
    flags = ["--listen", listen, "--http-listen", f"127.0.0.1:{free_port()}", "--data-dir", str(folder / "data")]
    with (folder / "server.log").open("ab") as log:
        server = subprocess.Popen([berth, "serve", *flags], stdout=log, stderr=log)
    try:
        wait_for("berth serve", lambda: client("get", "clusters", "-o", "json"))
        yield Server(server.pid, listen, client)
    finally:
        server.terminate()
        server.wait()


def berth_service(berth: str, workload: Workload) -> Json:
    """Time whole client processes: reading the file, sending, deciding, committing and printing."""
    rounds = ROUNDS if workload.finishing else 1
    with tempfile.TemporaryDirectory() as scratch, berth_server(berth, Path(scratch)) as (server, _, client):
        files = [Path(scratch) / f"{index}.json" for index in range(rounds + 1)]
        for path, objects in zip(files, [workload.cluster, *shares(workload.pods, rounds)], strict=True):
            write_list(path, objects)
        client("apply", "-f", files[0])

        began = time.monotonic()
        for path, finishing in zip(files[1:], shares(workload.finishing, rounds), strict=True):
            if finishing:
                client("delete", *(f"pod/default/{pod['metadata']['name']}" for pod in finishing))
            output = client("schedule", "-f", path, "-o", "json")
            if workload.preempts:
                victims = {victim for each in json.loads(output)["decisions"] for victim in each["victims"]}
                client("delete", *(f"pod/{victim}" for victim in victims))
        seconds = time.monotonic() - began

        rss_kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server)]))
        history = json.loads(client("history", "--limit", "all", "-o", "json"))["decisions"]
        client("verify")
    if len({decision["pod"] for decision in history}) != len(workload.pods):
        raise SystemExit("some pods have no decision on record")
    if workload.allowed:
        given = {each["pod"].removeprefix("default/"): placements(each["node"], each["devices"]) for each in history}
        check_devices("Berth", workload, given)
    return {
        "pods_per_s": round(len(workload.pods) / seconds),
        "placed": sum(decision["outcome"] == "OUTCOME_PLACED" for decision in history),
        "rss_mib": rss_kib // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(SYNTHETIC)} and trace; all by default")
    parser.add_argument("--berth", help="a release binary; without it only kube-scheduler runs")
    parser.add_argument("--runs", type=int, default=5, help="how often to run Berth; the median is reported")
    parser.add_argument("--trace", type=Path, help="the folder of Alibaba's cluster-trace-gpu-v2023 CSV files")
    parser.add_argument("--no-kube", action="store_true", help="run Berth alone, for tuning")
    parser.add_argument("--percentage", type=int, default=0, help="kube-scheduler's percentageOfNodesToScore")
    options = parser.parse_args()
    workloads = dict(SYNTHETIC)
    if options.trace:
        workloads["trace"] = lambda: trace(options.trace)
    if unknown := set(options.workloads) - set(workloads):
        parser.error(f"no workload is named {', '.join(sorted(unknown))} (trace needs --trace)")
    for name in options.workloads or workloads:
        workload = workloads[name]()
        result: Json = {"workload": name}
        if not options.no_kube:
            result["kube-scheduler"] = kube_scheduler(workload, options.percentage)
        if options.berth:
            runs = [berth_service(options.berth, workload) for _ in range(options.runs)]
            result["berth"] = {key: statistics.median_low(run[key] for run in runs) for key in runs[0]}
        if options.berth and not options.no_kube:
            result["ratio"] = round(result["berth"]["pods_per_s"] / result["kube-scheduler"]["pods_per_s"], 1)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
