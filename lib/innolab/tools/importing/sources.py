"""Find the files to import, and read factors from their paths."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from innolab.errors import LabError
from innolab.tools.importing.headings import RESERVED, is_latency

_TAKEN = RESERVED | {"status", "duration_s", "errors", "transactions", "queries"}


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # its path below the folder that all sources share, so that it names no user
    factors: dict[str, str | int]
    was_named: bool  # by the user, as against found in a folder


def find(given: Sequence[Path], pattern: str | None) -> list[Source]:
    if not given:
        raise LabError("Name at least one file or folder to import.")
    matcher = _compile(pattern) if pattern else None
    for path in given:
        if not os.path.exists(path):
            raise LabError(f"{path} does not exist.")
    root = os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in given])
    found: dict[str, Source] = {}
    for top in given:
        for path in _walk(top) if top.is_dir() else [top]:
            whole = os.fsencode(os.path.abspath(path)).decode(errors="replace")
            match = matcher.search(whole) if matcher else None
            if matcher and not match:
                if path == top:
                    raise LabError(f"{path} does not match the pattern {pattern}, which must fit the end of its path.")
                continue
            fields = match.groupdict() if match else {}
            factors = {
                key: int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text for key, text in fields.items()
            }
            factors |= {key: int(fields[key]) for key in ("threads", "repeat") if key in fields}
            found.setdefault(os.path.realpath(path), Source(path, os.path.relpath(whole, root), factors, path == top))
    if not found:
        raise LabError(f"{given[0]} holds no file{f' that matches {pattern}' if pattern else 's'}.")
    return list(found.values())


def _walk(top: Path) -> Iterator[Path]:
    """Files in natural order, thr2 before thr16, but for hidden ones and run folders."""
    try:
        entries = sorted(top.iterdir(), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
    except OSError as error:
        raise LabError(f"{top} cannot be read: {error.strerror}.") from None
    if {"manifest.json", "trials.csv"} <= {path.name for path in entries}:
        return
    for path in entries:
        if path.name.startswith("."):
            continue
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and not path.is_symlink():
            yield from _walk(path)


def _compile(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"\{([^{}]*)\}", pattern.removeprefix("./").lstrip("/"))
    literals, names = parts[::2], parts[1::2]
    if re.search("[{}]", "".join(literals)) or "}{" in pattern:
        raise LabError(f"The pattern {pattern} needs each name in its own braces, with text between two names.")
    expression = ""
    for at, part in enumerate(parts):
        if at % 2 == 0:
            expression += "[^/]*".join(map(re.escape, re.split(r"\*+", part)))
        elif not re.fullmatch(r"[A-Za-z]\w*", part, re.ASCII) or part in _TAKEN or is_latency(part):
            raise LabError(f"The pattern cannot have {{{part}}}. Use letters, digits and _, and not a result's name.")
        elif part in names[: at // 2]:
            expression += f"(?P={part})"
        else:
            expression += f"(?P<{part}>{'[0-9]{1,9}' if part in ('threads', 'repeat') else '[^/]+?'})"
    return re.compile(rf"/{expression}(?:\.gz|\.bz2|\.xz)?$")
