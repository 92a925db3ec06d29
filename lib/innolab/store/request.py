"""What a run was asked for. Only the same request, on the same kind of machine, may resume it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from innolab import files, paths
from innolab.host import machine
from innolab.workloads.datasets import fingerprint

TYPED = "/* SQL that was typed. It is not stored as it may hold values. */"


@dataclass(frozen=True)
class Request:
    study: str
    parameters: Mapping[str, Any]  # those that are recorded
    left_alone: Collection[str]  # the ones among them that have their profile's value
    figure: str
    host: Mapping[str, Any]

    def identity(self, names: Collection[str] | None = None) -> str:
        """Run folders hold this digest, so what goes into it must never change. A file counts by its contents."""
        asked = {name: self.parameters[name] for name in (self.parameters if names is None else names)}
        named = files.named_in({name: value for name, value in asked.items() if name != "engines"})
        contents = list(map(files.digest, named))
        hardware, mitigations = machine.hardware(self.host), self.host["mitigations"]
        return fingerprint(self.study, [asked, *contents] if contents else asked, self.figure, hardware, mitigations)

    def began(self, manifest: Mapping[str, Any]) -> bool:
        """A parameter that the notebook has gained since then is no obstacle, as long as it is left alone."""
        stored = list(manifest.get("parameters", {}))
        comparable = set(stored) <= set(self.parameters) <= {*stored, *self.left_alone}
        return comparable and manifest.get("identity") == self.identity(stored)


def names_files(stored: Mapping[str, Any]) -> bool:
    """Whether a manifest's parameters hold a path or an address, which need not lead anywhere on this machine."""
    return bool(files.named_in(dict(stored)) or re.search(r"/|\.(sql|cnf|ya?ml|log)\b", str(stored)))


def anonymous(value: Any) -> Any:
    """Parameters as the manifest keeps them: no home folder, no account or host, and no SQL for a user's database."""
    if isinstance(value, dict):
        private = {key for key in value if str(key).endswith("_sql") or (key == "workload" and value.get("setup_sql"))}
        return {anonymous(key): anonymous(_untyped(item) if key in private else item) for key, item in value.items()}
    if isinstance(value, list):
        return [anonymous(item) for item in value]
    if isinstance(value, str | Path):
        text = re.sub(r"(?<=://).*|\A(?![/~.])\S+@\S+\Z", "…", str(value))
        return paths.shown(Path(text)) if os.path.isabs(text) and text != TYPED else text
    return value


def _untyped(value: Any) -> Any:
    """Only the names of files stay. Any other text is taken for SQL, which may hold values."""
    if isinstance(value, dict):
        return value if all(_untyped(key) == key for key in value) else TYPED
    if isinstance(value, list | tuple):
        return value if all(_untyped(item) == item for item in value) else [TYPED]
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else []
    files_only = all(re.fullmatch(r"[\w./~+-]*", name) or os.path.exists(paths.locate(name)) for name in names)
    return value if files_only else TYPED
