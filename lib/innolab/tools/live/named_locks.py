"""Who holds the locks that are taken by name, outside InnoDB: those on tables, and those of GET_LOCK."""

import re
from collections import defaultdict
from collections.abc import Mapping

from innolab.servers.counters import Thread
from innolab.tools.live.polls import NOT_ASKED, Polls

_MOST_ROWS, _MOST_NAMES = 20_000, 20
_LOCKS = (
    "SELECT owner_thread_id, lock_status, lock_type, object_type, object_schema, object_name "
    f"FROM performance_schema.metadata_locks LIMIT {_MOST_ROWS}"
)
_CONNECTIONS = (
    "SELECT thread_id, processlist_id, processlist_time FROM performance_schema.threads "
    f"WHERE processlist_id IS NOT NULL LIMIT {_MOST_ROWS}"
)
_INSTRUMENT = "SELECT enabled FROM performance_schema.setup_instruments WHERE name = 'wait/lock/metadata/sql/mdl'"
_ORDINARY = ("SHARED_HIGH_PRIO", "SHARED_READ", "SHARED_WRITE", "SHARED_WRITE_LOW_PRIO", "INTENTION_EXCLUSIVE")
_GET_LOCK = re.compile(r"\bGET_LOCK\s*\(\s*(['\"])([^'\"\\]{1,64})\1\s*,", re.IGNORECASE)


class NamedLocks:
    def __init__(self, polls: Polls, has_performance_schema: bool) -> None:
        self._polls = polls
        self.hidden = ""  # why no holder can be seen
        if not has_performance_schema:
            self.hidden = "performance_schema is off"
        elif not polls.allowed("performance_schema.metadata_locks"):
            self.hidden = "this account cannot read performance_schema.metadata_locks"
        elif polls.probe(_INSTRUMENT) == [("NO",)]:
            self.hidden = "the instrument wait/lock/metadata/sql/mdl is off"

    def why_no_blocker(self) -> str:
        if self.hidden:
            return f"(unknown, since {self.hidden})"
        if self._polls.resting("the metadata locks") or self._polls.resting("the connections"):
            return NOT_ASKED
        return "(not among the metadata locks)"

    def blockers(self) -> dict[int, int]:
        """By connection. The tables are joined here, as the server would compare every waiter with every holder."""
        if self.hidden or not (locks := self._polls.rows("the metadata locks", _LOCKS)):
            return {}
        connections = {row[0]: row[1:] for row in self._polls.rows("the connections", _CONNECTIONS) or ()}
        locks = [lock for lock in locks if lock[0] in connections]
        wanted = {lock[0]: lock[3:] for lock in locks if lock[1] == "PENDING"}
        holders = defaultdict(list)
        for thread, status, kind, *locked in locks:
            if status == "GRANTED":
                number, seconds = connections[thread]
                # The root of a queue does not wait itself. It has an unusual lock, or else has had its own longest.
                holders[tuple(locked)].append((thread not in wanted, kind not in _ORDINARY, seconds or 0, number))
        likeliest = {name: [holder[-1] for holder in sorted(found, reverse=True)] for name, found in holders.items()}
        blockers = {}
        for thread, name in wanted.items():
            waiter = connections[thread][0]
            if blocker := next((number for number in likeliest.get(name, ()) if number != waiter), None):
                blockers[waiter] = blocker
        return blockers

    def user_lock_blockers(self, waiters: Mapping[int, Thread]) -> dict[int, int]:
        """Without performance_schema, any account can ask who has a lock whose name is in the waiting statement."""
        wanted = {number: found[2] for number, thread in waiters.items() if (found := _GET_LOCK.search(thread.sql))}
        if not (names := list(dict.fromkeys(wanted.values()))[:_MOST_NAMES]):
            return {}
        calls = [f"IS_USED_LOCK(_utf8 X'{name.encode(errors='replace').hex()}')" for name in names]
        rows = self._polls.rows("the user locks", f"SELECT {', '.join(calls)}")
        holders = dict(zip(names, rows[0], strict=True)) if rows else {}
        return {number: holders[name] for number, name in wanted.items() if holders.get(name)}
