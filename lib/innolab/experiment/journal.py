"""The run folder of a study that is being measured: opened or resumed, locked, and added to trial by trial."""

import datetime
import os
import secrets
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from innolab import locks, paths, progress
from innolab.errors import LabError
from innolab.experiment.executors import Finished
from innolab.host import machine
from innolab.results import folder as store

_PACKAGES = ("innolab", "pandas", "numpy", "scipy", "sqlalchemy", "pymysql")
_locks: dict[str, int] = {}  # by study, so that running a notebook's first cells again lets go of the old folder


class Journal:
    def __init__(self, study: str, run_dir: str, parameters: Mapping[str, Any], identity: str, reopen: bool) -> None:
        """`identity` stands for everything that must be equal for a run to be resumed."""
        self._study = study
        self.manifest: dict[str, Any]
        self.release()
        found = self._open_named(Path(run_dir).expanduser(), identity, reopen) if run_dir else self._find(identity)
        now = datetime.datetime.now(datetime.UTC)
        if found:
            self.folder = found
            self.manifest = store.read_manifest(found) | {"finished": False}
            store.drop_orphans(found)
            progress.note(f"Resuming the run in {paths.shown(found)}.")
        else:
            fresh = paths.runs(study) / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
            self.folder = (Path(run_dir).expanduser() if run_dir else fresh).absolute()
            self.manifest = {
                **{"study": study, "started": f"{now:%Y-%m-%dT%H:%M:%SZ}", "finished": False, "identity": identity},
                **{"parameters": dict(parameters), "seed": parameters["seed"]},
                "versions": {name: metadata.version(name) for name in _PACKAGES},
                **{"hosts": {}, "servers": {}, "experiments": {}},
            }
            store.create(self.folder, self.manifest)
            self._lock(self.folder)
        self._trials = len(pd.read_csv(self.folder / "trials.csv"))
        self.save()

    def save(self) -> None:
        store.write_manifest(self.folder, self.manifest)

    def release(self) -> None:
        if self._study in _locks:
            os.close(_locks.pop(self._study))

    def add_host(self, key: str, facts: Mapping[str, Any]) -> str:
        label, hosts = f"host-{key}", self.manifest["hosts"]
        for other in hosts.values():
            if difference := machine.difference(other, facts):
                raise LabError(
                    f"The host that began this run and this one differ in {difference}. "
                    "Their numbers must not be pooled: choose a new run_dir."
                )
        hosts[label] = facts
        return label

    def add(self, experiment: str, finished: Finished) -> None:
        label = self.add_host(finished.host_key, finished.host_facts)
        parts: dict[str, list[pd.DataFrame]] = {}
        for number, result in enumerate(sorted(finished.results, key=lambda r: r.trial.arm_id), self._trials + 1):
            setup = result.trial.setup
            columns = {"experiment": experiment, "repeat": finished.group.repeat, "arm_id": result.trial.arm_id}
            columns |= {name: getattr(setup, name) for name in ("engine", "driver", "transport", "threads", "prepared")}
            columns |= {**result.trial.arm, "host": label, "server_id": self._server_id(result.server)}
            tables = result.tables | {"trials": pd.DataFrame([columns | result.tables["trials"].to_dict("records")[0]])}
            for name, table in tables.items():
                if len(table):
                    parts.setdefault(name, []).append(table.assign(trial_id=number)[["trial_id", *table.columns]])
        self.save()
        store.add_trials(
            self.folder, {name: pd.concat([t.astype(object) for t in some]) for name, some in parts.items()}
        )
        self._trials += len(finished.results)

    def _server_id(self, facts: Mapping[str, Any] | None) -> str | None:
        if facts is None:
            return None
        servers = self.manifest["servers"]
        key = next((key for key, known in servers.items() if known == facts), f"server-{len(servers) + 1}")
        servers[key] = facts
        return key

    def _lock(self, folder: Path) -> bool:
        if (fd := locks.try_lock(folder)) is not None:
            _locks[self._study] = fd
        return fd is not None

    def _open_named(self, folder: Path, identity: str, reopen: bool) -> Path | None:
        if not os.path.exists(folder / "manifest.json"):
            return None
        manifest = store.read_manifest(folder)
        if manifest.get("identity") != identity:
            raise LabError(f"{folder} holds a run with other parameters or from another machine. Choose a new run_dir.")
        if manifest["finished"] and not reopen:
            raise LabError(f"{folder} holds a finished run. Analyse it with mode=replay, or choose a new run_dir.")
        if not self._lock(folder):
            raise LabError(f"Another run is writing to {folder}. Wait for it, or choose a new run_dir.")
        return folder.absolute()

    def _find(self, identity: str) -> Path | None:
        """The newest unfinished run of the same command that nobody is working on."""
        for path in sorted(paths.runs(self._study).glob("*/manifest.json"), reverse=True):
            try:
                manifest = store.read_manifest(path.parent)
            except LabError:
                continue
            if manifest.get("identity") == identity and not manifest["finished"] and self._lock(path.parent):
                return path.parent
        return None
