"""A logged statement as its values and what is left without them."""

import re
from collections import Counter
from dataclasses import dataclass, field

from innolab.database.querylog.events import COMMAND
from innolab.database.restoring import SYSTEM
from innolab.errors import LabError
from innolab.workloads.sqltext import STRING, uncommented
from innolab.workloads.values import LITERAL

MOST_PATTERNS = 50_000
_MOST_TEXT = 32 << 20  # of the patterns together, and again of the cache
_LONGEST_KEPT = 100_000

_TEXT = (
    r"(?!(?i:NULL|TRUE|FALSE)(?![\w$])|[xXbBnN]')[^\W\d][\w$]*+[ ,=()]*+|[^\w'\"`./-]++|`[^`]*`|/\*.*?\*/"
    rf"|(?<=[\w`])\.\w*+|(?!{LITERAL})[\w./-]\w*+"
)
_AFTER_IN = r"(?:(?<=\b(?i:IN)\()|(?<=\b(?i:IN) \()|(?<=\b(?i:IN) \( ))"
_PIECE = re.compile(  # the list after IN is one value, whatever its length
    rf"((?:{_TEXT})*+)({_AFTER_IN}(?:{LITERAL})(?:\s*,\s*(?:{LITERAL}))*+(?=\s*\))|{LITERAL}|.+|\Z)", re.DOTALL
)
_WHOLE = re.compile(rf"(?:{STRING})++", re.DOTALL)
# A name with a digit, such as a shard's, may differ from one statement to the next as a value does.
_NUMBERED = re.compile(r"/\*.*?\*/|(`[^`\d]*\d[^`]*`|(?<![\w$@])[^\W\d]+\d[\w$]*+)(?![.(])|`[^`]*`", re.DOTALL)

# how a statement begins, its kind, and why that kind is left out
_KINDS = [
    (rf"{COMMAND}(Quit|Reset [Cc]onnection|Change user)", "quit", "it is a command of the protocol, and no SQL"),
    (COMMAND, "other", "it is a command of the protocol, and no SQL"),
    (r"(BEGIN(\s+WORK)?\s*$|START\s+TRANSACTION)", "begin", ""),
    (r"(ROLLBACK\s+(WORK\s+)?TO|SAVEPOINT|RELEASE\s+SAVEPOINT|SET\s+@\w)", "inner", ""),
    (r"(COMMIT|ROLLBACK)\b", "end", ""),
    (r"SET\b.*\bautocommit\s*=", "autocommit", "it sets up a session"),
    (r"(SET|USE)\b", "other", "it sets up a session"),
    (r"SELECT /\*!40001 SQL_NO_CACHE \*/", "other", "it belongs to a backup"),
    (r"LOAD\b|.*\bINTO\s+(OUT|DUMP)FILE\b", "other", "it needs a file"),
    (rf"(SHOW|EXPLAIN|DESC)|.*(?<![\w$.])`?({'|'.join(SYSTEM)})`?\.", "other", "it asks about the server"),
    (r"[\s(]*(SELECT|WITH)\b", "read", ""),
    (r"(INSERT|REPLACE|UPDATE|DELETE|CALL|DO)\b", "write", ""),
    (r"", "other", "it is DDL or administration"),
]


@dataclass(eq=False)
class Tally:
    """The statements with one fingerprint."""

    count: int = 0
    seconds: float = 0
    left_out: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False, frozen=True)
class Pattern:
    texts: tuple[str, ...]  # one more than there are values
    places: tuple[int, ...]  # for each gap, which of a statement's values goes there
    literals: int  # the values after so many are names
    kind: str
    why: str
    tally: Tally


class Patterns:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self._known: dict[tuple[object, ...], Pattern] = {}
        self._cache: dict[tuple[str, ...], tuple[Pattern, tuple[str, ...]]] = {}
        self._known_size = self._cache_size = 0

    def split(self, sql: str) -> tuple[Pattern, tuple[str, ...], str]:
        """Its pattern, its values, and why this statement cannot be used."""
        why = ""
        if len(sql) > _LONGEST_KEPT:
            sql, why = sql[:4000], f"it is longer than {_LONGEST_KEPT // 1000} KB"
        if "/*" in sql or "--" in sql or "#" in sql:
            sql = uncommented(sql)
        pieces = _PIECE.findall(sql)
        if len(pieces) > 1 and not pieces[-2][1]:
            pieces.pop()
        texts, values = zip(*pieces, strict=True)
        if not texts[-1] and len(values) > 1 and values[-2][0] in "'\"`" and not _WHOLE.fullmatch(values[-2]):
            why = why or "it is cut off"
        pattern, names = self._cache.get(texts) or self._learn(texts)
        return pattern, values[:-1] + names, why

    def _learn(self, texts: tuple[str, ...]) -> tuple[Pattern, tuple[str, ...]]:
        pieces: list[str] = []
        places: list[int] = []
        names: list[str] = []
        for number, text in enumerate(texts):
            position = 0
            for found in filter(lambda found: found[1], _NUMBERED.finditer(text)):
                pieces.append(text[position : found.start()])
                places.append(len(texts) - 1 + len(names))
                names.append(found[1])
                position = found.end()
            pieces.append(text[position:])
            places.append(number)
        tidy = tuple(re.sub(r"(`[^`]*`)|\s+", lambda found: found[1] or " ", piece) for piece in pieces)
        key = (*map(str.lower, tidy), *places, *(re.sub(r"\d+", "", name) for name in names))
        size = sum(map(len, texts)) + 60 * len(pieces)
        if key not in self._known:
            self._known[key] = self._new(tidy, tuple(places[:-1]), texts, size)
        if (size_now := self._cache_size + size) > _MOST_TEXT:
            self._cache, size_now = {}, size
        self._cache_size, self._cache[texts] = size_now, (self._known[key], tuple(names))
        return self._cache[texts]

    def _new(self, pieces: tuple[str, ...], places: tuple[int, ...], texts: tuple[str, ...], size: int) -> Pattern:
        self._known_size += size
        if len(self._known) >= MOST_PATTERNS or self._known_size > _MOST_TEXT:
            raise LabError(
                f"The log has over {MOST_PATTERNS:,} different statements, or {_MOST_TEXT >> 20} MB of them, not "
                "counting their values, which is the limit. Take a shorter stretch of it."
            )
        bare = "?".join(texts)
        kind, why = next((kind, why) for start, kind, why in _KINDS if re.match(start, bare, re.I | re.S))
        if not why and "?" in re.sub(r"`[^`]*`", "", "".join(texts)):
            kind, why = "other", "it prepares a statement, whose executions are logged apart"
        tally = self.tallies.setdefault(fingerprint(bare), Tally())
        return Pattern(pieces, places, len(texts) - 1, kind, why, tally)


def fingerprint(bare: str) -> str:
    """Groups statements as Percona Toolkit's pt-query-digest does, so that the counts of the two can be compared.

    Like it, this takes digits in names for values, and the signs + and - too.
    """
    if bare.startswith(COMMAND):
        return bare
    if bare.startswith("SELECT /*!40001 SQL_NO_CACHE */"):
        return "mysqldump"
    text = " ".join(re.sub(rf"/\*\+.*?\*/|({STRING})", lambda found: "?" * bool(found[1]), bare, flags=re.S).split())
    if found := re.match(r"call [^\s(]+(?=\()|use(?= \S+$)", text, re.IGNORECASE):
        return found[0].lower() + " ?" * (len(found[0]) == 3)
    if several_rows := re.match(r"((?:insert|replace)\b.*?\bvalues ?\(.*?\)) ?, ?\(", text, re.IGNORECASE):
        text = several_rows[1]
    text = re.sub(r"[xb.+-]?(?:[\d+-][\da-fx.+-]*|\?)", "?", text).lower()
    text = re.sub(r"\b(in|values?)(?:[ ,]*\([ ?,]*\))+", r"\1(?+)", text)
    text = re.sub(r"\blimit \?(?:, ?\?| offset \?)", "limit ?", text)
    head, order, tail = text.partition("order by ")
    return (head + order + re.sub(r" asc\b", "", tail)).encode(errors="replace").decode()
