"""Exports of a log that have its newest records, or its newest lines, first."""

import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

Record = tuple[str, ...]
_Item = TypeVar("_Item", str, Record)

_FORWARDS = re.compile(r"\n# User@Host:.*\n(?:# Thread_id:.*\n)?# Query_time:")
_BACKWARDS = re.compile(r"\n# Query_time:.*\n(?:# Thread_id:.*\n)?# User@Host:")
_ENOUGH_TICKS, _MOST_SEEN, _PART = 20, 16 << 20, 1 << 20


def has_lines_backwards(block: str) -> bool:
    """Of a slow log, in which each record names its user before its time."""
    return len(_BACKWARDS.findall(block)) > len(_FORWARDS.findall(block))


def lines_turned(blocks: Iterable[str]) -> Iterator[str]:
    parts = (block.removesuffix("\n").split("\n") for block in blocks)
    return ("\n".join(lines) + "\n" for lines in _turned(parts))


def runs_backwards(records: Iterator[Record], time: Callable[[Record], float]) -> tuple[bool, Iterator[Record]]:
    """Whether the clock mostly steps back, and the same records. `time` is 0 for a record that has none."""
    seen: list[Record] = []
    last, size, forwards, backwards = 0.0, 0, 0, 0
    for record in records:
        seen.append(record)
        now = time(record) or last
        forwards, backwards, last = forwards + (0 < last < now), backwards + (now < last), now
        size += sum(map(len, record)) + 200
        if forwards + backwards >= _ENOUGH_TICKS or size > _MOST_SEEN:
            break
    return backwards > 2 * forwards, chain(seen, records)


def records_turned(records: Iterable[Record]) -> Iterator[Record]:
    return chain.from_iterable(_turned(_in_parts(records)))


def _in_parts(records: Iterable[Record]) -> Iterator[list[Record]]:
    part: list[Record] = []
    size = 0
    for record in records:
        part.append(record)
        if (size := size + sum(map(len, record)) + 200) > _PART:
            yield part
            part, size = [], 0
    yield part


def _turned(parts: Iterable[list[_Item]]) -> Iterator[list[_Item]]:
    """A log may not fit in memory. The file has no name, so the log's values cannot be left behind."""
    with tempfile.TemporaryFile() as file:
        starts = []
        for part in parts:
            starts.append(file.tell())
            pickle.dump(part[::-1], file)
        for start in reversed(starts):
            file.seek(start)
            yield pickle.load(file)
