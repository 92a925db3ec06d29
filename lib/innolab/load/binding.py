"""Complete the scripts that need a look at the data before they can run."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata

from innolab.errors import LabError
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.workloads import values
from innolab.workloads.script import Draw, Script, Step


class ScriptFails(LabError):
    """A script is mistaken, or these settings make it fail."""

    def __init__(self, script: Script, line: int, why: object) -> None:
        super().__init__(script, line, why)
        self.script, self.line, self.why = script, line, why

    def __str__(self) -> str:
        return f"{self.script.source}, line {self.line}: {self.why}"


def bind(scripts: Sequence[Script], address: Address) -> list[Script]:
    """Give it all the scripts that will run on one server, so that their fresh keys differ."""
    if not any(script.fresh or any(draw.query for draw in script.draws()) for script in scripts):
        return list(scripts)
    with Connection(address, timeout=3600) as session:
        session.lift_limits()
        session.rows(f"SET sql_select_limit = {values.MOST_ROWS + 1}")

        @functools.cache
        def rows(query: str) -> values.Rows:
            return tuple(tuple(map(values.literal, row)) for row in session.rows(query))

        def filled(step: Step, script: Script) -> Step:
            if not isinstance(step, Draw) or not step.query:
                return step
            try:
                found = rows(step.query)
            except SqlError as error:
                raise ScriptFails(script, step.line, error.discreet(step.query)) from None
            if not 0 < len(found) <= values.MOST_ROWS or len(found[0]) != len(step.names):
                why = f"the query must give {len(step.names)} column(s) and from 1 to {values.MOST_ROWS:,} rows."
                raise ScriptFails(script, step.line, f"{why} Take a sample of a larger table with WHERE RAND() < 0.01.")
            return replace(step, rows=found)

        drawn = [replace(script, steps=tuple(filled(step, script) for step in script.steps)) for script in scripts]
        return metadata.entry_points(group="innolab.directives")["fresh"].load()(drawn, session, rows)
