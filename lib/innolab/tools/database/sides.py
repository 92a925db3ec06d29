"""A user's server before a change, and after it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from innolab import locks
from innolab.errors import LabError
from innolab.host import machine
from innolab.servers import engines, snapshots
from innolab.servers.sandbox import Sandbox
from innolab.tools.database import effect, restoring, same_load
from innolab.tools.database.difference import Unexamined
from innolab.tools.database.upgrade import choice
from innolab.tools.options import sanitise
from innolab.tools.options.baseline import REPORT_COLUMNS, Baseline
from innolab.workloads.datasets import Dataset, fingerprint


class Start(Protocol):
    """Starts the side `before` or `after` on a fresh copy of its data."""

    def __call__(self, side: str, *, connections: int = 0, wait: bool = True) -> AbstractContextManager[Sandbox]: ...


@dataclass(frozen=True)
class Side:
    label: str
    engine: str
    data: Dataset
    settings: Mapping[str, Any]
    report: pd.DataFrame  # of the option file, and of an upgrade
    unexamined: tuple[Unexamined, ...] = ()

    def started(self, **options: Any) -> AbstractContextManager[Sandbox]:
        return snapshots.restored(engines.resolve(self.engine), self.data, self.settings, strict=False, **options)


@dataclass(frozen=True)
class Difference:
    """Between the two sides, apart from their engines."""

    sql: Dataset | None
    settings: Mapping[str, Any]
    rewrites: bool

    def __bool__(self) -> bool:
        return bool(self.sql or self.settings or self.rewrites)


def of(
    specs: Mapping[str, str], data: Dataset, my_cnf: str | Path, change: Difference, upgrade: str = ""
) -> dict[str, Side]:
    """The side `before`, and `after` if there is a change or a second engine."""
    (label, engine), (new_label, new_engine) = (list(specs.items())[at] for at in (0, -1))
    source = my_cnf or _fitting(data)
    baseline = (sanitise.read_option_file if my_cnf or change.settings else sanitise.untried)(source, engine)
    before = Side(label, engine, data, _settings(baseline, {}), baseline.report)
    if new_label != label:
        baseline = sanitise.translated(source, new_engine, engine)
    elif not change:
        return {"before": before}
    effect.check_before(baseline, change.settings)
    data = replace(data, loaded_with=partial(restoring.loading_settings, unchanged=_settings(baseline, {})))
    after = Side(new_label, new_engine, data, _settings(baseline, change.settings), baseline.report)
    if change.settings:
        resolved = engines.resolve(new_engine)
        with locks.machine(), snapshots.restored(resolved, None, after.settings, strict=False) as server:
            differ = effect.settings_differ(resolved, baseline, change.settings, server.variables)
        if not differ and new_label == label and not change.sql and not change.rewrites:
            names = ", ".join(change.settings)
            raise LabError(f"change_settings changes nothing: {resolved.name} has these values of {names} anyway.")
    if new_label != label:
        before, after = _upgraded(upgrade, before, after, change.settings)
    elif choice.built_anew(change.settings):
        before, after = _each_loaded(before, after)
    if change.sql:
        key, parts = fingerprint(after.data.fingerprint, change.sql.fingerprint), [*after.data.parts, *change.sql.parts]
        after = replace(after, data=replace(after.data, fingerprint=key, parts=parts, base=after.data, repair=None))
    return {"before": before, "after": after}


def _upgraded(asked: str, before: Side, after: Side, changed: Mapping[str, Any]) -> tuple[Side, Side]:
    made = choice.made(asked, before, after, changed)
    report = pd.concat([pd.DataFrame(made.lines, columns=REPORT_COLUMNS), after.report])
    after = replace(after, report=report, unexamined=made.unexamined)
    if made.data:
        return before, replace(after, data=made.data)
    before, after = _each_loaded(before, after)
    key = fingerprint(after.data.fingerprint, "skips", 2)
    return before, replace(after, data=replace(after.data, fingerprint=key, repair=restoring.repair_or_skip))


def _each_loaded(before: Side, after: Side) -> tuple[Side, Side]:
    data, varying = same_load.steadied(before.data)
    own = replace(data, loaded_with=after.data.loaded_with)
    return replace(before, data=data), replace(after, data=own, unexamined=(*after.unexamined, *varying))


def _settings(baseline: Baseline, changes: Mapping[str, Any]) -> dict[str, Any]:
    return baseline.options["settings"](baseline.arm(changes))


def _fitting(data: Dataset) -> str:
    """With no option file: the engine's defaults, and a pool for all the data if two such fit in memory."""
    wanted = min(data.size_bytes, machine.memory_bytes() // 4)
    return f"[mysqld]\ninnodb_buffer_pool_size = {(wanted // 2**27 + 1) * 128}M\n"
