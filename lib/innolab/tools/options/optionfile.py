"""Read an option file by the rules of MySQL's my_default.cc. What the options mean is not its business."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from innolab import textfile
from innolab.errors import LabError

_SYSTEM = Path("/etc")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
_BEFORE_COMMENT = re.compile(r"""(?:[^#'"]|'(?:\\.|[^'\\])*(?:'|\\?$)|"(?:\\.|[^"\\])*(?:"|\\?$))*""")


@dataclass(frozen=True)
class Option:
    file: Path
    line: int
    name: str  # with underscores, and with any prefix such as loose_
    value: str | None = field(repr=False)  # None for a bare flag


@dataclass(frozen=True)
class Include:
    file: Path
    line: int
    name: str  # the directive
    problem: str | None


def read(source: str | Path, groups: Collection[str]) -> list[Option | Include]:
    """The options of the named groups, in the order in which they take effect. `source` is a path, or the text."""
    if isinstance(source, str) and "\n" in source:
        return list(_entries(source, Path("my.cnf"), groups, ()))
    path = Path(source).expanduser()
    return list(_entries(textfile.read(path), path, groups, (path.resolve(),)))


def _entries(text: str, file: Path, groups: Collection[str], above: tuple[Path, ...]) -> Iterator[Option | Include]:
    group = None
    for number, raw in enumerate(text.split("\n"), 1):
        # No message quotes a line, which may hold a password.
        where, line = f"{file}, line {number}", raw.lstrip("\ufeff").strip()
        if not line or line[0] in "#;":
            continue
        if line[0] == "!":
            yield from _included(line, file, number, groups, above)
        elif line[0] == "[":
            if "]" not in line:
                raise LabError(f"{where}: the group's name lacks its closing ].")
            group = line[1 : line.index("]")].strip().lower()
        elif group is None:
            raise LabError(f"{where}: this comes before any group. Put a line such as [mysqld] above it.")
        elif group in groups:
            name, equals, value = next(_BEFORE_COMMENT.finditer(line))[0].partition("=")
            if not re.fullmatch(r"[A-Za-z][\w.-]*", name.strip()):
                raise LabError(f"{where}: expected `name = value`, or a name alone.")
            yield Option(file, number, name.strip().lower().replace("-", "_"), _unquoted(value) if equals else None)


def _unquoted(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), value)


def _included(
    line: str, file: Path, number: int, groups: Collection[str], above: tuple[Path, ...]
) -> Iterator[Option | Include]:
    if not (match := re.fullmatch(r"!\s*(include|includedir)\s+(.+)", line)):
        raise LabError(f"{file}, line {number}: expected !include FILE or !includedir FOLDER.")
    directive, target = f"!{match[1]}", file.parent / match[2]
    if target.is_relative_to(_SYSTEM) and not any(path.is_relative_to(_SYSTEM) for path in (file.absolute(), *above)):
        # This file is a copy, so the path is one on its own machine. What this machine has there is another server's.
        tails = [Path(*target.parts[start:]) for start in range(1, len(target.parts))]
        home = above[0].parent if above else None
        copies = [home / tail for tail in tails if home and (home / tail).exists()]
        if not copies:
            yield Include(file, number, f"{directive} {target.name}", "there is no copy of it beside the option file")
            return
        target = copies[0]
    try:
        found = sorted(p for p in target.iterdir() if p.suffix == ".cnf") if match[1] == "includedir" else [target]
    except OSError as error:
        yield Include(file, number, f"{directive} {target.name}", error.strerror)
        return
    for path in found:
        name = f"{directive} {path.name}"
        try:
            if path.resolve() in above:
                raise LabError("it includes itself")
            text = textfile.read(path)
        except LabError as error:
            yield Include(file, number, name, str(error).replace(str(path), "it").rpartition(": ")[2].rstrip("."))
        else:
            yield Include(file, number, name, None)
            yield from _entries(text, path, groups, (*above, path.resolve()))
