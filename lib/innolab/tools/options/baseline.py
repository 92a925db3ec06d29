"""A configuration that changes are tried against."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from innolab import sizes
from innolab.errors import LabError
from innolab.servers import dialect
from innolab.servers.engines import Engine
from innolab.tools.options import spelling, vetting

REPORT_COLUMNS = ["where", "option", "value", "action", "why"]
_NO_CHANGE = "baseline"
_REDO = {"innodb_redo_log_capacity", *dialect.OLDER_REDO}
_FLAGS = {"log_bin": "ON", "skip_log_bin": "OFF"}  # in a file, log_bin=OFF would name the log OFF


@dataclass(frozen=True, eq=False)
class Baseline:
    report: pd.DataFrame = field(repr=False)  # what became of each option, and what the lab must do without
    engine: Engine
    _settings: Mapping[str, Any]
    variables: Mapping[str, str] = field(repr=False)  # as the running server shows them
    _options: Mapping[str, Any] = field(repr=False)
    _check: Callable[[str, str], None] = field(repr=False)  # refuses a setting that cannot be tried here

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which Study.measure runs the arms that `arm` makes."""
        return {**self._options, "settings": self._settings_for, "strict": False, "read_back": self._reader}

    def reduced(self, names: Collection[str]) -> list[Any]:
        """The report's rows for those of the settings that were reduced to fit this machine."""
        meant = {*names, *_REDO} if _REDO.intersection(names) else names
        return [row for row in self.report.itertuples() if row.action == "reduced" and row.option in meant]

    def arm(self, wanted: Mapping[str, Any] | str) -> dict[str, Any]:
        """An arm with a factor for each wanted setting. `wanted` can also be the `changes` of an earlier arm.

        Three more factors describe it, each a list joined by "; ": `changes`, the option file's lines that differ
        from the baseline, in this engine's words; `was`, their values before; and `risk`, the durability given up.
        """
        factors = dict(_vetted(*item) for item in (_parsed(wanted) if isinstance(wanted, str) else wanted).items())
        native, lacking = dialect.translate(self.engine, factors)
        if lacking:
            raise LabError(f"{self.engine.name} has no setting {lacking[0]}.")
        native.pop("server_id", None)
        for name, winner in spelling.ignored(self.engine, {*self._settings, *native}).items():
            if name in native:
                raise LabError(f"{self.engine.name} ignores {name} when {winner} is set. Make {winner} the knob.")
        changes = self._differing(native)
        for name, value in changes.items():
            self._check(name, value)
        before = [*changes, *(["innodb_redo_log_capacity"] if set(dialect.OLDER_REDO) & set(changes) else [])]
        return {
            "changes": _lines(changes),
            "was": "; ".join(_line(n, _text(n, self.variables[n])) for n in before if n in self.variables),
            "risk": _risks(changes),
            **factors,
        }

    def _differing(self, native: Mapping[str, Any]) -> dict[str, str]:
        return {
            name: _text(name, value)
            for name, value in sorted(native.items())
            if dialect.normal(value) != dialect.normal(self.variables.get(name))
        }

    def _reader(self, arm: Mapping[str, Any]) -> Callable[[Mapping[str, str]], dict[str, str]]:
        return partial(self._as_run, arm["changes"])

    def _as_run(self, changes: str, variables: Mapping[str, str]) -> dict[str, str]:
        """`in_force` is `changes` with the values that the server really took, and durability is judged by those."""
        asked = _parsed(changes)
        shown = dialect.effective(asked, variables)
        taken = self._differing(
            {name: shown[name] if dialect.differs(name, asked[name], variables) else asked[name] for name in asked}
        )
        return {"in_force": _lines(taken), "risk": _risks(taken)}

    def _settings_for(self, arm: Mapping[str, Any]) -> dict[str, Any]:
        settings = dict(self._settings)
        for name, value in _parsed(arm["changes"]).items():
            settings[name] = [*settings.get(name, []), value] if name in vetting.CUMULATIVE else value
        return settings


def _vetted(name: Any, value: Any) -> tuple[str, str]:
    name = str(name).strip().lower().replace("-", "_")
    text = sizes.tidy(_text(name, value))
    if reason := vetting.danger(name):
        raise LabError(f"{name} cannot be tuned, because it {reason}.")
    if not vetting.harmless(name, text):
        raise LabError(f"{name} cannot be {value!r}. Give a number, a whole size such as 512M, ON, OFF or a keyword.")
    return name, text


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    text = str(value).strip()
    if text.isdigit() and int(text) and name.endswith(("_size", "_log_capacity")):
        return next((f"{int(text) >> n}{unit}" for unit, n in (("G", 30), ("M", 20)) if int(text) % 2**n == 0), text)
    return text


def _lines(changes: Mapping[str, str]) -> str:
    return "; ".join(_line(*change) for change in changes.items()) or _NO_CHANGE


def _risks(changes: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {risk}" for name, value in changes.items() if (risk := vetting.risk(name, value)))


def _line(name: str, value: str) -> str:
    if name == "log_bin":
        return "log_bin" if dialect.normal(value) else "skip_log_bin"
    return f"{name}={value}"


def _parsed(changes: str) -> dict[str, str]:
    lines = [] if changes == _NO_CHANGE else changes.split("; ")
    pairs = [f"log_bin={_FLAGS[line]}" if line in _FLAGS else line for line in lines]
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
