"""What a query's own text says of which rows it returns, and in which order."""

import re
from dataclasses import dataclass

from innolab.workloads import lexer

# A versioned comment is passed over whole, since a cut inside it would leave it open.
_MARK = (
    rf"(?i){lexer.BLOCK}|(?<![\w$.@])(ORDER(?={lexer.GAP}BY\b)|LIMIT|FOR|LOCK|INTO)(?![\w$])|[();]"
    rf"|(?P<unclosed>(?!{lexer.STRING})['\"])"
)
_ENDS = ("FOR", "LOCK", "INTO", ";")


@dataclass(frozen=True)
class Clauses:
    """Those of the outermost query, as they were written."""

    body: str
    order_by: str = ""
    limit: str = ""

    def counts_by_chance(self) -> bool:
        return bool(re.search(r"\bWHERE\b.*\bRAND\s*\(\s*\)", self.body, re.IGNORECASE | re.DOTALL))

    def sorts_by_chance(self) -> bool:
        return bool(re.search(r"\b(RAND|UUID)\s*\(\s*\)", self.order_by, re.IGNORECASE))

    def without_ties(self, columns: int) -> str:
        """The query for all its rows, with its own columns to break any tie."""
        tie_breakers = "".join(f", {number}" for number in range(1, columns + 1))
        return f"{self.body}\n{self.order_by}\n{tie_breakers}" if self.order_by else self.body


def of(sql: str) -> Clauses:
    depth, starts = 0, dict[str, int]()
    for mark in lexer.find(_MARK, sql):
        if mark["unclosed"]:
            return Clauses(sql)
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            starts[mark[0].upper()] = mark.start()
    last = max(starts.get("ORDER", -1), starts.get("LIMIT", -1))
    end = min([starts[word] for word in _ENDS if starts.get(word, -1) > last >= 0], default=len(sql))
    limit = starts.get("LIMIT", end)
    order = starts.get("ORDER", limit)
    return Clauses(sql[:order], sql[order:limit].strip(), sql[limit:end].strip())
