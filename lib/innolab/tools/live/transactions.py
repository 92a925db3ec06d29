"""A watched server's open transactions, and who waits for whom among them.

InnoDB stops all locking while it fills innodb_trx or its table of lock waits. The latter has a row for every earlier
lock in a queue, and on older engines even innodb_trx walks each queue once for every lock in it. LIMIT helps with
neither. So the queues are first sized up from a list whose cost is in proportion to the transactions: innodb_trx where
it is such a list, and elsewhere InnoDB's status report.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from innolab.servers.engines import Engine
from innolab.tools.live.polls import NOT_ASKED, Polls

REPORT = "InnoDB's status"
_MOST_PAIRS = 10_000  # of a waiting transaction and one that has locks; so many take about 5 ms
_CHEAP_FROM = (8, 4, 2)  # the earliest MySQL on which innodb_trx was seen not to walk the queues; 8.0.33 does
_OPEN = (
    "SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, NOW()), trx_rows_locked, trx_rows_modified, "
    "TIMESTAMPDIFF(SECOND, trx_wait_started, NOW()), trx_lock_structs > 0, trx_id FROM information_schema.innodb_trx"
)
_WAITS = {  # an engine has one of them
    "information_schema.innodb_lock_waits": "requesting_trx_id, blocking_trx_id",
    "performance_schema.data_lock_waits": "requesting_engine_transaction_id, blocking_engine_transaction_id",
}
_FIGURES = {  # in the lines of a transaction that come before its statement
    "connection": r" thread id (\d+)",
    "open_s": r"ACTIVE (?:\(PREPARED\) )?(\d+) sec",
    "rows_locked": r"(\d+) row lock",
    "rows_changed": r"undo log entries (\d+)",
    "has_locks": r"([1-9]\d*) lock struct",
}
_WAITING = re.compile(r"^------- TRX HAS BEEN WAITING (\d+) (SEC|us|ns)", re.MULTILINE)
_A_SECOND = {"SEC": 1, "us": 10**6, "ns": 10**9}


class Transaction(NamedTuple):
    connection: int
    open_s: int
    rows_locked: int
    rows_changed: int
    waited_s: int | None
    has_locks: int
    id: object = None


class Transactions:
    def __init__(self, polls: Polls, engine: Engine) -> None:
        self._polls = polls
        self.need_no_report = engine.flavor != "mariadb" and engine.version >= _CHEAP_FROM
        self.waits_table = next(filter(polls.allowed, _WAITS), None)
        self.open: list[Transaction] = []
        self._blockers: dict[int, int] = {}
        self.why_no_blocker = ""

    def read(self, report: str) -> None:
        """innodb_trx also has the transactions that only read, which MySQL's report leaves out."""
        self.open, self._blockers = list(_listed(report)), {}
        is_fresh = report and not self._polls.resting(REPORT)  # a slow report may be out of date already
        rows = None
        if self.need_no_report or (is_fresh and self._pairs() <= _MOST_PAIRS):
            rows = self._polls.rows("the open transactions", _OPEN, holds_up_others=True)
        if rows is not None:
            self.open = [Transaction(*row) for row in rows]
        self.why_no_blocker = NOT_ASKED
        if not self.waits_table:
            self.why_no_blocker = "(not visible to this account)"
        elif self._pairs() > _MOST_PAIRS:
            self.why_no_blocker = "(not asked, since the queue is too long)"
        elif rows and self._pairs() and not self._polls.resting("the open transactions"):
            sql = f"SELECT {_WAITS[self.waits_table]} FROM {self.waits_table}"
            if (pairs := self._polls.rows("the waits for rows", sql, holds_up_others=True)) is not None:
                self._blockers = _blockers(self.open, pairs)
                self.why_no_blocker = "(the wait ended before its blocker was seen)"

    def _pairs(self) -> int:
        """The most rows that the table of lock waits can have."""
        return sum(each.waited_s is not None for each in self.open) * sum(each.has_locks > 0 for each in self.open)

    def waits(self) -> Iterator[tuple[int, int, int | None]]:
        """Each waiting connection, its seconds, and its blocker.

        Where the server was not asked, the blocker is known if only one transaction can be it.
        """
        holders = [each for each in self.open if each.has_locks and each.waited_s is None]
        for each in self.open:
            if each.waited_s is not None:
                earlier = [holder.connection for holder in holders if holder.open_s >= each.waited_s - 1]
                only = earlier[0] if len(earlier) == 1 else None
                yield each.connection, each.waited_s, self._blockers.get(each.connection, only)


def _listed(report: str) -> Iterator[Transaction]:
    for text in report.split("\n---TRANSACTION ")[1:]:  # a report of over 1 MB lacks the start of this list
        head = text.partition(", OS thread handle")[0].partition(", query id")[0]
        found = {name: re.search(pattern, head) for name, pattern in _FIGURES.items()}
        if found["open_s"]:
            figures = {name: int(match[1]) if match else 0 for name, match in found.items()}
            wait = _WAITING.search(text)
            yield Transaction(**figures, waited_s=int(wait[1]) // _A_SECOND[wait[2]] if wait else None)


def _blockers(transactions: Sequence[Transaction], pairs: Sequence[tuple]) -> dict[int, int]:
    """By connection. A waiter also waits for those before it in the queue, so one that does not wait is preferred."""
    locking = [each for each in transactions if each.has_locks]
    ids = [str(each.id) for each in locking]
    known = {str(each.id): each for each in locking if str(each.id) != "0" or ids.count("0") == 1}  # MariaDB's readers
    named = [(known.get(str(waiter)), known.get(str(holder))) for waiter, holder in pairs]
    found = [(waiter, holder) for waiter, holder in named if waiter and holder]
    found.sort(key=lambda pair: (pair[1].waited_s is None, pair[1].open_s))
    return {waiter.connection: holder.connection for waiter, holder in found}
