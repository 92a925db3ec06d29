"""Tell the user what is going on: in the notebook, and in the terminal of `innolab run`."""

import html
import json
import os
import sys
import time
from typing import Any

EVENTS = "INNOLAB_EVENTS"  # names a file that `innolab run` follows
OUTPUT = "INNOLAB_OUTPUT"  # names the folder for the figures and findings of a replay, whose run stays unchanged

_display: Any = None


def send(**event: str) -> bool:
    if not (path := os.environ.get(EVENTS)):
        return False
    with open(path, "a", encoding="utf-8") as file:
        file.write(json.dumps(event) + "\n")
    return True


def note(text: str) -> None:
    """Something that stays in the notebook's output."""
    print(text)
    send(note=text)


def status(text: str) -> None:
    """What is happening now. It replaces the last status, and an empty one clears it."""
    global _display
    if send(status=text):
        return
    if "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        from IPython.display import display

        bundle = {"text/html": f"<code>{html.escape(text)}</code>" if text else ""}
        if _display:
            _display.update(bundle, raw=True)
        elif text:
            _display = display(bundle, raw=True, display_id=True)
        _display = _display if text else None
    elif sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 100 else f"{seconds:.0f} s"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"


class Countdown:
    """Progress with the time left: the plan's estimate at first, corrected by the pace so far."""

    def __init__(self, name: str, trials: int, seconds: float) -> None:
        self._name, self._trials, self._planned = name, trials, seconds
        self._done, self._planned_done, self._pace = 0, 0.0, 1.0
        self._started = time.monotonic()
        self._shown = 0.0

    def advance(self, trials: int, planned_seconds: float) -> None:
        self._done += trials
        self._planned_done += planned_seconds
        self._pace = (time.monotonic() - self._started) / self._planned_done
        self._shown = 0
        self.show()

    def show(self) -> None:
        if time.monotonic() - self._shown >= 5:
            self._shown = time.monotonic()
            left = max(0, self._planned * self._pace - (self._shown - self._started))
            status(f"{self._name}: {self._done} of {self._trials} trials done, about {duration(left)} left")
