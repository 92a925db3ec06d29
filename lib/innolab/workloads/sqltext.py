"""Cut SQL text into statements."""

import re
from collections.abc import Iterator

from innolab.errors import LabError

# Inside these, a colon or a semicolon means nothing.
OPAQUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/"""


def statements(text: str, source: str) -> Iterator[tuple[int, str]]:
    """Each statement or backslash command with its line number. DELIMITER works as in the mysql client."""
    delimiter, position, line, start = ";", 0, 1, 0
    pieces: list[str] = []
    while position < len(text):
        token = re.compile(
            rf"(?P<command>^[ \t]*(?:\\|delimiter[ \t])[^\n]*)|(?P<comment>(?:--(?=\s|\Z)|#)[^\n]*)"
            rf"|(?P<end>{re.escape(delimiter)})|{OPAQUE}|(?P<unclosed>['\"`]|/\*)|[\w (),.=]+|.",
            re.DOTALL | re.MULTILINE | re.IGNORECASE,
        ).match(text, position)
        assert token
        found = token[0]
        if token.lastgroup == "unclosed":
            raise LabError(f"{source}, line {line}: {found} is never closed.")
        if token.lastgroup == "command" and found.lstrip().startswith("\\"):
            if start:
                raise LabError(f"{source}, line {start}: this statement needs a {delimiter} at its end.")
            yield line, found.strip()
        elif token.lastgroup == "command" and not start and len(found.split()) > 1:
            delimiter = found.split()[1]
        elif token.lastgroup == "end":
            if start:
                yield start, "".join(pieces).strip()
            pieces, start = [], 0
        elif token.lastgroup != "comment" and (start or (found.strip() and not re.match(r"/\*[^!+]", found))):
            start = start or line
            pieces.append(found)
        position, line = token.end(), line + found.count("\n")
    if start:
        yield start, "".join(pieces).strip()
