"""The settings that a search may vary, and the values that it may give them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from innolab import sizes
from innolab.errors import LabError

_EXAMPLE = "{innodb_io_capacity: [200, 2000], innodb_buffer_pool_size: 128M..2G}"


@dataclass(frozen=True)
class Knob:
    levels: tuple[Any, ...]
    is_range: bool  # its levels are the rungs of a ladder, so neighbours are alike

    def place(self, value: Any) -> float:
        """A stored value's position among the levels, or NaN. In a table, 200 may have become 200.0, and true ON."""
        names = list(map(_spelling, self.levels))
        return names.index(_spelling(value)) if _spelling(value) in names else math.nan


def knobs(spec: Mapping[str, Any]) -> dict[str, Knob]:
    """Each setting's levels, from a list, one value, or a range written LOW..HIGH or {low: LOW, high: HIGH}."""
    if not isinstance(spec, Mapping):
        raise LabError(f"knobs must map settings to values or ranges, as in {_EXAMPLE}, not {spec!r}.")
    found = {}
    for given, values in spec.items():
        name = str(given).strip().lower().replace("-", "_")
        if isinstance(values, Mapping) and set(values) == {"low", "high"}:
            values = f"{values['low']}..{values['high']}"
        if isinstance(values, str) and ".." in values:
            found[name] = Knob(_ladder(name, *values.split("..", 1)), True)
            continue
        levels = list(values) if isinstance(values, list | tuple | range) else [values]
        if not levels or not all(isinstance(level, str | int | float) for level in levels):
            raise LabError(f"The knob {given} needs a list of values or a range, as in {_EXAMPLE}.")
        found[name] = Knob(tuple(dict.fromkeys(levels)), False)
    return found


def _ladder(name: str, *ends: str) -> tuple[Any, ...]:
    """Rungs about a doubling apart, and at least seven if there is room. Finer steps would be lost in the noise."""
    numbers = [number for end in ends if (number := sizes.number(end)) is not None]
    if len(numbers) < 2 or numbers[0] >= numbers[1]:
        raise LabError(f"The range of {name} must go from a number or size up to a larger one, not {'..'.join(ends)}.")
    low, high = numbers
    steps = min(16, max(6, round(math.log2(high / low)))) if low else 10
    rungs = [low * (high / low) ** (i / steps) if low else high * i / steps for i in range(steps + 1)]
    if any(map(sizes.has_unit, ends)):
        return tuple(dict.fromkeys(map(_size, rungs)))
    if any("." in end for end in ends):
        return tuple(dict.fromkeys([low, *(float(f"{rung:.3g}") for rung in rungs[1:-1]), high]))
    inner = [round(rung if math.isclose(rung, round(rung)) else float(f"{rung:.2g}")) for rung in rungs[1:-1]]
    return tuple(dict.fromkeys([int(low), *(rung for rung in inner if low < rung < high), int(high)]))


def _size(count: float) -> str:
    kilobytes = round(count / 1024)
    if kilobytes < 4096 and kilobytes % 1024:
        return f"{kilobytes}K"
    megabytes = round(kilobytes / 1024)
    return f"{megabytes}M" if megabytes % 1024 or not megabytes else f"{megabytes // 1024}G"


def _spelling(value: Any) -> str:
    text = str(value).strip().upper().removesuffix(".0")
    if sizes.has_unit(text):
        return str(sizes.number(text))
    return {"TRUE": "ON", "FALSE": "OFF"}.get(text, text)
