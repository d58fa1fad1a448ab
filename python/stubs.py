"""Generates the package's messages from the contract. Building a wheel runs it, and so does `make lint`."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from grpc_tools import protoc  # type: ignore[import-untyped]
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def generate(root: Path) -> None:
    contract, package = root / "proto", root / "python"
    includes = [f"-I{contract}", f"-I{files('grpc_tools') / '_proto'}"]
    sources = [str(path) for path in sorted((contract / "berth" / "v1").glob("*.proto"))]
    if protoc.main(["protoc", *includes, f"--python_out={package}", f"--pyi_out={package}", *sources]):
        raise SystemExit("cannot generate the messages")


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate(Path(self.root))


if __name__ == "__main__":
    generate(Path(__file__).resolve().parent.parent)
