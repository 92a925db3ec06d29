"""Where a pool reset a connection, which rolls back its transaction. Only MySQL's slow log records that.

In any other log the sign is a BEGIN inside a transaction. Sent as it stands, that would commit the transaction.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from innolab.tools.database.querylog.events import COMMAND, RESTART, Event, logged
from innolab.tools.database.replay import meeting
from innolab.workloads import lexer

_LOCKS_TABLES = re.compile(r"LOCK\s+TABLE", re.IGNORECASE)
_OF_MYSQL = re.compile(r"User@Host: .* Id: +\d+")
DEADLOCK = 1213


@dataclass
class _Connection:
    last: int = 0  # the place of its latest statement
    begun: bool = False
    manual: bool = False
    wrote: bool = False


class Resets:
    def __init__(self) -> None:
        self.places: dict[int, int] = {}  # of each such transaction's last statement, and of the BEGIN that follows
        self._connections: dict[int, _Connection] = {}

    def watching(self, events: Iterable[Event]) -> Iterator[Event]:
        for place, event in enumerate(events):
            connection, sql = event[0], event[2]
            if sql is RESTART:
                self._connections.clear()
            elif meeting.ENDS_SESSION.match(sql):
                self._connections.pop(connection, None)
            elif connection and not sql.startswith(COMMAND):
                self._follow(place, event)
            yield event

    def _follow(self, place: int, event: Event) -> None:
        sql = lexer.from_first_word(event[2])
        one = self._connections.get(event[0]) or _Connection()
        if event[5] and logged(event[6]).error == DEADLOCK:
            one.begun = one.wrote = False
        elif meeting.MAY_WRITE.match(sql):
            one.wrote = one.begun or one.manual
        elif meeting.BEGINS.match(sql):
            if one.wrote and not _OF_MYSQL.search(event[6]):
                self.places[one.last] = place
            one.begun, one.wrote = True, False
        elif meeting.ENDS.match(sql) or _LOCKS_TABLES.match(sql):
            one.begun = one.wrote = False
        elif setting := meeting.SETS_AUTOCOMMIT.match(sql):
            if one.manual and not setting["off"]:
                one.begun = one.wrote = False
            one.manual = bool(setting["off"])
        one.last = place
        if one.begun or one.manual:
            self._connections[event[0]] = one
        else:
            self._connections.pop(event[0], None)
