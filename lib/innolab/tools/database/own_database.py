"""A user's data, workload and option file, as they are and as they would be after a change."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Thread
from typing import Any

import pandas as pd

from innolab import locks, paths
from innolab.errors import LabError
from innolab.progress import counted
from innolab.results.run import Run
from innolab.servers import engines, snapshots
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.tools.database import (
    building,
    difference,
    dumps,
    effect,
    fidelity,
    latencies,
    migrations,
    replicated,
    sides,
)
from innolab.tools.database.difference import Difference, Unexamined
from innolab.tools.database.dumps import database_of, sql_data
from innolab.tools.database.replay import sources
from innolab.tools.database.replay.replay import FirstPass, Replay
from innolab.tools.database.scope import Gaps, Scope
from innolab.tools.database.upgrade import choice
from innolab.tools.options import optionfile
from innolab.workloads import catalog, timezones
from innolab.workloads.datasets import Dataset


@contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Computes in a thread, which is not waited for after an error or Ctrl-C.

    Each system call of the caller's then waits for Python to switch back, so Python switches more often.
    """
    usual_s, thread = sys.getswitchinterval(), Thread(target=work, daemon=True)
    sys.setswitchinterval(5e-5)
    try:
        thread.start()
        yield
        thread.join()
    finally:
        sys.setswitchinterval(usual_s)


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
    upgrade: str = ""  # in_place or reload. Empty: in place, if that can be done
    _contents: str = field(default="", init=False)  # of all the files, so that an edit is measured again

    def __post_init__(self) -> None:
        if len(self.engines) > 2:
            raise LabError(f"Give one engine, or two for before and after, and not {len(self.engines)}.")
        if bool(self.log) == bool(self.workload):
            raise LabError("Give either a log or a workload of scripts" + ", and not both." * bool(self.log))
        if self.rewrite and not self.log:
            raise LabError("rewrite replaces a statement of a log. For scripts, compare one with an edited copy.")
        choice.check(self.upgrade, len(self.engines))
        if not self.engines:
            return
        self._data = timezones.beneath(sql_data(*self.setup_sql, database=self.database))
        name = database_of(self._data)
        self._my_cnf = paths.locate(self.my_cnf) if self.my_cnf and "\n" not in self.my_cnf else self.my_cnf
        self.pending = migrations.pending(dumps.sources(self.change_sql), name, self._with_the_dump)
        self._change = self.pending.sql
        if self._change:
            effect.check_statements(self._change)
        self._difference = sides.Difference(self._change, self.change_settings, bool(self.rewrite))
        self._scripts = catalog.scripts(self.workload, {}) if self.workload else ()
        source: sources.Source = (
            sources.OfLog(self.log, name, dumps.completed_at(self._data))
            if self.log
            else sources.OfScripts(self._scripts, self._start)
        )
        one_engine = len(self.engines) == 1
        has_change = bool(self._difference) or not one_engine
        if self.pending.applied and not has_change:
            had = counted(self.pending.applied, "migration")
            raise migrations.NothingPending(
                f"No migration is pending. The folder has {had}, and the dump has had each."
            )
        self._replay = Replay(source, self.rewrite, self._start, has_change, one_engine, self._data.size_bytes)
        groups = engines.resolve(next(iter(self.engines.values()))).groups
        options = optionfile.read(self._my_cnf, groups) if self.my_cnf else []
        lines = [(entry.name, getattr(entry, "value", None)) for entry in options]
        self._contents = description.digest([self._data, self._change, self._replay.contents, lines])

    @property
    def data(self) -> Dataset | None:
        """The dump, without the change."""
        return self._data if self.engines else None

    @property
    def from_log(self) -> bool:
        """Whether there is a log to hold the load against."""
        return bool(self.engines) and self._replay.source.from_log

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which Study.measure runs arms whose factor `side` is before (the default) or after."""
        return {"engine": self._engine, "data": self._data_of, "settings": self._settings, "strict": False}

    @property
    def source(self) -> sources.Source:
        return self._replay.source

    def replay_unchanged(self, first_pass: FirstPass, settings: Mapping[str, Any]) -> None:
        """Replay the statements for with_change(), under those further settings, which must alter no result."""
        before = self._sides["before"]
        self._sides["before"] = replace(before, settings={**before.settings, **settings})
        self._replay.play_unchanged(first_pass)

    def with_change(self, sql: str) -> "OwnDatabase":
        """The same with that change_sql, which does not replay the statements without it again."""
        changed = replace(self, change_sql=sql)
        changed._replay.continue_from(self._replay)  # noqa: SLF001
        return changed

    def mix(self, scripts: Collection[str]) -> dict[str, float]:
        """Those of the workload's scripts, by name, as a workload."""
        sources = catalog.weighted(self.workload).items() if self.engines else ()
        return {item: weight for at, (item, weight) in enumerate(sources) if self._scripts[at].name in scripts}

    def load(self, scripts: Collection[str] = ()) -> dict[str, Any]:
        """The keywords with which Study.measure runs those scripts together, or the log's connections at once."""
        return {"supplied": self._supplied, "workload": ()} if self.log else {"workload": self.mix(scripts)}

    def report(self) -> pd.DataFrame:
        """What became of the option file's lines and of the dump's statements on each side, and of the log."""
        return self._report.copy()

    @cached_property
    def _report(self) -> pd.DataFrame:
        loaded = {}
        with _meanwhile(self._read_the_log):
            for name, side in self._sides.items():
                with locks.machine():
                    loaded[name] = snapshots.changes(engines.resolve(side.engine), side.data, side.settings)
        tables = []
        for name, side in self._sides.items():
            changes = loaded[name] + self._replay.source.tape.notes
            rows = [(one.where, one.what, one.action, one.why) for one in changes]
            of_dump = pd.DataFrame(rows, columns=["where", "what", "action", "why"])
            tables += [table.assign(side=name) for table in (side.report.rename(columns={"option": "what"}), of_dump)]
        whole = pd.concat(tables).drop_duplicates(["where", "what", "action"])
        return whole[["side", "where", "what", "value", "action", "why"]]

    def _read_the_log(self) -> None:
        with suppress(Exception):  # it comes again for whoever needs the tape
            if self.log:
                len(self._replay.source.tape)

    def build(self) -> pd.DataFrame:
        """Each statement of `change_sql` under the load: its time, its algorithm, and the longest wait of a write."""
        return self._built.table

    def replica_lag(self) -> pd.DataFrame:
        """How far `change_sql` puts a replica behind, or why it has `broken` it or is `unexamined`."""
        after = self._side({"side": "after"})
        if not self._change or not after.data.base:
            return pd.DataFrame(columns=replicated.COLUMNS)
        return replicated.lag(replace(after, data=after.data.base), self._change)

    caveat = staticmethod(fidelity.verdict)

    def fidelity(self) -> pd.DataFrame:
        """The work that each statement or script does here, beside the log's."""
        return self._replay.fidelity

    @staticmethod
    def stored_fidelity(run: Run) -> pd.DataFrame:
        """The run's fidelity.csv, which has no rows unless its load came from a log."""
        return run.table("fidelity").reindex(columns=fidelity.empty().columns).astype({"faithful": bool})

    @staticmethod
    def doubt(table: pd.DataFrame) -> str | None:
        """The caveat, but only if unfaithful statements are so many that the load as a whole can get no verdict."""
        return fidelity.verdict(table) if fidelity.unfaithful_share(table) > fidelity.TOLERATED else None

    def rehearse(self) -> pd.DataFrame:
        """Each statement's plan, result and error on both sides, with the same data and the same values."""
        return self._replay.source.labelled(self._replay.comparison.statements).reset_index(drop=True)

    def tables(self) -> pd.DataFrame:
        """Whether each table has the same contents on both sides after the rehearsal."""
        return self._replay.comparison.tables

    def differences(self) -> pd.DataFrame:
        """Everything that the change did, as far as that can be told without timing it."""
        refused = [
            Difference("refused", row.what, "accepted", "refused", f"is refused after the change: {row.why}")
            for row in self._report.query("action == 'refused' and side == 'after'").itertuples()
        ]
        return difference.table([*refused, *self._replay.comparison.differences, *self._built.differences])

    def unexamined(self, timed: pd.DataFrame | None = None) -> pd.DataFrame:
        """What could not be judged, and why. With the table of the timings, that includes what they leave out."""
        partial = self.fidelity().why[self.fidelity().script == fidelity.UNLOGGED]
        stand_ins = self._report.query("action == 'reduced' or (action == 'refused' and side == 'before')")
        rows = [
            *(Unexamined(fidelity.UNLOGGED, why) for why in partial),
            *self._replay.comparison.unexamined,
            *self.scope.nothing_compared(),
            *self._built.unexamined,
            *self.pending.unexamined,
            *self._sides.get("after", self._sides["before"]).unexamined,
            *(Unexamined(row.what, f"it was {row.action} here: {row.why}") for row in stand_ins.itertuples()),
            *(self._untimed(timed) if timed is not None else ()),
        ]
        return pd.DataFrame(dict.fromkeys(rows).keys(), columns=Unexamined._fields)

    def decisive(self) -> Gaps:
        """Those of the gaps with which the change as a whole counts as not examined."""
        found = self.scope.decisive([*map(Unexamined._make, self.unexamined().to_numpy())])
        found |= {gap: set(self.pending.names if gap is building.NO_EFFECT else ()) for gap in self._built.unexamined}
        return found | {gap: set() for gap in self.pending.unexamined}

    @cached_property
    def scope(self) -> Scope:
        return self._replay.scope(list(self.build().statement), len(self.engines) > 1 or bool(self.change_settings))

    def in_turns(self, repeats: int, minutes: float) -> dict[str, Any]:
        """The keywords with which Study.measure plays the log on both sides in step, one statement at a time.

        A log that is too long for `minutes` is cut short, though never before its costly statements have run. If it is
        still too long, it gets fewer repeats, down to three.
        """
        loads, affordable = self._of_the_log.in_turns(repeats, minutes) if self.engines else ({}, 0)
        return {"supplied": lambda arm: loads[arm["side"]], "workload": (), "repeats": min(repeats, max(3, affordable))}

    findings = staticmethod(difference.findings)
    left_out = staticmethod(latencies.left_out)
    mean_latencies = staticmethod(latencies.means)

    def logged_load(self) -> pd.DataFrame:
        """The log's statements, seconds, rate and connections."""
        return self._of_the_log.logged_load()

    @property
    def _of_the_log(self) -> Replay:
        if not self.log:
            raise LabError("This needs a log, and the load is made of scripts.")
        return self._replay

    @cached_property
    def _built(self) -> building.Built:
        after = self._side({"side": "after"})
        if not self._change or not after.data.base:
            return building.Built(pd.DataFrame(columns=building.COLUMNS), [], [])
        with locks.machine():  # a change that fails even on an idle server is reported as that
            snapshots.snapshot(engines.resolve(after.engine), after.data, after.settings)
        connections = self._replay.load("before").connections
        with locks.machine(), replace(after, data=after.data.base).started(connections=connections) as server:
            return building.under_load(server, self._change, self._replay, may_do_nothing=bool(self.pending.names))

    def _untimed(self, timed: pd.DataFrame) -> Iterator[Unexamined]:
        """Apart from what fails or is not faithful, which is named already."""
        works = (self.rehearse().error == "").groupby(self.rehearse().script, sort=False).all()
        untimed = works.index[works].difference([*timed.script, *self.fidelity().query("not faithful").script])
        if latencies.OTHERS in set(timed.script):
            yield Unexamined(
                f"the speed of {len(untimed):,} cheap statements", "they were timed together, or not at all"
            )
        else:
            why = "it waited for a lock, or comes later than `minutes` reached" if self.log else "it cannot be repeated"
            yield from (Unexamined(f"the speed of {name}", why) for name in untimed)

    @cached_property
    def _sides(self) -> dict[str, sides.Side]:
        return sides.of(self.engines, self._data, self._my_cnf, self._difference, self.upgrade)

    @contextmanager
    def _with_the_dump(self) -> Iterator[Sandbox]:
        engine = dict(list(self.engines.items())[:1])
        before = sides.of(engine, self._data, self._my_cnf, sides.Difference(None, {}, False))["before"]
        with locks.machine(), before.started() as server:
            yield server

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
