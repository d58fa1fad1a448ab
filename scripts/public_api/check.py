"""Fails if berth-client or berth-proto has lost or changed any of its released API. `make lint` runs it.

Standard input is the output of `cargo clippy --message-format=json`. Rustdoc reuses the dependencies that were checked
there, where `cargo doc` would compile them again.
"""

import argparse
import json
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

from listing import Fact, Listing, document

# Whether each crate's structs may gain public fields. Messages may: docs/api.md has the rule.
PUBLIC_CRATES = {"berth-client": False, "berth-proto": True}
RECORD = "released-api.txt"
SEPARATOR = " | "


def compatible_version(version: str) -> str:
    major, minor, _ = version.split(".", 2)
    return f"0.{minor}" if major == "0" else major


def current_api(package: Any, metadata: Any, messages: list[Any]) -> set[Fact]:
    # What was built for build scripts has an .rlib first, and may have other features.
    checked = {
        it["package_id"]: it["filenames"][0]
        for it in messages
        if it["reason"] == "compiler-artifact"
        and not it["profile"]["test"]
        and (it["target"]["kind"], Path(it["filenames"][0]).suffix) == (["lib"], ".rmeta")
    }
    node = next(it for it in metadata["resolve"]["nodes"] if it["id"] == package["id"])
    dependencies = {it["name"]: it["pkg"] for it in node["deps"] if any(not use["kind"] for use in it["dep_kinds"])}
    library = next(it for it in package["targets"] if it["kind"] == ["lib"])
    arguments = ["--crate-name", library["name"], "--edition", library["edition"]]
    arguments += ["-L", str(Path(checked[package["id"]]).parent)]
    arguments += [f"--extern={name}={checked[id]}" for name, id in dependencies.items()]
    out_dirs = {it["package_id"]: it["out_dir"] for it in messages if it["reason"] == "build-script-executed"}
    environment = {"OUT_DIR": out_dirs.get(package["id"], "")}
    listing = Listing(document(Path(library["src_path"]), arguments, environment), PUBLIC_CRATES[package["name"]])

    # A type from an incompatible version of a dependency is another type under the same name.
    versions = {it["id"]: it["version"] for it in metadata["packages"] if it["source"]}
    return listing.facts | {
        (f"extern crate {name}", compatible_version(versions[id]))
        for name, id in dependencies.items()
        if name in listing.exposed_crates and id in versions
    }


def write(record: Path, facts: set[Fact]) -> None:
    by_path = groupby(sorted(facts), key=lambda fact: fact[0])
    record.write_text("".join(SEPARATOR.join([path, *(fact for _, fact in group)]) + "\n" for path, group in by_path))


def read(record: Path) -> set[Fact]:
    lines = (line.split(SEPARATOR) for line in record.read_text().splitlines())
    return {(path, fact) for path, *facts in lines for fact in facts}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="record today's API as released")
    options = parser.parse_args()
    messages = [json.loads(line) for line in sys.stdin]
    if {"reason": "build-finished", "success": True} not in messages:
        sys.exit("The workspace must pass clippy first.")
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    metadata = json.loads(subprocess.check_output(command))

    broken = False
    for name in PUBLIC_CRATES:
        package = next(it for it in metadata["packages"] if it["name"] == name)
        record = Path(package["manifest_path"]).with_name(RECORD)
        current = current_api(package, metadata, messages)
        if options.record:
            write(record, current)
        released = read(record)
        for path, fact in sorted(released - current):
            now = SEPARATOR.join(sorted(new for other, new in current - released if other == path))
            print(f"{name}: {path} has lost `{fact}`" + (f", and now has `{now}`" if now else ""), file=sys.stderr)
            broken = True
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
