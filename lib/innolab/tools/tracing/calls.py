"""A thread's call stack, followed from its calls, returns and jumps."""

import functools
import math
import re
from dataclasses import dataclass

import pandas as pd

# Functions that work for their caller. A lock or a write is put down to the nearest function that is none of these.
_PLUMBING = re.compile(
    r"mutex|rw_?lock|rw_pr_|sux_lock|spin_?lock|latch_guard|atomic|^_*(pthread|lll)_|^std::|^mem(cpy|move|set)|\+0x",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Call:
    function: str
    start: int
    stack_pointer: float  # on entry; infinite for a call that began before the trace did
    owner: str
    caller: "Call | None"
    end: int | None = None


class Calls:
    def __init__(self, function: str) -> None:
        self.top = Call(function, 0, math.inf, function, None)
        self._all = [self.top]

    def call(self, function: str, at: int, stack_pointer: float) -> None:
        owner = self.top.owner if _is_plumbing(function) else function
        self.top = Call(function, at, stack_pointer, owner, self.top)
        self._all.append(self.top)

    def jump(self, function: str, at: int) -> None:
        """A jump to another function is a call that will return for both, unless it goes back to one that jumped."""
        frame: Call | None = self.top
        while frame and frame.stack_pointer == self.top.stack_pointer:
            if frame.function == function:
                while self.top is not frame:
                    self._leave(at)
                return
            frame = frame.caller
        self.call(function, at, self.top.stack_pointer)

    def return_to(self, function: str, at: int, stack_pointer: int) -> None:
        """Going by the stack pointer also ends the calls that an exception has skipped."""
        if self.top.stack_pointer < math.inf:
            while self.top.stack_pointer < stack_pointer:
                self._leave(at)
            return
        while self.top.caller:
            self._leave(at)
        outermost = Call(function, 0, math.inf, function, None)  # only now do we learn who made the first call
        self.top.caller = outermost
        self._all.insert(0, outermost)
        self._leave(at)

    def table(self, end: int) -> pd.DataFrame:
        """In the order in which they began, so that a caller comes before what it calls."""
        rows: list[tuple[str, int, int, int, int]] = []
        numbers = {id(call): number for number, call in enumerate(self._all)}
        for call in self._all:
            caller = numbers[id(call.caller)] if call.caller else -1
            depth = rows[caller][1] + 1 if call.caller else 0
            rows.append((call.function, depth, call.start, end if call.end is None else call.end, caller))
        return pd.DataFrame(rows, columns=["function", "depth", "start", "end", "caller"])

    def _leave(self, at: int) -> None:
        assert self.top.caller
        self.top.end, self.top = at, self.top.caller


@functools.cache
def _is_plumbing(function: str) -> bool:
    return bool(_PLUMBING.search(function))
