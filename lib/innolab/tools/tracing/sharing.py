"""The cache lines that two connections both write."""

from collections import Counter, defaultdict

import pandas as pd

from innolab.servers.public import Server
from innolab.tools.tracing import clients
from innolab.tools.tracing.code import LINE
from innolab.tools.tracing.holds import Hold
from innolab.tools.tracing.walk import Walk

_COLUMNS = [
    *("line", "name", "functions", "writes", "atomics", "false_sharing", "lock", "taken", "held_instructions"),
    *("held_lines", "moved_lines", "instructions"),
]


def shared_lines(server: Server, first: clients.Sql, second: clients.Sql) -> pd.DataFrame:
    """Run two statements or transactions at once, on a connection each. The counts are those of the first."""
    with clients.traced(server, clients.statements(first), clients.statements(second)) as (one, other):
        return table(one.walk, other.walk)


def table(walk: Walk, other: Walk) -> pd.DataFrame:
    atomics = Counter(address // LINE for _, address, _ in walk.atomics)
    holds: defaultdict[int, list[Hold]] = defaultdict(list)
    for hold in walk.holds.done:
        holds[hold.address // LINE].append(hold)
    theirs, rows = set(other.written), []
    for line in (line for line in walk.written if line in theirs):
        written = walk.written[line]
        # A line may hold several locks. The exclusive ones are what makes others wait.
        held = [hold for hold in holds[line] if hold.mode == "exclusive"] or holds[line]
        first_byte = line * LINE + (written.bytes_mask & -written.bytes_mask).bit_length() - 1
        rows.append(
            {
                "line": hex(line * LINE),
                "name": max(map(walk.lock_name, held), default="", key=len) or walk.code.variable(first_byte),
                "functions": ", ".join(dict.fromkeys([*(hold.function for hold in held), *written.functions])),
                "writes": written.functions.total(),
                "atomics": atomics[line],
                "false_sharing": not written.bytes_mask & other.written[line].bytes_mask,
                "lock": held[0].mode if held else "none",
                "taken": len(held),
                "held_instructions": sum(hold.end - hold.start for hold in held),
                "held_lines": sum(len(hold.lines) for hold in held),
                "moved_lines": sum(len(hold.lines & theirs - {line}) for hold in held),
                "instructions": len(walk.addresses),
            }
        )
    lines = pd.DataFrame(rows, columns=_COLUMNS)
    order = ["lock", "held_instructions", "atomics"]
    rank = {"exclusive": 2, "shared": 1, "none": 0}
    return lines.sort_values(
        order, key=lambda column: column.map(rank) if column.name == "lock" else column, ascending=False
    ).reset_index(drop=True)
