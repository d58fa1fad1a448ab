#!/usr/bin/env python3
"""Compare `berth plan --each` with kube-scheduler's recorded answers.

Usage: compare.py BERTH_BINARY CASE_DIR...
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from controlplane import Json


def nonzero(scores: Json) -> dict[str, int]:
    """A plugin that is skipped and a plugin that scores 0 say the same."""
    return {plugin: int(score) for plugin, score in scores.items() if int(score)}


def first_sentence(message: str) -> str:
    return message.split(". ")[0].rstrip(".")


def difference(expected: Json, actual: Json) -> str | None:
    node = actual.get("node") or None
    if "message" in expected:
        want, got = first_sentence(expected["message"]), first_sentence(actual.get("message", ""))
        return None if node is None and want == got else f"want {want!r}, got {node or got!r}"
    if "scores" not in expected:
        want_choice = expected["node"], expected.get("victims", [])
        got_choice = node, sorted(actual.get("victims", []))
        return None if want_choice == got_choice else f"want {want_choice}, got {got_choice}"
    wanted = {name: nonzero(scores) for name, scores in expected["scores"].items()}
    given = {entry["node"]: nonzero(entry.get("scores", {})) for entry in actual.get("candidates", [])}
    if wanted.keys() != given.keys():
        return f"feasible nodes differ on {sorted(wanted.keys() ^ given.keys())}"
    for name, scores in wanted.items():
        if scores != given[name]:
            return f"{name}: want {scores}, got {given[name]}"
    totals = {name: sum(scores.values()) for name, scores in wanted.items()}
    return None if totals.get(node or "") == max(totals.values()) else f"{node} is not a top-scoring node"


def differences(berth: str, case: Path) -> tuple[int, list[str]]:
    expected = json.loads((case / "expected.json").read_text())
    command: list[str | Path] = [
        berth,
        "plan",
        "--each",
        "--config",
        case / "config.json",
        "-f",
        case / "cluster.json",
        "-f",
        case / "pods.json",
        "--candidates",
        "all",
        "-o",
        "json",
    ]
    run = subprocess.run(command, capture_output=True, text=True)
    try:
        actual = {decision["pod"]: decision for decision in json.loads(run.stdout)["decisions"]}
    except (ValueError, KeyError):
        return len(expected), [f"no decisions: {run.stderr.strip()[-200:]}"] * len(expected)
    found = ((answer["pod"], difference(answer, actual.get(answer["pod"], {}))) for answer in expected)
    return len(expected), [f"{pod}: {fault}" for pod, fault in found if fault]


def main(berth: str, *cases: str) -> int:
    total = wrong = 0
    for case in map(Path, cases):
        count, faults = differences(berth, case)
        total, wrong = total + count, wrong + len(faults)
        for fault in faults[:3]:
            print(f"{case.name} {fault}")
    print(f"{total - wrong} of {total} decisions match kube-scheduler")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
