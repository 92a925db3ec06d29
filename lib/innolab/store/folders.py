"""Which folder a study measures into: the one named, an earlier one to come back to, or a new one."""

import datetime
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from innolab import locks, paths, progress
from innolab.errors import LabError
from innolab.results import folder as store
from innolab.store import description
from innolab.store.request import Request

_PACKAGES = ("innolab", "pandas", "numpy", "scipy", "sqlalchemy", "pymysql")


@dataclass(frozen=True)
class Wish:
    run_dir: str
    reopen: bool  # a finished run may be added to
    by_hand: bool  # someone is working in JupyterLab
    minutes: float  # for more repeats; a finished run that had fewer may be extended


def claim(request: Request, wish: Wish, recorded: Mapping[str, Any]) -> tuple[Path, locks.Claim | None]:
    """The folder, which exists and holds a run afterwards, and the lock on it."""
    named = paths.locate(wish.run_dir).absolute() if wish.run_dir else None
    if found := _named(named, request, wish) if named else _earlier(request, wish):
        progress.note(f"Resuming the run in {paths.portable(found[0])}")
        return found
    now = datetime.datetime.now(datetime.UTC)
    folder = named or (paths.runs(request.study) / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}").absolute()
    manifest = {
        **{"study": request.study, "started": f"{now:%Y-%m-%dT%H:%M:%SZ}", "finished": False},
        **{"identity": request.identity(), "parameters": recorded, "seed": recorded["seed"]},
        "versions": {name: metadata.version(name) for name in _PACKAGES} | {"python": description.PYTHON},
        **({"figure": request.figure} if request.figure else {}),
        **{"hosts": {}, "servers": {}, "experiments": {}},
    }
    store.create(folder, manifest)
    lock = locks.Claim.on(folder)
    progress.note(f"This run is stored in {paths.portable(folder)}")
    return folder, lock


def for_an_analysis(folder: Path) -> Path:
    """Where a notebook that measures nothing keeps its findings."""
    if (folder / "manifest.json").exists():
        raise LabError(f"{folder} holds a run, whose findings are never overwritten. Choose a new run_dir.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LabError(f"Cannot use {folder} as the run folder: {error.strerror}. Choose another.") from None
    progress.note(f"This analysis is stored in {paths.portable(folder)}")
    progress.send(folder=str(folder))
    return folder


def locked(folder: Path) -> locks.Claim:
    if not (lock := locks.Claim.on(folder)):
        raise LabError(f"Another run is writing to {folder}. Wait for it, or choose a new run_dir.")
    return lock


def _is_open(manifest: Mapping[str, Any]) -> bool:
    return not manifest["finished"] or manifest.get("report_due", False)


def _named(folder: Path, request: Request, wish: Wish) -> tuple[Path, locks.Claim] | None:
    if not os.path.exists(folder / "manifest.json"):
        return None
    manifest = store.read_manifest(folder)
    if not request.began(manifest):
        raise LabError(f"{folder} holds a run with other parameters or from another machine. Choose a new run_dir.")
    if not (_is_open(manifest) or wish.reopen or wish.minutes > manifest.get("minutes", wish.minutes)):
        raise LabError(
            f"{folder} holds a finished run. Analyse it with mode=replay, extend it with more `minutes`, "
            "or choose a new run_dir."
        )
    return folder, locked(folder)


def _earlier(request: Request, wish: Wish) -> tuple[Path, locks.Claim] | None:
    """The newest run of the same request that nobody is working on: unfinished, or a session in JupyterLab."""
    closed = None
    for path in sorted(paths.runs(request.study).glob("*/manifest.json"), key=lambda path: path.parent.name)[::-1]:
        try:
            manifest = store.read_manifest(path.parent)
        except LabError:
            continue
        if not request.began(manifest):
            continue
        if (_is_open(manifest) or (wish.reopen and wish.by_hand)) and (lock := locks.Claim.on(path.parent)):
            if not _is_open(manifest):
                progress.note("This session was finished, and is opened again. To begin anew, name a new run_dir.")
            return path.parent, lock
        closed = closed or (None if _is_open(manifest) else path.parent)
    if closed and wish.reopen:
        progress.note(
            f"To come back to the last session with these parameters, set run_dir to {paths.portable(closed)}"
        )
    return None
