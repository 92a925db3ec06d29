"""A user's data, workload and option file, as they are and as they would be after a change."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from innolab import locks, paths, progress
from innolab.database import (
    building,
    contents,
    dumps,
    effect,
    fidelity,
    rehearsal,
    script_fidelity,
    sides,
    timezones,
)
from innolab.database.dumps import database_of, sql_data
from innolab.database.rehearsal import Rehearsal
from innolab.database.replay.replay import Replay
from innolab.errors import LabError
from innolab.options import optionfile
from innolab.results.run import Run
from innolab.servers import engines, snapshots
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.workloads import catalog
from innolab.workloads.datasets import Dataset
from innolab.workloads.script import Script


@dataclass(eq=False)
class OwnDatabase:
    """`engines` is Study.engines: one for both sides, or one for each. A replay has none, and reads no file."""

    engines: Mapping[str, str]
    setup_sql: Sequence[str] = field(repr=False)
    workload: catalog.Source = field(repr=False)
    my_cnf: str = field(default="", repr=False)
    database: str = field(default="", repr=False)
    change_sql: str | Sequence[str] = field(default=(), repr=False)
    change_settings: Mapping[str, Any] = field(default_factory=dict)
    log: Sequence[str] = field(default=(), repr=False)  # in place of the workload
    rewrite: str = field(default="", repr=False)
    _contents: str = field(default="", init=False)  # of all the files, so that an edit is measured again

    def __post_init__(self) -> None:
        if len(self.engines) > 2:
            raise LabError(f"Give one engine, or two for before and after, and not {len(self.engines)}.")
        if bool(self.log) == bool(self.workload):
            raise LabError("Give either a log or a workload of scripts" + ", and not both." * bool(self.log))
        if self.rewrite and not self.log:
            raise LabError("rewrite replaces a statement of a log. For scripts, compare one with an edited copy.")
        self._replay: Replay | None = None
        if not self.engines:
            return
        self._data = timezones.beneath(sql_data(*self.setup_sql, database=self.database))
        name, changes = database_of(self._data), dumps.sources(self.change_sql)
        self._change = sql_data(*changes, database=name) if changes else None
        if self._change:
            effect.check_statements(self._change)
        self._difference = sides.Difference(self._change, self.change_settings, bool(self.rewrite))
        self._scripts = catalog.scripts(self.workload, {}) if self.workload else ()
        if self.log:
            completed, has_change = dumps.completed_at(self._data), bool(len(self.engines) > 1 or self._difference)
            self._replay = Replay(self.log, self.rewrite, name, completed, self._start, has_change)
        self._my_cnf = paths.locate(self.my_cnf) if self.my_cnf and "\n" not in self.my_cnf else self.my_cnf
        groups = engines.resolve(next(iter(self.engines.values()))).groups
        options = optionfile.read(self._my_cnf, groups) if self.my_cnf else []
        lines = [(entry.name, getattr(entry, "value", None)) for entry in options]
        load = self._replay.contents if self._replay else self._scripts
        self._contents = description.digest([self._data, self._change, load, lines])

    @property
    def data(self) -> Dataset | None:
        """The dump, without the change."""
        return self._data if self.engines else None

    @property
    def from_log(self) -> bool:
        """Whether there is a log to hold the load against."""
        return bool(self._replay or (self.engines and any(map(script_fidelity.from_log, self._scripts))))

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which Study.measure runs arms whose factor `side` is before (the default) or after."""
        return {"engine": self._engine, "data": self._data_of, "settings": self._settings, "strict": False}

    def mix(self, scripts: Collection[str]) -> dict[str, float]:
        """Those of the workload's scripts, by name, as a workload."""
        sources = catalog.weighted(self.workload).items() if self.engines else ()
        return {item: weight for at, (item, weight) in enumerate(sources) if self._scripts[at].name in scripts}

    def load(self, scripts: Collection[str] = ()) -> dict[str, Any]:
        """The keywords with which Study.measure runs those scripts together, or the log's connections at once."""
        return {"supplied": self._supplied, "workload": ()} if self.log else {"workload": self.mix(scripts)}

    def report(self) -> pd.DataFrame:
        """What became of the option file's lines and of the dump's statements on each side, and of the log."""
        tables = []
        for name, side in self._sides.items():
            with locks.machine():
                changes = snapshots.changes(engines.resolve(side.engine), side.data, side.settings)
            changes += self._replay.notes() if self._replay else []
            rows = [(one.where, one.what, one.action, one.why) for one in changes]
            of_dump = pd.DataFrame(rows, columns=["where", "what", "action", "why"])
            tables += [table.assign(side=name) for table in (side.report.rename(columns={"option": "what"}), of_dump)]
        whole = pd.concat(tables).drop_duplicates(["where", "what", "action"])
        return whole[["side", "where", "what", "value", "action", "why"]]

    def build(self) -> pd.DataFrame:
        """Each statement of `change_sql` under the load: its time, its algorithm, and the longest wait of a write."""
        after = self._side({"side": "after"})
        if not self._change or not after.data.base:
            return pd.DataFrame(columns=building.COLUMNS)
        with locks.machine():  # a change that fails even on an idle server is reported as that
            snapshots.snapshot(engines.resolve(after.engine), after.data, after.settings)
        connections = self._replay.load("before").connections if self._replay else 0
        with locks.machine(), replace(after, data=after.data.base).started(connections=connections) as server:
            load = building.of_log(self._replay, server) if self._replay else building.of_scripts(self._scripts, server)
            return building.under_load(server, self._change, load)

    def fidelity(self) -> pd.DataFrame:
        """The work that each statement or script does here, beside the log's."""
        if self._replay or not self.from_log:
            return self._of_the_log.fidelity()
        with locks.machine(), progress.task("Holding each script against the log"), self._start("before") as server:
            return script_fidelity.table(self._scripts, server.address("socket"))

    @staticmethod
    def stored_fidelity(run: Run) -> pd.DataFrame:
        """The run's fidelity.csv, which has no rows unless its load came from a log."""
        table = run.table("fidelity").reindex(columns=[*fidelity.COLUMNS, "faithful", "why", "logged_s"])
        return table.astype({"faithful": bool})

    @staticmethod
    def caveat(table: pd.DataFrame) -> str:
        """What to say of the statements in fidelity.csv that are not faithful, if there are any."""
        return fidelity.verdict(table)

    @staticmethod
    def doubt(table: pd.DataFrame) -> str | None:
        """The same, but only if they are so many that the load as a whole can get no verdict."""
        return fidelity.verdict(table) if fidelity.unfaithful_share(table) > fidelity.TOLERATED else None

    def rehearse(self) -> pd.DataFrame:
        """Each statement's plan, result and error on both sides, with the same data and the same values."""
        return self._replay.rehearse() if self._replay else self._rehearsal[0]

    def tables(self) -> pd.DataFrame:
        """Whether each table has the same contents on both sides after the rehearsal."""
        return self._replay.tables() if self._replay else self._rehearsal[1]

    def take_turns(self, repeats: int, minutes: float, seed: int) -> pd.DataFrame:
        """The latency of each of the log's statements on both sides, which take turns on the same stretch of it."""
        return self._of_the_log.take_turns(repeats, minutes, seed)

    def logged_load(self) -> pd.DataFrame:
        """The log's statements, seconds, rate and connections."""
        return self._of_the_log.logged_load()

    @property
    def _of_the_log(self) -> Replay:
        if not self._replay:
            raise LabError("This needs a log, and the load is made of scripts.")
        return self._replay

    @cached_property
    def _rehearsal(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        before, after = self._sides["before"], self._sides.get("after")
        with progress.task("Rehearsing each script"), before.started() as server:
            scripts, unbound = rehearsal.bound(self._scripts, server.address("socket"))
            runs = [_rehearsed(server, scripts, ())]
            digests = [_digests(server, None) if after else {}]
        for side in (after, before) if after else ():
            with side.started() as server:
                runs.append(_rehearsed(server, scripts, runs[0]))
                digests.append(_digests(server, digests[0]))
        by_script = zip(scripts, *(runs if after else runs * 3), strict=True)
        table = pd.DataFrame([row for script, *seen in by_script for row in rehearsal.compare(script, *seen)] + unbound)
        if (table.error != "").groupby(table.script).any().all():
            first = table[table.error != ""].iloc[0]
            raise LabError(f"No script runs. The first, {first.script}, fails at line {first.line} {first.error}.")
        if self.from_log:
            table["name"] = table.script.map(script_fidelity.names(self._scripts))
        return table.assign(warning=""), contents.compare(*(digests if after else digests * 3))

    @cached_property
    def _sides(self) -> dict[str, sides.Side]:
        return sides.of(self.engines, self._data, self._my_cnf, self._difference)

    def _side(self, arm: Mapping[str, Any]) -> sides.Side:
        if arm.get("side") == "after" and "after" not in self._sides:
            raise LabError(effect.NO_CHANGE)
        return self._sides.get(arm.get("side", "before"), self._sides["before"])

    def _start(self, side: str, **options: Any) -> AbstractContextManager[Sandbox]:
        return self._side({"side": side}).started(**options)

    def _supplied(self, arm: Mapping[str, Any]) -> object:
        return self._of_the_log.load(arm.get("side", "before"))

    def _engine(self, arm: Mapping[str, Any]) -> str:
        return self._side(arm).label

    def _data_of(self, arm: Mapping[str, Any]) -> Dataset:
        return self._side(arm).data

    def _settings(self, arm: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._side(arm).settings


def _rehearsed(server: Sandbox, scripts: Sequence[Script], like: Sequence[Rehearsal]) -> list[Rehearsal]:
    return rehearsal.rehearse(scripts, server.address("socket"), like)


def _digests(server: Sandbox, like: contents.Digests | None) -> contents.Digests:
    with server.connect() as session:
        return contents.digests(session, like)
