"""A change that does not take effect is refused, since both sides would be the same server."""

import re
from collections.abc import Mapping
from typing import Any

from innolab.errors import LabError
from innolab.servers import dialect
from innolab.servers.connection import Connection
from innolab.servers.engines import Engine
from innolab.tools.database import gate
from innolab.tools.options.baseline import Baseline
from innolab.workloads.datasets import Change, Dataset

NO_CHANGE = "There is no change to try. Give change_sql, change_settings or two engines."

_GLOBAL = re.compile(r"SET\b(.*,)?\s*(@@)?(GLOBAL|PERSIST\w*)[.\s]+[\w`.]+ ?:?=", re.IGNORECASE)
_DEFINES = re.compile(r"CREATE|ALTER|DROP|RENAME|TRUNCATE|OPTIMIZE|ANALYZE.* (HISTOGRAM|PERSISTENT)", re.IGNORECASE)
_HOW = re.compile(r"\b(ALGORITHM|LOCK) ?= ?\w+ ?,|, ?(ALGORITHM|LOCK) ?= ?\w+ ?$", re.IGNORECASE)
_NOTHING_TO_DO = {1050, 1051, 1060, 1061, 1091, 1304, 1305, 1359, 1360}  # the notes of IF EXISTS and IF NOT EXISTS
_WORK = (
    "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_update', 'Handler_delete') "
    "OR Variable_name REGEXP '^Com_(alter|create|drop|rename|truncate|optimize|insert|replace)'"
)


def check_statements(change: Dataset) -> None:
    """Each statement must reach the server, and outlast its restart."""
    for step in (step for part in change.parts for step in part()):
        where, sql = (step.where, step.written) if isinstance(step, Change) else step
        if _GLOBAL.match(gate.statement(sql)):
            raise LabError(
                f"{where}: SET GLOBAL in change_sql would be lost, since each trial starts a new server. "
                "Give the setting as in -p change_settings '{innodb_flush_log_at_trx_commit: 2}'."
            )
        if isinstance(step, Change) and step.action == "left out":
            raise LabError(f"{where}: {step.what} cannot be part of change_sql, because {step.why}. Take it out.")


def send(session: Connection, sql: str) -> tuple[bool, int]:
    """Run a statement of the change. Returns whether it altered a definition or a row, and the rows that it wrote."""
    indirect = re.match(r"CALL|EXECUTE|BEGIN NOT ATOMIC", text := gate.statement(sql), re.IGNORECASE)
    before = session.rows(_WORK) if indirect else []
    returned, rows = session.send(sql), session.row_count
    rows = 0 if returned else rows
    if _DEFINES.match(text):
        skipped = sum(code in _NOTHING_TO_DO for _, code, _ in session.send("SHOW WARNINGS"))
        guards = len(re.findall(r"\bIF (NOT )?EXISTS\b", text, re.IGNORECASE))
        return not 0 < guards <= skipped or "," in _unbracketed(_HOW.sub("", text)), rows
    return session.rows(_WORK) != before if indirect else rows > 0, rows


def _unbracketed(text: str) -> str:
    while text != (text := re.sub(r"\([^()]*\)", "", text)):
        pass
    return text


def check_before(baseline: Baseline, wanted: Mapping[str, Any]) -> None:
    """The side without the change must have the user's own value of each setting that changes."""
    names = {str(name).strip().lower().replace("-", "_") for name in wanted}
    for line in baseline.reduced(names):
        raise LabError(
            f"A change of {line.option} cannot be tried here: the side without it was reduced to {line.value} "
            f"{line.why}. Use a larger machine, or scale both values and the data down."
        )


def settings_differ(engine: Engine, baseline: Baseline, wanted: Mapping[str, Any], after: Mapping[str, str]) -> bool:
    """Whether the server that has the new settings runs with any other value. Refuses one that it did not take."""
    differ = False
    changed = baseline.options["settings"](arm := baseline.arm(wanted))
    names = dialect.translate(engine, {name: arm[name] for name in arm.keys() - {"changes", "was", "risk"}})[0]
    for name in names.keys() & changed.keys():
        asked = {name: changed[name]}
        was, now = (dialect.effective(asked, variables) for variables in (baseline.variables, after))
        if dialect.mismatches(asked, after) or (now == was and dialect.differs(name, asked[name], after)):
            raise LabError(
                f"{engine.name} did not take {name}={asked[name]}: it runs with {''.join(now.values())}. "
                "Ask for a value that it accepts."
            )
        differ |= now != was or not now  # a server shows a few of its options as no variable
    return differ
