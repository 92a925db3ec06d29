"""What a query's own text says of which rows it returns, and in which order."""

import re
from dataclasses import dataclass

import sqlglot
from sqlglot import TokenType

_ENDS = (TokenType.FOR, TokenType.LOCK, TokenType.INTO, TokenType.SEMICOLON)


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
    try:
        tokens = sqlglot.tokenize(sql, "mysql")
    except sqlglot.errors.SqlglotError:
        return Clauses(sql)
    depth, starts = 0, dict[TokenType, int]()
    for token in tokens:
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if not depth:
            starts[token.token_type] = token.start
    last = max(starts.get(TokenType.ORDER_BY, -1), starts.get(TokenType.LIMIT, -1))
    end = min([starts[word] for word in _ENDS if starts.get(word, -1) > last >= 0], default=len(sql))
    limit = starts.get(TokenType.LIMIT, end)
    order = starts.get(TokenType.ORDER_BY, limit)
    return Clauses(sql[:order], sql[order:limit].strip(), sql[limit:end].strip())
