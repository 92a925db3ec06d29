"""A user's data, workload and option file, as they are and as they would be after a change."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from innolab import locks, paths, progress
from innolab.database import effect, gate, rehearsal, restoring
from innolab.database.dumps import database_of, sql_data
from innolab.database.rehearsal import Rehearsal
from innolab.errors import LabError
from innolab.host import machine
from innolab.options import optionfile, sanitise
from innolab.options.baseline import Baseline
from innolab.servers import engines, snapshots
from innolab.servers.connection import Connection, SqlError
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.workloads import catalog
from innolab.workloads.datasets import Change, Dataset, fingerprint
from innolab.workloads.script import Script

_SIZE = "SELECT SUM(data_length + index_length) FROM information_schema.tables WHERE table_schema = DATABASE()"


@dataclass(frozen=True)
class _Side:
    label: str
    engine: str
    data: Dataset
    settings: Mapping[str, Any]
    report: pd.DataFrame


@dataclass(eq=False)
class OwnDatabase:
    """`engines` is Study.engines: one for both sides, or one for each. A replay has none, and reads no file."""

    engines: Mapping[str, str]
    setup_sql: Sequence[str] = field(repr=False)
    workload: catalog.Source = field(repr=False)
    my_cnf: str = field(default="", repr=False)
    database: str = field(default="", repr=False)
    change_sql: Sequence[str] = field(default=(), repr=False)
    change_settings: Mapping[str, Any] = field(default_factory=dict)
    _contents: str = field(default="", init=False)  # of all the files, so that an edit is measured again

    def __post_init__(self) -> None:
        if len(self.engines) > 2:
            raise LabError(f"Give one engine, or two for before and after, and not {len(self.engines)}.")
        if not self.engines:
            return
        self._data = sql_data(*self.setup_sql, database=self.database)
        self._change = sql_data(*self.change_sql, database=database_of(self._data)) if self.change_sql else None
        if self._change:
            effect.check_statements(self._change)
        self._scripts = catalog.scripts(self.workload, {})
        self._my_cnf = paths.locate(self.my_cnf) if self.my_cnf and "\n" not in self.my_cnf else self.my_cnf
        groups = engines.resolve(next(iter(self.engines.values()))).groups
        options = optionfile.read(self._my_cnf, groups) if self.my_cnf else []
        lines = [(entry.name, getattr(entry, "value", None)) for entry in options]
        self._contents = description.digest([self._data, self._change, self._scripts, lines])

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which Study.measure runs arms whose factor `side` is before (the default) or after."""
        return {"engine": self._engine, "data": self._data_of, "settings": self._settings, "strict": False}

    def mix(self, scripts: Collection[str]) -> dict[str, float]:
        """Those of the workload's scripts, by name, as a workload."""
        sources = catalog.weighted(self.workload).items() if self.engines else ()
        return {item: weight for at, (item, weight) in enumerate(sources) if self._scripts[at].name in scripts}

    def report(self) -> pd.DataFrame:
        """What became of the option file's lines and of the dump's statements, on each side."""
        tables = []
        for name, side in self._sides.items():
            with locks.machine():
                changes = snapshots.changes(engines.resolve(side.engine), side.data, side.settings)
            rows = [(one.where, one.what, one.action, one.why) for one in changes]
            of_dump = pd.DataFrame(rows, columns=["where", "what", "action", "why"])
            tables += [table.assign(side=name) for table in (side.report.rename(columns={"option": "what"}), of_dump)]
        whole = pd.concat(tables).drop_duplicates(["where", "what", "action"])
        return whole[["side", "where", "what", "value", "action", "why"]]

    def build(self) -> pd.DataFrame:
        """How long each statement of `change_sql` takes on an idle server, and how much the tables grow by it."""
        rows, altered, after = [], False, self._side({"side": "after"})
        if self._change and after.data.base:
            with _started(replace(after, data=after.data.base)) as server, server.connect() as session:
                size = _size(session)
                for where, sql in (s for part in self._change.parts for s in part() if not isinstance(s, Change)):
                    started = time.perf_counter()
                    try:
                        altered |= effect.send(session, sql)
                    except SqlError as error:
                        raise LabError(f"{where}: {error.discreet(sql)}") from None
                    seconds, before, size = time.perf_counter() - started, size, _size(session)
                    rows.append((gate.statement(sql), round(seconds, 3), round((size - before) / 2**20, 2)))
            if not altered:
                raise LabError("change_sql alters no definition and no row. A setting goes into change_settings.")
        return pd.DataFrame(rows, columns=["statement", "seconds", "grew_mb"])

    def rehearse(self) -> pd.DataFrame:
        """Each statement's plan, result and error on both sides, with the same data and the same values."""
        before, after = self._sides["before"], self._sides.get("after")
        with progress.task("Rehearsing each script"), _started(before) as server:
            scripts, unbound = rehearsal.bound(self._scripts, server.address("socket"))
            runs = [_rehearsed(server, scripts, ())]
        for side in (after, before) if after else ():
            with _started(side) as server:
                runs.append(_rehearsed(server, scripts, runs[0]))
        by_script = zip(scripts, *(runs if after else runs * 3), strict=True)
        table = pd.DataFrame([row for script, *seen in by_script for row in rehearsal.compare(script, *seen)] + unbound)
        if (table.error != "").groupby(table.script).any().all():
            first = table[table.error != ""].iloc[0]
            raise LabError(f"No script runs. The first, {first.script}, fails at line {first.line} {first.error}.")
        return table

    @cached_property
    def _sides(self) -> dict[str, _Side]:
        (label, engine), (new_label, new_engine) = (list(self.engines.items())[at] for at in (0, -1))
        source = self._my_cnf or _fitting(self._data)
        baseline = sanitise.read_option_file(source, engine)
        sides = {"before": _Side(label, engine, self._data, _settings(baseline, {}), baseline.report)}
        if new_label == label and not self._change and not self.change_settings:
            return sides
        data = self._data
        if new_label != label:
            baseline = sanitise.translated(source, new_engine, engine)
            data = replace(data, fingerprint=fingerprint(data.fingerprint, "skips"), repair=restoring.repair_or_skip)
        effect.check_before(baseline, self.change_settings)
        data = replace(data, loaded_with=partial(restoring.loading_settings, unchanged=_settings(baseline, {})))
        if self._change:
            key = fingerprint(data.fingerprint, self._change.fingerprint)
            data = replace(data, fingerprint=key, parts=[*data.parts, *self._change.parts], base=data, repair=None)
        after = _Side(new_label, new_engine, data, _settings(baseline, self.change_settings), baseline.report)
        if self.change_settings:
            resolved = engines.resolve(new_engine)
            with locks.machine(), snapshots.restored(resolved, None, after.settings, strict=False) as server:
                server.wait_until_ready()
                differ = effect.settings_differ(resolved, baseline, self.change_settings, server.variables)
            if not differ and new_label == label and not self._change:
                names = ", ".join(self.change_settings)
                raise LabError(f"change_settings changes nothing: {resolved.name} has these values of {names} anyway.")
        return sides | {"after": after}

    def _side(self, arm: Mapping[str, Any]) -> _Side:
        if arm.get("side") == "after" and "after" not in self._sides:
            raise LabError(effect.NO_CHANGE)
        return self._sides.get(arm.get("side", "before"), self._sides["before"])

    def _engine(self, arm: Mapping[str, Any]) -> str:
        return self._side(arm).label

    def _data_of(self, arm: Mapping[str, Any]) -> Dataset:
        return self._side(arm).data

    def _settings(self, arm: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._side(arm).settings


def _settings(baseline: Baseline, changes: Mapping[str, Any]) -> dict[str, Any]:
    return baseline.options["settings"](baseline.arm(changes))


def _fitting(data: Dataset) -> str:
    """With no option file: the engine's defaults, and a pool for all the data if two such fit in memory."""
    wanted = min(data.size_bytes, machine.memory_bytes() // 4)
    return f"[mysqld]\ninnodb_buffer_pool_size = {(wanted // 2**27 + 1) * 128}M\n"


@contextmanager
def _started(side: _Side) -> Iterator[Sandbox]:
    with snapshots.restored(engines.resolve(side.engine), side.data, side.settings, strict=False) as server:
        server.wait_until_ready()
        yield server


def _rehearsed(server: Sandbox, scripts: Sequence[Script], like: Sequence[Rehearsal]) -> list[Rehearsal]:
    return rehearsal.rehearse(scripts, server.address("socket"), like)


def _size(session: Connection) -> int:
    snapshots.analyze(session)
    return int(session.rows(_SIZE)[0][0] or 0)
