"""The command `watch`: record a running server into a run folder. It only ever reads."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from innolab import progress
from innolab.errors import LabError, TrialFailed
from innolab.live import url
from innolab.live.activity import Activity
from innolab.results import folder as store
from innolab.results import schema
from innolab.servers import counters, dialect, engines, sandbox
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.store.journal import now

_DIGESTS_EVERY_S, _TIMEOUT_S, _UPTIME_SLACK_S = 10, 30, 1.5
_WITHOUT_PROCESS = "Only the status counters are recorded. GRANT PROCESS ON *.* would show redo ages and lock waits."


def record(server: str, out: Path, seconds: float | None, every_s: float) -> None:
    address = replace(url.address(server), database=None)
    try:
        watcher = _Watcher(address, out, every_s)
    except (TrialFailed, SqlError) as error:
        raise LabError(f"The server cannot be watched: {error}. {url.REMEDY}") from None
    print(f"Watching {'until Ctrl-C' if seconds is None else f'for {progress.duration(seconds)}'}.", flush=True)
    try:
        with suppress(KeyboardInterrupt):
            while (due := math.ceil(watcher.clock() / every_s) * every_s) <= (seconds or math.inf) + every_s / 2:
                time.sleep(max(0, due - watcher.clock()))
                watcher.sample()
    finally:
        watcher.close()
    print(f"Recorded {progress.duration(watcher.clock())}.")


class _Watcher:
    """Each life of the server is one trial, and all of them count time from the start of the watch."""

    def __init__(self, address: Address, out: Path, every_s: float) -> None:
        self._address, self._out, self._every_s = address, out, every_s
        self._manifest: dict[str, Any] = {"study": "watch", "started": now(), "parameters": {"every_s": every_s}}
        self._manifest |= {"experiments": {"watch": {"factors": []}}, "servers": {}, "notes": []}
        self._trials: list[dict[str, Any]] = []
        self._session: Connection | None = None
        self._booted, self._digests_at, self._own_questions = -math.inf, 0.0, 0
        session = self._connect()
        store.create(out, self._manifest)
        self._sees_others = bool(counters.monitor(session))
        for limit in self._activity.limits() if self._sees_others else [_WITHOUT_PROCESS]:
            self._note(limit)
        self._started = time.monotonic()
        self.sample()

    def clock(self) -> float:
        return time.monotonic() - self._started

    def sample(self) -> None:
        was_connected = bool(self._session)
        try:
            self._sample(self._session or self._connect())
        except (TrialFailed, SqlError) as error:
            if was_connected:
                self._note(f"At {self.clock():.0f} s: {error}. The watch goes on when it is back.")
            self._disconnect()

    def close(self) -> None:
        self._write_trials()
        self._disconnect()

    def _connect(self) -> Connection:
        self._session = session = Connection(self._address, _TIMEOUT_S)
        variables = dialect.in_force(session)
        if not (found := engines.identify(f"{variables['version']} {variables.get('version_comment')}")):
            raise LabError(f"The server calls itself {variables['version']}, which is no MySQL or MariaDB version.")
        self._engine = engines.Engine(*found, options=frozenset(variables))
        self._limits = dialect.checkpoint_limits(self._engine, variables)
        self._settings = dialect.effective(dict.fromkeys(sandbox.ALWAYS_RECORDED), variables)
        self._activity, self._is_new = Activity(session), True
        return session

    def _disconnect(self) -> None:
        if self._session:
            self._own_questions += self._session.sent
            self._session.close()
        self._session = None

    def _sample(self, session: Connection) -> None:
        metrics = counters.status(session)
        t_s, sent = round(self.clock(), 3), session.sent
        metrics |= self._activity.look(session, metrics, self._every_s) if self._sees_others else {}
        if (booted := t_s - metrics["uptime_s"]) > self._booted + _UPTIME_SLACK_S and self._is_new:
            self._begin_trial(t_s)
        self._booted, self._is_new = booted, False
        metrics["questions"] -= self._own_questions + sent
        self._append("lock_waits", t_s, list(self._activity.lock_waits(session, metrics)))
        self._append("metrics", t_s, list((self._limits | metrics | counters.monitor(session)).items()))
        self._trials[-1]["duration_s"] = round(t_s - self._trial_began, 3)
        if t_s - self._digests_at >= _DIGESTS_EVERY_S - self._every_s / 2:
            self._append("digests", t_s, self._activity.digests(session, t_s - self._digests_at))
            self._digests_at = t_s

    def _begin_trial(self, t_s: float) -> None:
        number, self._trial_began, self._own_questions = len(self._trials) + 1, t_s, 0
        self._manifest["servers"][f"server-{number}"] = {"version": self._engine.name, "settings": self._settings}
        facts = {"engine": self._engine.name, "version": self._engine.name, "server_id": f"server-{number}"}
        self._trials.append({"trial_id": number, "experiment": "watch", "repeat": number, "status": "ok", **facts})
        if number > 1:
            self._note(f"At {t_s:.0f} s the server is back from a restart.")
        self._write_trials()

    def _write_trials(self) -> None:
        columns = list(dict.fromkeys([*schema.COLUMNS["trials"], "version", "server_id"]))
        store.write_manifest(self._out, self._manifest)
        store.write_table(self._out, "trials", pd.DataFrame(self._trials, columns=columns))

    def _append(self, name: str, t_s: float, rows: Sequence[tuple]) -> None:
        if rows:
            table = pd.DataFrame(
                [(len(self._trials), t_s, *row) for row in rows], columns=schema.KNOWN[name], dtype=object
            )
            store.append(self._out, name, table)

    def _note(self, text: str) -> None:
        progress.note(text)
        self._manifest["notes"].append(text)
        store.write_manifest(self._out, self._manifest)
