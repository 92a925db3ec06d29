"""The threads that are at work on a watched server, from its process list."""

from collections import defaultdict
from collections.abc import Mapping

from innolab.servers import counters
from innolab.servers.counters import Thread
from innolab.tools.database import gate
from innolab.tools.live.polls import NOT_ASKED, Polls

IDLE = "(idle)"
_SHORT, _LONG = 100, 1000  # characters of a statement: those that SHOW PROCESSLIST gives, and those that are kept
_MOST_THREADS, _MOST_GROUPS = 5000, 5
_AT_WORK = (
    f"SELECT id, NULL, NULL, NULL, command, time, state, LEFT(info, {_LONG}) FROM information_schema.processlist "
    f"WHERE command IN {counters.AT_WORK} LIMIT {_MOST_THREADS}"
)


def read(polls: Polls, connected: float) -> dict[int, Thread] | None:
    """SHOW needs no temporary table, so it answers even while InnoDB is stuck. But it lists idle connections too.

    SHOW FULL would copy each statement whole, and a bulk insert can be as long as max_allowed_packet.
    """
    sql, length = ("SHOW PROCESSLIST", _SHORT) if connected < counters.MOST_LISTED else (_AT_WORK, _LONG)
    rows = polls.rows("the process list", sql)
    return None if rows is None else _threads(rows, length, sql)


def in_full(polls: Polls, threads: dict[int, Thread]) -> dict[int, Thread]:
    """A second look, if the first cut statements short. An answer that was held up is of another moment."""
    name = "long statements"
    if not any(len(thread.sql) == _SHORT + 1 and thread.sql.endswith(gate.CUT) for thread in threads.values()):
        return threads
    rows = polls.rows(name, _AT_WORK)
    return threads if rows is None or polls.resting(name) else _threads(rows, _LONG, _AT_WORK)


def _threads(rows: list[tuple], length: int, asked_by: str) -> dict[int, Thread]:
    return {
        number: thread._replace(sql=thread.sql + gate.CUT * (len(thread.sql) >= length))
        for number, thread in counters.at_work(rows, asked_by).items()
    }


def groups(threads: Mapping[int, Thread]) -> list[tuple[str, str, int, int]]:
    """The rows of threads.csv: the largest groups with one state and statement, and the one that has run longest."""
    seconds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for thread in threads.values():
        seconds[thread.state or "(none)", gate.statement(thread.sql) or "(none)"].append(thread.seconds)
    rows = [(state, statement, len(times), max(times)) for (state, statement), times in seconds.items()]
    largest = sorted(rows, key=lambda row: row[2:], reverse=True)[:_MOST_GROUPS]
    longest = sorted(rows, key=lambda row: row[3])[-1:]
    return list(dict.fromkeys(largest + longest))


def doing(threads: Mapping[int, Thread] | None, number: int) -> str:
    if number == 0:
        return "(a transaction with no connection, such as a prepared XA one)"
    if threads is None:
        return NOT_ASKED
    return gate.statement(threads[number].sql) if number in threads else IDLE
