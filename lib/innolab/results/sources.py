"""Which measurements a table was made from. pandas hands a table's `attrs` on to the tables derived from it."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import pandas as pd

_KEY = "innolab_sources"
Table = TypeVar("Table", pd.DataFrame, pd.Series)


class Source(NamedTuple):
    name: str  # of an experiment, or of a recorded table's file
    version: str  # a digest of its contents, which differs in another run and after any further trial


def source(name: str, contents: pd.DataFrame) -> Source:
    return Source(name, hashlib.sha256(pd.util.hash_pandas_object(contents, index=False).to_numpy()).hexdigest()[:12])


def marked(table: Table, sources: Iterable[Source]) -> Table:
    """The sources are kept as one string, because pandas copies `attrs` deeply in every operation."""
    if listed := sorted(sources):
        table.attrs[_KEY] = json.dumps(listed)
    return table


def of(table: object) -> frozenset[Source]:
    listed = table.attrs.get(_KEY, "[]") if isinstance(table, pd.DataFrame | pd.Series) else "[]"
    return frozenset(Source(*pair) for pair in json.loads(listed))
