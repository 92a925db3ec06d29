"""A user's option file as settings that are safe in a sandbox and fit this machine."""

import difflib
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from innolab import locks, paths, progress, sizes
from innolab.errors import LabError
from innolab.host import machine
from innolab.servers import dialect, engines, snapshots
from innolab.servers.engines import Engine
from innolab.tools.options import optionfile, spelling, vetting
from innolab.tools.options.baseline import REPORT_COLUMNS, Baseline
from innolab.tools.options.optionfile import Include, Option

# buffer: the share of this machine's memory that it may take, and the share that it gets if it asks for more
_BUFFERS = {
    "innodb_buffer_pool_size": (0.75, 0.5),
    **dict.fromkeys(("innodb_log_buffer_size", "key_buffer_size", "query_cache_size"), (0.25, 0.05)),
}
_IN_USE = ("kept", "redirected", "reduced", "adjusted", "translated")


@dataclass
class Line:
    origin: Option | Include
    name: str
    action: str
    why: str = ""
    value: Any = ""  # stays empty for what is left out, which may be a secret

    def __str__(self) -> str:
        return f"{self.origin.file}, line {self.origin.line}"


def read_option_file(source: str | Path, engine: str = "mysql-8.4") -> Baseline:
    """A my.cnf, or its text, as a baseline for sandboxes. One is started, to see that the engine accepts it."""
    resolved = engines.resolve(engine)
    lines = sanitise(source, resolved)
    if not isinstance(outcome := _start_or_blame(resolved, lines), dict):
        line, refusal = outcome
        raise LabError(
            f"{line}: {resolved.name} refuses this {line.name}. Mend the line, or set `engines` to the version "
            f"that the file was written for.\n{refusal}"
        )
    return _baseline(resolved, lines, outcome)


def untried(source: str | Path, engine: str) -> Baseline:
    """Options that the lab wrote itself, and that every engine accepts. No server starts, so it has no `variables`."""
    resolved = engines.resolve(engine)
    return _baseline(resolved, sanitise(source, resolved), {})


def translated(source: str | Path, engine: str, written_for: str) -> Baseline:
    """As read_option_file(), for another engine than the file's own. A line that this one refuses is left out."""
    new, old = engines.resolve(engine), engines.resolve(written_for)
    lines = sanitise(source, new, old.groups)
    for line, known in zip(lines, sanitise(source, old, new.groups), strict=True):
        if line.action == "unknown" and known.action in _IN_USE:
            line.action = "refused"
            if name := spelling.other_name(new, line.name):
                line.name, line.value, line.action, line.why = name, known.value, "translated", f"from {known.name}"
    _same_redo(lines, settings(sanitise(source, old)), old)
    while not isinstance(outcome := _start_or_blame(new, lines), dict):
        line = outcome[0]
        mode = line.name == "sql_mode" and next((m for m in spelling.GONE_MODES if m in str(line.value).upper()), "")
        if mode:
            line.value = dialect.Verbatim(spelling.without_mode(line.value, mode))
            line.action, line.why = "translated", f"{line.why} without {mode}, which {new.name} lacks".strip()
        else:
            line.action, line.why = "refused", f"{new.name} would not start with it"
    return _baseline(new, lines, outcome)


def _same_redo(lines: Sequence[Line], old_settings: Mapping[str, Any], old: Engine) -> None:
    """Engines size the redo log by different options, and some by the same option with another meaning."""
    own = [line for line in lines if line.name in ("innodb_redo_log_capacity", *dialect.OLDER_REDO)]
    if own and (capacity := dialect.redo_capacity(old, old_settings)):
        for line in own:
            line.action, line.why = "overridden", "by the redo log's whole size"
        line.name, line.value, line.action, line.why = "innodb_redo_log_capacity", capacity, "translated", "in all"


def _baseline(resolved: Engine, lines: Sequence[Line], variables: Mapping[str, str]) -> Baseline:
    used = [line for line in lines if line.action in _IN_USE]
    for line in used:
        if line.action == "kept" and (wrong := dialect.mismatches({line.name: line.value}, variables)):
            line.action, line.why = "adjusted", f"in the running server {wrong[0]}"
    for action in ("missing", "unknown", "reduced", "dropped", "refused", "translated"):
        if names := [line.name for line in lines if line.action == action]:
            progress.note(f"Option file, {action}: {', '.join(names)}")
    rows = [(f"{one.origin.file.name}:{one.origin.line}", one.name, one.value, one.action, one.why) for one in lines]
    return Baseline(pd.DataFrame(rows, columns=REPORT_COLUMNS), resolved, settings(used), variables, {}, _must_fit)


def sanitise(source: str | Path, engine: Engine, more_groups: Collection[str] = ()) -> list[Line]:
    """What becomes of each line that this engine would read."""
    entries = optionfile.read(source, {*engine.groups, *more_groups})
    if not any(isinstance(entry, Option) for entry in entries):
        lost = [f" Line {e.line} ({e.name}): {e.problem}." for e in entries if isinstance(e, Include) and e.problem]
        name = "The option file" if "\n" in str(source) else source
        raise LabError(f"{name} has no option for {engine.name} in a group such as [mysqld].{''.join(lost)}")
    lines = [_judge(entry, engine) for entry in entries]
    last: dict[str, Line] = {}
    for line in lines:
        if line.action in _IN_USE and line.name not in vetting.CUMULATIVE:
            if earlier := last.get(line.name):
                earlier.action, earlier.why = "overridden", f"by {line.origin.file.name}:{line.origin.line}"
            last[line.name] = line
    for name, winner in spelling.ignored(engine, last).items():
        line = last.pop(name)
        line.action, line.why = "overridden", f"{engine.name} ignores it when {winner} is set"
    _shrink(last, engine)
    return lines


def settings(lines: Sequence[Line]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for line in lines:
        if line.action in _IN_USE:
            found[line.name] = (
                [*found.get(line.name, []), line.value] if line.name in vetting.CUMULATIVE else line.value
            )
    return found


def _judge(entry: Option | Include, engine: Engine) -> Line:
    if isinstance(entry, Include):
        return Line(entry, entry.name, "missing" if entry.problem else "included", entry.problem or "")
    name, value, switched = _spelled_out(entry, engine)
    if name == "log_bin":
        if switched and value == "0":
            return Line(entry, name, "kept", value=False)
        return Line(entry, name, "redirected", "the binary log is written inside the sandbox", True)
    if reason := vetting.danger(name):
        return Line(entry, name, "dropped", reason)
    if name not in engine.options:
        close = difflib.get_close_matches(name, engine.options, 1, 0.9)
        hint = f"; did you mean {close[0]}?" if close else ""
        return Line(entry, name, "unknown", f"{engine.name} has no such option{hint}")
    if vetting.harmless(name, value):
        return Line(entry, name, "kept", value=None if value is None else dialect.Verbatim(value))
    line = Line(entry, name, "dropped", "holds text that may name something outside the sandbox")
    if name.endswith("_size") or re.match(r"\d|$", value or ""):
        raise LabError(f"{line}: {name} cannot be {value!r}. Write a number, or a whole size such as 512M.")
    return line


def _spelled_out(option: Option, engine: Engine) -> tuple[str, str | None, bool]:
    """The option's full name and its value, and whether that came of a prefix such as skip-."""
    name, value, switched = option.name.removeprefix("loose_"), option.value and sizes.tidy(option.value), False
    if name not in engine.options and (match := re.fullmatch(r"(skip|disable|enable)_(.+)", name)):
        name, switched = match[2], True
        value = str(int((match[1] == "enable") != (value is not None and dialect.normal(value) == 0)))
    if name not in engine.options and not engine.since((5, 7)):  # these engines take any unambiguous beginning
        longer = [known for known in engine.options if known.startswith(name)]
        name = longer[0] if len(longer) == 1 else name
    return name, value, switched


def _shrink(lines: dict[str, Line], engine: Engine) -> None:
    def asked(name: str, default: int = 0) -> int:
        try:
            return sizes.parse(lines[name].value) if name in lines else default
        except LabError as error:
            raise LabError(f"{lines[name]}: {error}") from None

    def reduce(name: str, to: float, has: str) -> None:
        line = lines[name]
        line.action, line.why = "reduced", f"from {line.value}, because this machine has {has}"
        line.value = dialect.Verbatim(f"{max(1, int(to) >> 27) * 128}M")

    memory = machine.memory_bytes()
    for name, (most, instead) in _BUFFERS.items():
        if asked(name) > most * memory:
            reduce(name, instead * memory, f"{progress.size(memory)} of memory")
    paths.cache().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(paths.cache()).free
    files = asked("innodb_log_files_in_group", 1 if engine.since((999,), (10, 5)) else 2)
    for name, count in (("innodb_redo_log_capacity", 1), ("innodb_log_file_size", files)):
        if asked(name) * count > free / 3:
            reduce(name, min(free / 8, 2**32) / count, f"{progress.size(free)} of free disk")


def _must_fit(name: str, value: str) -> None:
    memory = machine.memory_bytes()
    if name in _BUFFERS and sizes.parse(value) > _BUFFERS[name][0] * memory:
        raise LabError(f"{name}={value} does not fit in this machine's {progress.size(memory)} of memory. Try less.")


def _start(engine: Engine, lines: Sequence[Line]) -> dict[str, str] | LabError:
    try:
        with locks.machine(), snapshots.restored(engine, None, settings(lines), strict=False) as server:
            return server.variables
    except LabError as error:
        return error


def _start_or_blame(engine: Engine, lines: Sequence[Line]) -> dict[str, str] | tuple[Line, LabError]:
    """The server's variables. If it will not start, the line that its log names or, failing that, bisection finds."""
    lines = [line for line in lines if line.action in _IN_USE]
    if not isinstance(refusal := _start(engine, lines), LabError):
        return refusal
    errors = " ".join(re.findall(r"\[ERROR\].*", str(refusal))).replace("-", "_")
    named = [line for line in lines if re.search(rf"['\"_ ]{line.name}['\"=]", errors)]
    if len(named) != 1:
        if isinstance(regardless := _start(engine, []), LabError):
            raise regardless
        good, bad = 0, len(lines)
        while bad - good > 1:
            middle = (good + bad) // 2
            if isinstance(outcome := _start(engine, lines[:middle]), LabError):
                bad, refusal = middle, outcome
            else:
                good = middle
        named = [lines[bad - 1]]
    return named[0], refusal
