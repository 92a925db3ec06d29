"""A workload from what a notebook says: a built-in name, script text, a file, or several with weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from innolab import textfile
from innolab.errors import LabError
from innolab.workloads import script, tpcc
from innolab.workloads.script import Script

Source = str | Path | Sequence[str | Path] | Mapping[str, float]

_SCRIPTS = Path(__file__).with_name("scripts")
_MIXES = {"tpcc": tpcc.MIX}
_IN_SYSBENCH = {
    "point_select": "oltp_point_select",
    "oltp_read_only": "oltp_read_only",
    "oltp_read_write": "oltp_read_write",
}


def built_in() -> list[str]:
    return sorted([*_MIXES, *(path.stem for path in _SCRIPTS.glob("*.sql"))])


def workload_text(name: str) -> str:
    """The script of a built-in workload, to read or to copy."""
    if name not in built_in():
        raise LabError(f"There is no built-in workload {name!r}. Choose from {', '.join(built_in())}.")
    if name in _MIXES:
        texts = {part: textfile.read(_SCRIPTS / name / f"{part}.sql") for part in _MIXES[name]}
        return "\n".join(f"-- {part}, weight {_MIXES[name][part]}\n{text}" for part, text in texts.items())
    return textfile.read(_SCRIPTS / f"{name}.sql")


def scripts(source: Source, constants: Mapping[str, int]) -> tuple[Script, ...]:
    if isinstance(source, str) and source in _MIXES:
        source = {str(_SCRIPTS / source / f"{part}.sql"): weight for part, weight in _MIXES[source].items()}
    if not isinstance(source, Mapping):
        source = dict.fromkeys(map(str, [source] if isinstance(source, str | Path) else source), 1)
    if not source:
        raise LabError("The workload has no script.")
    for item, weight in source.items():
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 < weight < 1e9:
            raise LabError(f"The weight of {item} must be a number above zero, not {weight!r}.")
    scale = 1 if all(weight % 1 == 0 for weight in source.values()) else 10**6 / max(source.values())
    found: list[Script] = []
    for number, (item, weight) in enumerate(source.items(), 1):
        name, where, text = _find(str(item), number)
        parsed = script.parse(text, name, where, constants, max(1, round(weight * scale)))
        found.append(replace(parsed, name=f"{name}_{number}") if any(s.name == name for s in found) else parsed)
    return tuple(found)


def in_sysbench(source: Source, constants: Mapping[str, int]) -> tuple[str, ...]:
    """sysbench's own script for this workload and its options, if it has one."""
    if isinstance(source, str) and source in _IN_SYSBENCH:
        return _IN_SYSBENCH[source], f"--tables={constants['tables']}", f"--table-size={constants['rows']}"
    return ()


def own_measures(completed: Mapping[str, int], seconds: float) -> dict[str, float]:
    """The columns of trials.csv that a benchmark defines for itself, from the transactions completed by script."""
    return tpcc.measures(completed, seconds)


def _find(item: str, number: int) -> tuple[str, str, str]:
    """A script's name, its description in messages, and its text."""
    if item in built_in() and item not in _MIXES:
        return item, f"the built-in workload {item}", workload_text(item)
    if "\n" in item or (not item.lower().endswith(".sql") and (";" in item or " " in item.strip())):
        return f"script_{number}", f"script {number}", item
    path = Path(item).expanduser()
    if not path.exists():
        raise LabError(f"The workload {item!r} is neither a file nor built in ({', '.join(built_in())}).")
    return path.stem, item, textfile.read(path)
