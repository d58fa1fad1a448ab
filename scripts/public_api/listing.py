"""Lists a crate's public API from rustdoc's JSON.

The API is a set of facts, each about one path. A change that can break a caller removes a fact.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Fact = tuple[str, str]

STANDARD_CRATES = {"core", "alloc", "std"}
# The compiler adds these, and they differ between its versions.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}


def document(source: Path, arguments: list[str], environment: dict[str, str]) -> Any:
    """Runs rustdoc, whose JSON output a stable toolchain gives only under RUSTC_BOOTSTRAP."""
    with tempfile.TemporaryDirectory() as out:
        command = ["rustdoc", str(source), "--crate-type=lib", "--cap-lints=allow", *arguments]
        command += ["-Zunstable-options", "--output-format=json", "--out-dir", out]
        subprocess.run(command, env=os.environ | environment | {"RUSTC_BOOTSTRAP": "1"}, check=True)
        return json.loads(next(Path(out).glob("*.json")).read_bytes())


def variant(value: Any) -> tuple[str, Any]:
    """The name and content of a Rust enum, as serde writes one."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


class Listing:
    def __init__(self, crate: Any, structs_may_grow: bool) -> None:
        self.crate = crate
        self.structs_may_grow = structs_may_grow
        self.exposed_crates: set[str] = set()
        """The other crates whose types or traits are part of the API."""
        exports = list(self.exports("", self.items([crate["root"]])[0]))
        self.public_paths = {item["id"]: path for path, item in exports}
        self.facts = {fact for path, item in exports for fact in self.describe(path, item)}

    def items(self, ids: list[int | None]) -> list[Any]:
        return [self.crate["index"][str(id)] for id in ids if str(id) in self.crate["index"]]

    def exports(self, prefix: str, module: Any) -> Iterator[tuple[str, Any]]:
        for item in self.items(module["inner"]["module"]["items"]):
            name = item["name"]
            if use := item["inner"].get("use"):
                name, item = use["name"], next(iter(self.items([use["id"]])), item)
                if use["is_glob"] and "module" in item["inner"]:
                    yield from self.exports(prefix, item)
                    continue
            yield prefix + name, item
            if "module" in item["inner"]:
                yield from self.exports(f"{prefix}{name}::", item)

    def describe(self, path: str, item: Any) -> Iterator[Fact]:
        kind, inner = variant(item["inner"])
        exhaustive = "non_exhaustive" not in item["attrs"]
        match kind:
            case "module":
                yield path, "mod"
            case "use":
                yield path, f"use {self.name(inner['id'])}"
            case "function":
                yield path, self.function(inner)
            case "constant" | "assoc_const":
                yield path, f"const {self.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                yield path, f"type{self.generics(inner['generics'])} {self.type(inner['type'] or 'abstract')}"
            case "struct_field":
                yield path, f"field {self.type(inner)}"
            case "trait":
                yield path, f"trait{self.generics(inner['generics'])}: {self.bounds(inner['bounds'])}"
                yield from self.members(path, inner["items"])
            case "enum":
                yield path, f"enum{self.generics(inner['generics'])}"
                yield from self.members(path, inner["variants"])
                if exhaustive:
                    yield path, f"has only {self.names(inner['variants'])}"
            case "struct" | "variant":
                yield path, kind + (self.generics(inner["generics"]) if kind == "struct" else "")
                if number := inner.get("discriminant"):
                    yield path, f"= {number['value']}"
                yield from self.fields(path, inner["kind"], exhaustive, kind == "struct" and self.structs_may_grow)
            case _:
                raise NotImplementedError(f"{path} is a {kind}")
        for block in self.items(inner.get("impls", [])) if kind in ("struct", "enum") else []:
            yield from self.implementation(path, block["inner"]["impl"])

    def members(self, path: str, ids: list[int | None]) -> Iterator[Fact]:
        for member in self.items(ids):
            yield from self.describe(f"{path}::{member['name']}", member)

    def names(self, ids: list[int | None]) -> str:
        return "{" + ", ".join(sorted(item["name"] for item in self.items(ids))) + "}"

    def fields(self, path: str, shape: Any, exhaustive: bool, may_grow: bool) -> Iterator[Fact]:
        _, content = variant(shape)
        named = isinstance(content, dict)
        ids = content["fields"] if named else content or []
        yield from self.members(path, ids)
        if exhaustive and not (content["has_stripped_fields"] if named else None in ids):
            yield path, "has a literal" if may_grow else f"has only {self.names(ids)}"

    def implementation(self, path: str, block: Any) -> Iterator[Fact]:
        trait, generics = block["trait"], self.generics(block["generics"])
        if trait is None:
            for member, fact in self.members(path, block["items"]):
                yield member, f"impl{generics} {fact}" if generics else fact
        elif not (block["blanket_impl"] or block["is_negative"] or trait["path"].split("::")[-1] in UNSTABLE_TRAITS):
            target = self.type(block["for"])
            yield path, f"impl{generics} {self.path(trait)}" + ("" if target == path else f" for {target}")

    def name(self, id: int) -> str:
        if id in self.public_paths:
            return str(self.public_paths[id])
        path = self.crate["paths"][str(id)]["path"]
        crate, name = path[0], path[-1]
        if crate in STANDARD_CRATES:
            return str(name)
        self.exposed_crates.add(crate)
        # Another project's modules may be private, and move in any of its releases.
        return "::".join(path if crate.startswith("berth_") else [crate, name])

    def path(self, path: Any) -> str:
        match variant(path["args"] or "none"):
            case "angle_bracketed", given:
                parts = [self.argument(argument) for argument in given["args"]]
                parts += [f"{it['name']} {self.binding(it['binding'])}" for it in given["constraints"]]
                return self.name(path["id"]) + angled(parts)
            case "parenthesized", given:
                return f"{self.name(path['id'])}({self.types(given['inputs'])}) -> {self.type(given['output'])}"
        return self.name(path["id"])

    def argument(self, argument: Any) -> str:
        kind, inner = variant(argument)
        return self.type(inner) if kind == "type" else str(inner)

    def binding(self, binding: Any) -> str:
        kind, inner = variant(binding)
        return f"= {self.argument(inner)}" if kind == "equality" else f": {self.bounds(inner)}"

    def bounds(self, bounds: list[Any]) -> str:
        named = (self.path(it["trait"]) if kind == "trait_bound" else str(it) for kind, it in map(variant, bounds))
        return " + ".join(sorted(named))

    def generics(self, generics: Any) -> str:
        parts = []
        for parameter in generics["params"]:
            _, inner = variant(parameter["kind"])
            if not inner.get("is_synthetic"):
                bounds = self.bounds(inner.get("bounds", []))
                parts.append(parameter["name"] + (f": {bounds}" if bounds else ""))
        return angled(parts + sorted(map(self.predicate, generics["where_predicates"])))

    def predicate(self, predicate: Any) -> str:
        match variant(predicate):
            case "bound_predicate", it:
                return f"{self.type(it['type'])}: {self.bounds(it['bounds'])}"
            case "lifetime_predicate", it:
                return f"{it['lifetime']}: {' + '.join(it['outlives'])}"
        raise NotImplementedError(f"the predicate {predicate}")

    def function(self, function: Any) -> str:
        qualifiers = "".join(f"{word} " for word in ("const", "async", "unsafe") if function["header"][f"is_{word}"])
        inputs = self.types([type for _, type in function["sig"]["inputs"]])
        output = self.type(function["sig"]["output"])
        return f"{qualifiers}fn{self.generics(function['generics'])}({inputs}) -> {output}"

    def types(self, types: list[Any]) -> str:
        return ", ".join(map(self.type, types))

    def type(self, type: Any) -> str:
        match variant(type or {"tuple": []}):
            case "resolved_path", path:
                return self.path(path)
            case (("generic" | "primitive"), name) | (name, None):
                return str(name)
            case "tuple", types:
                return f"({self.types(types)})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "borrowed_ref", it:
                words = [it["lifetime"], it["is_mutable"] and "mut", self.type(it["type"])]
                return "&" + " ".join(filter(None, words))
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", it:
                return "dyn " + " + ".join(self.path(bound["trait"]) for bound in it["traits"])
            case "function_pointer", it:
                return self.function(it | {"generics": {"params": it["generic_params"], "where_predicates": []}})
            case "qualified_path", it:
                return f"{self.type(it['self_type'])}::{it['name']}"
        raise NotImplementedError(f"the type {type}")
