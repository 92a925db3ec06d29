"""The tokens of SQL: what a string, a name, a number and a comment are.

A reader of a large file composes one pattern from these pieces. They have no groups, and need no flags.
"""

import re
from collections.abc import Callable, Iterator

STRING = r"""'[^'\\]*+(?:\\(?s:.)[^'\\]*+)*+'|"[^"\\]*+(?:\\(?s:.)[^"\\]*+)*+\""""
RAW_STRING = r"""'[^']*'|"[^"]*\""""  # under NO_BACKSLASH_ESCAPES
# It ends at the same quote in every SQL mode and character set, since no backslash stands before that.
SURE_STRING = "|".join(rf"{quote}(?:[^{quote}\\]++|\\[^{quote}]|{quote}{quote})*+{quote}" for quote in "'\"")

QUOTED_NAME = r"`[^`]*+`(?:`[^`]*+`)*+"
WORD = r"[^\W\d][\w$]*+"  # a keyword, or a name that cannot be taken for a number
NAME = rf"{QUOTED_NAME}|[\w$]+"

NUMBER = r"0[xX][0-9a-fA-F]++|-?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?![\w$])"
LIKE_A_NUMBER = r"(?:\d|(?<![\w`])\.\d)[\w.]*+(?:(?<=[eE])[+-]\d+)?"  # also a malformed one
CONSTANT = r"(?i:NULL|TRUE|FALSE)(?![\w$])"
LITERAL = rf"(?:[xXbBnN](?='))?(?:{STRING})++|{NUMBER}|{CONSTANT}"
LITERALS = rf"(?:{LITERAL})(?:\s*,\s*(?:{LITERAL}))*+"

VERSIONED = r"/\*M?!\d*"  # opens a comment whose contents the server runs
HINT = r"/\*\+(?s:.*?)\*/"
BLOCK = r"/\*(?s:.*?)\*/"  # a comment of any kind between /* and */
LINE_COMMENT = r"--(?=\s|\Z)[^\n]*|#[^\n]*"
COMMENT = rf"/\*(?!M?!)(?s:.*?)\*/|{LINE_COMMENT}"  # any but a versioned one
GAP = rf"(?:\s+|{COMMENT})*+"  # what may stand between two tokens

_TOKEN = re.compile(rf"{GAP}({STRING}|{NAME}|.|\Z)", re.DOTALL)
_LEADING = re.compile(rf"(?:\s+|{COMMENT}|{VERSIONED})*+")
_ANY_COMMENT = re.compile(
    rf"(?P<quoted>{STRING}|{QUOTED_NAME}|['\"`].*)|(?P<mark>/\*\+|{VERSIONED})(?P<code>(?>{STRING}|.)*?)\*/"
    rf"|(?!/\*\+)(?:{COMMENT})",
    re.DOTALL,
)
_BETWEEN_STRINGS = rf"{QUOTED_NAME}|{COMMENT}|[^'\"`\\/#-]++|[/-]"
_IN_EVERY_MODE = re.compile(rf"(?:{SURE_STRING}|{_BETWEEN_STRINGS})*+")
_WITH_ESCAPES = re.compile(rf"(?:(?:{STRING})(?!\w)|{_BETWEEN_STRINGS})*+")
_WITHOUT_ESCAPES = re.compile(rf"(?:{RAW_STRING}|{_BETWEEN_STRINGS})*+")
_QUOTE_IN_A_COMMENT = re.compile(r"/\*(?:M?!|\+)(?:[^*'\"]|\*(?!/))*+['\"]")  # of the kinds that the server reads


def tokens(sql: str) -> list[str]:
    """Its strings, names, numbers and signs."""
    return [token for token in _TOKEN.findall(sql) if token]


def find(pattern: str, sql: str, start: int = 0) -> Iterator[re.Match[str]]:
    """The matches that begin in its code, which is all but the inside of strings, quoted names and comments."""
    return (found for found in _in_code(pattern).finditer(sql, start) if found["skipped"] is None)


def replace(pattern: str, by: Callable[[re.Match[str]], str], sql: str) -> str:
    """As re.sub, for the matches that begin in its code."""
    return _in_code(pattern).sub(lambda found: found["skipped"] or by(found), sql)


def _in_code(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"{pattern}|(?P<skipped>{STRING}|{QUOTED_NAME}|{COMMENT})")


def from_first_word(sql: str) -> str:
    return _LEADING.sub("", sql, count=1)


def uncommented(sql: str, bare: bool = False) -> str:
    """Without its comments. With `bare` hints go too, and a versioned comment becomes plain code."""

    def rest(found: re.Match[str]) -> str:
        if found["quoted"] or (found["mark"] and not bare):
            return found[0]
        return f" {uncommented(found['code'], bare)} " if found["mark"] not in (None, "/*+") else " "

    return _ANY_COMMENT.sub(rest, sql).strip()


def strings_in_doubt(sql: str) -> bool:
    """Whether a reader that takes each backslash for an escape, or each */ for an end, may take a value for code."""
    if "/*" in sql and _QUOTE_IN_A_COMMENT.search(sql):
        return True
    if "\\" not in sql or _IN_EVERY_MODE.fullmatch(sql):
        return False
    return bool(_WITHOUT_ESCAPES.fullmatch(sql) or not _WITH_ESCAPES.fullmatch(sql))


def quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
