"""Cut SQL text into statements."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from innolab.errors import LabError
from innolab.workloads.lexer import BLOCK, HINT, LINE_COMMENT, QUOTED_NAME, STRING, VERSIONED

LONGEST = 256 << 20  # of a statement, and the max_allowed_packet of a server that loads data


def statements(text: str | Iterable[str], source: str) -> Iterator[tuple[int, str]]:
    """Each statement or backslash command with its line number. DELIMITER works as in the mysql client.

    The text may come in blocks that end with a line. A `\\gset` ends its statement, and follows it as a command.
    """
    blocks = iter([text] if isinstance(text, str) else text)
    tokens, line, start, size = _tokens(";"), 1, 0, 0
    pieces: list[str] = []
    for block in blocks:
        position, ahead = 0, 1
        while token := tokens.match(block, position):
            found, kind = token[0], token.lastgroup
            if size + (len(block) - position if kind == "unclosed" else len(found)) > LONGEST:
                raise LabError(
                    f"{source}, line {start or line}: this statement is longer than {LONGEST >> 20} MB, which is the "
                    "limit. Look for a quote that is never closed, or dump with smaller INSERT statements."
                )
            if kind == "unclosed":
                if not (more := list(islice(blocks, ahead))):
                    raise LabError(f"{source}, line {line}: {found} is never closed. Is the file cut off?")
                block, position, ahead = "".join([block[position:], *more]), 0, 2 * ahead
                continue
            if kind == "command" and start and not found.lstrip().startswith("\\gset"):
                raise LabError(f"{source}, line {start}: this statement needs a ; at its end.")
            if kind in ("end", "command"):
                if start:
                    yield start, "".join(pieces).strip()
                pieces, start, size = [], 0, 0
                if kind == "command":
                    yield line, found.strip()
            elif kind == "delimiter" and not start:
                tokens = _tokens(found.split()[1])
            elif kind != "comment" and (start or (kind != "remark" and found.strip())):
                start, size = start or line, size + len(found)
                pieces.append(found)
            position, line = token.end(), line + found.count("\n")
    if start:
        yield start, "".join(pieces).strip()


def _tokens(delimiter: str) -> re.Pattern[str]:
    """A run of plain text and whole strings is one token, so that a long INSERT takes one step and not thousands."""
    end, stop = re.escape(delimiter), re.escape(delimiter[0])
    plain = rf"[^'\"`/#\\\n{stop}-]++"
    return re.compile(
        rf"(?P<command>^[ \t]*\\[^\n]*|\\gset\b[^\n]*)|(?P<delimiter>^[ \t]*(?i:delimiter)[ \t]+\S[^\n]*)"
        rf"|(?P<comment>{LINE_COMMENT}|/\*M?!999999\\-.*?\*/)|(?P<end>{end})|{VERSIONED}|{HINT}|(?P<remark>{BLOCK})"
        rf"|(?:{plain}|{STRING}|{QUOTED_NAME}|(?!{end})-(?!-))++|(?P<unclosed>['\"`]|/\*)|.",
        re.DOTALL | re.MULTILINE,
    )
