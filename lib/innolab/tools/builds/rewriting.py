"""LLVM BOLT's two tools, on one file at a time."""

import os
import shutil
from pathlib import Path

from innolab import processes

_SPLIT = ["-split-functions", "-split-all-cold", "-split-eh"]


def missing() -> str | None:
    if not (_tool("llvm-bolt") and _tool("perf2bolt")):
        return "LLVM BOLT is not installed (Debian: apt install bolt-19)"
    return None


def rewrite(source: Path, target: Path, profile: Path, kind: str) -> None:
    """`kind` says what `profile` holds: perf's `samples`, perf's `branches`, or a `trace`."""
    converted, reading = target.with_name("profile.fdata"), {"samples": ["-nl"], "branches": [], "trace": ["-pa"]}[kind]
    processes.output([_tool("perf2bolt"), source, "-allow-stripped", "-p", profile, "-o", converted, *reading])
    options = ["-allow-stripped", "-reorder-blocks=ext-tsp", "-lite"]
    if kind != "samples":  # samples miss short hot blocks, and splitting those off as cold costs the whole gain
        options += _SPLIT
    if _has_relocations(source):  # only then can whole functions move
        options += ["-reorder-functions=cdsort"]
    target.unlink(missing_ok=True)
    processes.output([_tool("llvm-bolt"), source, "-data", converted, "-o", target, *options])
    converted.unlink()


def _tool(name: str) -> str:
    """Debian keeps the plain names, by which perf2bolt knows itself, in a folder for each version."""
    folders = [os.environ.get("PATH", ""), *map(str, sorted(Path("/usr/lib").glob("llvm-*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(folders)) or ""


def _has_relocations(binary: Path) -> bool:
    with binary.open("rb") as file:
        file.seek(max(0, binary.stat().st_size - 2**20))  # the section names are at the end
        return b".rela.text\0" in file.read()
