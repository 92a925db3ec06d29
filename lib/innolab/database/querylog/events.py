"""The statements of a slow log or a general log, one by one. Everything here runs millions of times."""

import re
from collections.abc import Iterator
from itertools import chain

from innolab.database.restoring import NAME, unquoted
from innolab.database.streams import Stream
from innolab.errors import LabError

# The connection (0 if the log has none), its database, the statement, its seconds (-1 if the log has none), how many
# statements it stands for in a sampled log, and why it cannot be used.
Event = tuple[int, str, str, float, int, str]

LONGEST = 32 << 20
COMMAND = "administrator command: "
_SLOW = re.compile(
    r"\n(?:\d\S+Z )?(# (?:Time|User@Host|Thread_id|Query_time):.*\n+(?:#(?! administrator command).*\n+)*+)"
)
_SECONDS = re.compile(r"Query_time: (\d+\.?\d*)")
_THREAD, _ID = re.compile(r"Thread_id: (\d+)"), re.compile(r"Id: +(\d+)")
_SCHEMA = re.compile(r"Schema: (\S*)")
_FAILED = re.compile(r"rrno: [1-9]")
_RATE = re.compile(r"Log_slow_rate_type: (\w+) +Log_slow_rate_limit: (\d+)")
_PREAMBLE = re.compile(
    rf"(?:use ({NAME}|\S+);\s+)?(?:SET (?:(?:last_)?insert_id=\d+,)*timestamp=[\d.]+;\s*)?(?:# (?=adm))?"
)
_BANNER = re.compile(r"\n.*, Version: .* started with:\s+(?i:tcp port).*\s+Time\s+Id\s+Command\s+Argument")
_GENERAL = re.compile(
    r"\n(?:(?:\d\S+Z )?(?:\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)|\d{6} [ \d]?\d:\d\d:\d\d)|\t| {8})[ \t]*(\d+) "
    r"(Query|Execute|Prepare|Quit|Connect(?: Out)?|Init DB|(?:Close|Reset) stmt|Field List|Change user|Statistics|Ping"
    r"|Long Data|Fetch|Set option|Refresh|Processlist|Kill|Debug|Shutdown|Binlog Dump(?: GTID)?|Reset [Cc]onnection)"
    r"(?:\t| +|(?=\n))"
)
_USE = re.compile(rf"use\s+({NAME})\s*;?\Z", re.IGNORECASE)
_LOGS_IN = re.compile(r" on (\S*)")


def read(stream: Stream) -> Iterator[Event]:
    blocks = stream.blocks("Reading", newline=None, longest=LONGEST)
    first = "\n" + next(blocks, "")
    slow, general = _SLOW.search(first), _GENERAL.search(first)
    if slow and not (general and general.start() < slow.start()):
        return _slow(_records(chain([first], blocks), _SLOW, stream.name))
    if general:
        return _general(_records(chain([first], blocks), _GENERAL, stream.name))
    if _BANNER.search(first):
        return iter(())
    raise LabError(
        f"{stream.name} is neither a slow log nor a general log, going by its first megabyte. "
        "The server writes those when log_output is FILE."
    )


def _records(blocks: Iterator[str], start: re.Pattern[str], name: str) -> Iterator[tuple[str, ...]]:
    """The groups of each match of `start`, and the text up to the next one."""
    rest, width = "", start.groups + 1
    for block in blocks:
        text = rest + block
        if "started with:" in text:
            text = _BANNER.sub("", text)
        found = list(start.finditer(text))
        for one, after in zip(found, found[1:], strict=False):
            yield *one.groups(), text[one.end() : after.start()]
        if len(rest := text[found[-1].start() :] if found else text) > LONGEST:
            raise LabError(f"{name} has a statement of over {LONGEST >> 20} MB, which is the limit.")
    if len(last := start.split(rest + "\n", 1)[1:]) == width:
        yield tuple(last)


def _slow(records: Iterator[tuple[str, ...]]) -> Iterator[Event]:
    database = ""  # MySQL names it only when it differs from that of the statement logged before, whoever sent that
    for header, body in records:
        preamble, seconds = _PREAMBLE.match(body), _SECONDS.search(header)
        assert preamble
        if preamble[1]:
            database = unquoted(preamble[1])
        if not seconds or not (sql := body[preamble.end() :].strip()):
            continue
        thread, schema = _THREAD.search(header) or _ID.search(header), _SCHEMA.search(header)
        connection, weight, why = int(thread[1]) if thread else 0, 1, ""
        if "Log_slow_rate" in header and (rate := _RATE.search(header)):
            weight = max(1, int(rate[2]))
            connection = 0 if weight > 1 and rate[1] == "query" else connection  # its transactions have gaps
        if sql[-1] != ";":
            why = "it is cut off"
        elif _FAILED.search(header):
            why = "it failed"
        elif "Stored_routine" in header:
            why = "a stored routine ran it"
        yield connection, schema[1] if schema else database, sql.rstrip("; \n"), float(seconds[1]), weight, why


def _general(records: Iterator[tuple[str, ...]]) -> Iterator[Event]:
    databases: dict[int, str] = {}
    for thread, command, text in records:
        connection, sql = int(thread), text.strip().rstrip(";")
        if command in ("Query", "Execute"):
            if used := _USE.match(sql):
                databases[connection] = unquoted(used[1])
        else:
            if command == "Init DB":
                databases[connection] = sql
            elif command == "Connect":
                databases[connection] = found[1] if (found := _LOGS_IN.search(sql)) else ""
            elif command == "Quit":
                databases.pop(connection, None)
            sql = COMMAND + command
        if sql:
            yield connection, databases.get(connection, ""), sql, -1, 1, ""
