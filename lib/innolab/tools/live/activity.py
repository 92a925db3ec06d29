"""One look at a watched server's sessions. No statement leaves it with its values."""

import re
from collections.abc import Iterator, Mapping

from innolab.results.metrics import from_monitor
from innolab.servers import counters
from innolab.servers.counters import Thread
from innolab.servers.engines import Engine
from innolab.tools.live import threads
from innolab.tools.live.named_locks import NamedLocks
from innolab.tools.live.polls import Polls
from innolab.tools.live.statements import Statements
from innolab.tools.live.transactions import REPORT, Transactions

_MOST_WAITS, _MOST_TRANSACTIONS = 20, 3  # kept of one sample
# InnoDB stops all locking while its report lists the transactions, for about 20 µs for each that waits.
_MOST_RUNNING, _PILE_UP = 1500, 200  # threads, and waiters for rows
_GRANT = "GRANT SELECT ON performance_schema.*"

Tables = dict[str, list[tuple]]


class Activity:
    def __init__(self, polls: Polls, engine: Engine, variables: Mapping[str, str], every_s: float) -> None:
        self._polls, self._every_s = polls, every_s
        self._sees_others = bool(polls.probe("SELECT 1 FROM information_schema.innodb_cmp LIMIT 1"))  # needs PROCESS
        self._transactions = Transactions(polls, engine)
        self._named_locks = NamedLocks(polls, variables.get("performance_schema") == "ON")
        self.statements = Statements(polls)

    def limits(self) -> Iterator[str]:
        """What this account or this server does not show."""
        if not self._sees_others:
            yield "Only the status counters are recorded. GRANT PROCESS ON *.* would show redo ages and lock waits."
            return
        if not self._transactions.waits_table:
            yield f"The blocker of a row is known only if one transaction alone can be it. {_GRANT} would show all."
        if self._named_locks.hidden:
            yield f"Waits for tables are recorded without their blockers, since {self._named_locks.hidden}."
        if not self.statements.exact:
            yield (
                "The busiest statements are estimated from what each sample finds running. With performance_schema "
                f"on, {_GRANT} would show their exact counts and times."
            )

    def look(self, status: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float], Tables]:
        """The metrics from the process list, those from InnoDB's report, and the rows for the other tables."""
        if not self._sees_others:
            return {}, {}, {}
        at_work = threads.read(self._polls, status["threads_connected"])
        waiting = {} if at_work is None else counters.waiting(at_work)
        report = self._report(status)
        self._transactions.read(report)
        at_work = at_work and threads.in_full(self._polls, at_work)
        self.statements.sample((at_work or {}).values(), self._every_s)
        tables: Tables = {
            "lock_waits": list(self._lock_waits(at_work)),
            "threads": threads.groups(at_work or {}),
            "transactions": list(self._oldest_transactions(at_work)),
        }
        return waiting, from_monitor(report), tables

    def _report(self, status: Mapping[str, float]) -> str:
        piled_up = min(status.get("row_lock_waiters", 0), status["threads_running"]) > _PILE_UP
        if status["threads_running"] > _MOST_RUNNING or (piled_up and self._transactions.need_no_report):
            return ""
        rows = self._polls.rows(REPORT, "SHOW ENGINE INNODB STATUS", holds_up_others=piled_up)
        return rows[0][-1] if rows else ""

    def _oldest_transactions(self, at_work: Mapping[int, Thread] | None) -> Iterator[tuple]:
        """Of those that began in the same second, the ones that do not wait come first."""
        lasting = [each for each in self._transactions.open if each.open_s >= 1]
        lasting.sort(key=lambda each: (-each.open_s, each.waited_s is not None))
        for each in lasting[:_MOST_TRANSACTIONS]:
            statement = threads.doing(at_work, each.connection)
            yield each.connection, each.open_s, each.rows_locked, each.rows_changed, statement

    def _lock_waits(self, at_work: Mapping[int, Thread] | None) -> Iterator[tuple]:
        for_tables, for_names = (
            {number: thread for number, thread in (at_work or {}).items() if re.match(state, thread.state)}
            for state in (counters.TABLE_LOCK, counters.USER_LOCK)
        )
        blockers = self._named_locks.blockers() if for_tables or for_names else {}
        blockers |= self._named_locks.user_lock_blockers({n: for_names[n] for n in for_names.keys() - blockers.keys()})
        waits = {
            "row": list(self._transactions.waits()),
            "table": [(number, thread.seconds, blockers.get(number)) for number, thread in for_tables.items()],
            "user": [(number, thread.seconds, blockers.get(number)) for number, thread in for_names.items()],
        }
        for kind, found in waits.items():
            why = self._transactions.why_no_blocker if kind == "row" else self._named_locks.why_no_blocker()
            for number, seconds, blocker in sorted(found, key=lambda wait: -wait[1])[:_MOST_WAITS]:
                if at_work is None or number in at_work:  # or else it began to wait after the process list was read
                    in_the_way = why if blocker is None else threads.doing(at_work, blocker)
                    yield kind, number, seconds, threads.doing(at_work, number), blocker, in_the_way
