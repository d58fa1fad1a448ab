#!/usr/bin/env python3
"""Ask the real kube-scheduler about each pod of a case, and write its answers to expected.json.

Usage: record.py CASE_DIR...   (each has config.json, cluster.json and pods.json; see docs/compatibility.md)
"""

from __future__ import annotations

import json
import re
import sys
import time
from pathlib import Path

from controlplane import ControlPlane, Json, address, wait_for

SCORE = re.compile(r'"Plugin scored node for pod".* pod="(.+?)" plugin="(.+?)" node="(.+?)" score=(-?\d+)')
LOG_SCORES = "--vmodule=schedule_one=10"
CACHE_SETTLE_SECONDS = 0.1  # The scheduler learns of a deletion through its watch, a moment after the API does.
BINDING_POLL_SECONDS = 2  # A pod that waits for a volume keeps its node until the scheduler next looks.


def key(pod: Json) -> str:
    return f"{pod['metadata'].get('namespace', 'default')}/{pod['metadata']['name']}"


def items(path: Path) -> list[Json]:
    objects: list[Json] = json.loads(path.read_text())["items"]
    return objects


def scheduled_condition(plane: ControlPlane, pod: Json) -> Json | None:
    live = plane.call("GET", address(pod))
    for condition in live["status"].get("conditions", []):
        if condition["type"] == "PodScheduled":
            return {
                **condition,
                "node": live["spec"].get("nodeName"),
                "nominated": live["status"].get("nominatedNodeName"),
            }
    return None


def provisioning(plane: ControlPlane, pod: Json) -> Json | None:
    """Nothing provisions volumes here, so a pod that needs one never binds. Its claim tells which node it was given."""
    for volume in pod["spec"].get("volumes", []):
        if name := volume.get("persistentVolumeClaim", {}).get("claimName"):
            claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {**pod["metadata"], "name": name}}
            status, text = plane.send("GET", address(claim))
            annotations = json.loads(text)["metadata"].get("annotations", {}) if status == 200 else {}
            if node := annotations.get("volume.kubernetes.io/selected-node"):
                return {"node": node, "provisioning": True}
    return None


def logged_scores(plane: ControlPlane, pod: Json, offset: int) -> dict[str, dict[str, int]]:
    scores: dict[str, dict[str, int]] = {}
    with open(plane.scheduler_log) as log:
        log.seek(offset)
        for scored, plugin, node, score in SCORE.findall(log.read()):
            if scored == key(pod):
                scores.setdefault(node, {})[plugin] = int(score)
    return dict(sorted(scores.items()))


def take_victims(plane: ControlPlane, cluster: list[Json]) -> list[Json]:
    """The pods that a preemption marked for deletion; each is put back as it was."""
    time.sleep(0.5)  # Victims are deleted asynchronously.
    marked = {key(pod) for pod in plane.call("GET", "/api/v1/pods")["items"] if "deletionTimestamp" in pod["metadata"]}
    victims = [obj for obj in cluster if obj["kind"] == "Pod" and key(obj) in marked]
    for victim in victims:
        plane.remove(victim)
        plane.create(victim)
    return victims


def probe(plane: ControlPlane, pod: Json, cluster: list[Json]) -> Json:
    """Schedule `pod`, note what happened, and restore the cluster."""
    time.sleep(CACHE_SETTLE_SECONDS)
    offset = plane.scheduler_log.stat().st_size
    plane.create(pod)
    outcome = wait_for(
        f"a decision on {key(pod)}", lambda: scheduled_condition(plane, pod) or provisioning(plane, pod), pause=0.005
    )
    plane.remove(pod)
    if outcome.get("provisioning"):
        time.sleep(BINDING_POLL_SECONDS)
    answer: Json = {"pod": key(pod)}
    if outcome["node"]:
        answer["node"] = outcome["node"]
        if scores := logged_scores(plane, pod, offset):
            answer["scores"] = scores
    elif outcome["nominated"]:
        answer["node"] = outcome["nominated"]
        answer["victims"] = sorted(map(key, take_victims(plane, cluster)))
    else:
        answer["reason"] = outcome["reason"]
        answer["message"] = outcome["message"]
    return answer


def record(case: Path) -> None:
    cluster = items(case / "cluster.json")
    with ControlPlane() as plane:
        for obj in cluster:
            plane.create(obj)
        if any(obj.get("volumeBindingMode") == "WaitForFirstConsumer" for obj in cluster):
            plane.start_volume_binder()
        plane.start_scheduler(json.loads((case / "config.json").read_text()), LOG_SCORES)
        answers = [probe(plane, pod, cluster) for pod in items(case / "pods.json")]
    lines = ",\n".join(json.dumps(answer, separators=(",", ":")) for answer in answers)
    (case / "expected.json").write_text(f"[\n{lines}\n]\n")
    print(f"{case.name}: {len(answers)} pods, {sum('node' in answer for answer in answers)} placed", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for argument in sys.argv[1:]:
        record(Path(argument))
