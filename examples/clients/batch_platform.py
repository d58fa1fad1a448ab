#!/usr/bin/env python3
"""A small batch platform. Berth decides which jobs run and where, and each member is a real process on this machine.

    pip install .      # the client, from the repository's root
    python3 examples/clients/batch_platform.py [SERVER]

Two pretend nodes have eight GPUs each. A sweep takes them all, an urgent job evicts it, and the sweep starts over.
"""

import asyncio
import os
import sys
import uuid

import berth
from berth import v1

GPU = "nvidia.com/gpu"


class Platform:
    def __init__(self, client: berth.AsyncClient) -> None:
        self.client = client
        self.processes: dict[str, asyncio.subprocess.Process] = {}
        self.evicted: set[str] = set()

    async def run(self, name: str, members: int, command: list[str], priority: int = 0) -> bool:
        """Runs a gang to its end, again after each eviction, and says whether it succeeded."""
        while True:
            workers = berth.pod_set("worker", members, {GPU: 8})
            job = await self.client.submit(f"lab/{name}", workers, priority=priority)
            nodes = await self.client.wait(job)
            for pod, node in nodes.items():
                print(f"start {pod} on {node}", flush=True)
                self.processes[pod] = await asyncio.create_subprocess_exec(*command, env={**os.environ, "NODE": node})
                if pod in self.evicted:
                    self.processes[pod].terminate()
            await self.client.report(job, "started")
            statuses = [await self.processes[pod].wait() for pod in nodes]
            was_evicted = not self.evicted.isdisjoint(nodes)
            self.evicted -= nodes.keys()
            for pod in nodes:
                del self.processes[pod]
            # Until this report, the job keeps its room.
            await self.client.report(job, "failed" if was_evicted or any(statuses) else "succeeded")
            print(f"{'evicted' if was_evicted else 'ended'} {job}", flush=True)
            if not was_evicted:
                return not any(statuses)

    async def stop_victims(self) -> None:
        async for decision in self.client.watch(outcomes=[v1.OUTCOME_EVICTED], from_start=True):
            self.evicted.add(decision.pod)
            if (process := self.processes.get(decision.pod)) and process.returncode is None:
                process.terminate()


def node(name: str) -> dict[str, object]:
    room = {"cpu": "16", "memory": "64Gi", "pods": "110", GPU: "8"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"allocatable": room}}


def sleep(seconds: float) -> list[str]:
    return [sys.executable, "-c", f"import time; time.sleep({seconds})"]


async def main(server: str | None) -> bool:
    async with berth.AsyncClient(server, cluster=f"lab-{uuid.uuid4().hex[:8]}") as client:
        await client.apply(node("a"), node("b"))
        platform = Platform(client)
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(platform.stop_victims())
            sweep = tasks.create_task(platform.run("sweep", 2, sleep(3)))
            while not platform.processes:
                await asyncio.sleep(0.1)
            succeeded = [await platform.run("urgent", 1, sleep(0.2), priority=100), await sweep]
            watching.cancel()
        for row in await client.usage("namespace"):
            print(f"used {row.hours[GPU] * 3600:.0f} GPU-seconds in {row.namespace}, with {row.evictions} evictions")
        return all(succeeded)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None)))
