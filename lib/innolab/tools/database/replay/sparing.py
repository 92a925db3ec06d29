"""The control need not repeat a costly read to which the passes with and without the change gave the same answer.

It only has to tell whether a difference between those two comes of the change. So it follows them, and once a statement
has agreed many times and never differed, it leaves out the further executions that agree.
"""

import time

import numpy as np
import pandas as pd

from innolab.host import topology
from innolab.servers.sandbox import Sandbox
from innolab.tools.database import definitions, gate
from innolab.tools.database.replay import checking, player
from innolab.tools.database.replay.statements import Statement
from innolab.tools.database.replay.tape import LOOKS_BACK, Tape

_SPARE, _NOT_SENT = 8, 2**16 - 2  # these match c/tape.h: the flag of a step, and the error of one that was left out
ALWAYS_SENT, COSTLY_S = 100, 0.001  # executions of each statement, and the time that one took in the log
_SLOWER = 1.5  # with the change. It may then do more work, which the control has to count too
_ANSWER = ["error", "warnings", "names", "rows", "changed", "matched", "sum", "chain"]
_LEAVE_A_TRACE = {
    "into",
    "get_lock",
    "release_lock",
    "release_all_locks",
    "last_insert_id",
    "next",
    "nextval",
    "setval",
}


class Sparing:
    """Makes the three passes, each in a thread of its own. `tape` is the control's."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._leaders: dict[str, player.InOrder] = {}
        self._running = {"before", "after"}
        self._candidates = np.zeros(0, int)
        self._decided = 0  # the steps before this one
        self._differed = np.zeros(len(tape.statements), bool)

    def lead(self, side: str, tape: Tape, server: Sandbox, doing: str) -> checking.Pass:
        def freely(playing: player.InOrder) -> int:
            if side == "before" and side not in self._leaders:  # the pass that the control waits for
                playing.keep_to(topology.cpus()[-1])
            self._leaders[side] = playing
            return len(tape)

        try:
            return checking.run(tape, server, doing, pace=freely)
        finally:
            self._running.discard(side)

    def follow(self, server: Sandbox, doing: str) -> checking.Pass:
        """Its pass has the first one's answer for each step that was left out."""
        with server.connect() as session:
            self._candidates = _candidates(self._tape, definitions.read(session))
        done = checking.run(self._tape, server, doing, pace=self._behind_the_others)
        self._tape.steps()["flags"] &= ~np.uint32(_SPARE)
        if len(spared := np.flatnonzero(done.outcomes["error"] == _NOT_SENT)):
            first = self._outcomes("before")[spared]
            for name in _ANSWER:
                done.outcomes[name][spared] = first[name]
        return done

    def _outcomes(self, side: str) -> np.ndarray:
        return self._leaders[side].file.mapped(player.OUTCOME)

    def _behind_the_others(self, playing: player.InOrder) -> int:
        """The step before which the control has to stop, which is the first candidate that the others have not run."""
        while True:
            positions = [self._leaders[side].position if side in self._leaders else 0 for side in {*self._running}]
            self._decide(min(positions, default=len(self._tape)))
            waiting = self._candidates[self._candidates >= self._decided]
            if (until := int(waiting[0]) if len(waiting) else len(self._tape)) > playing.position:
                return until
            time.sleep(0.05)

    def _decide(self, end: int) -> None:
        start, self._decided = self._decided, end
        if end == start or len(self._leaders) < 2 or not len(self._candidates):
            return
        before, after = (self._outcomes(side)[start:end] for side in ("before", "after"))
        steps = self._tape.steps()[start:end]
        same = np.all([before[name] == after[name] for name in _ANSWER], axis=0)
        self._differed[steps["statement"][~same]] = True
        spare = np.isin(np.arange(start, end), self._candidates) & ~self._differed[steps["statement"]]
        spare &= (before["state"] == player.RAN) & (after["state"] == player.RAN) & (before["error"] == 0)
        steps["flags"][spare & (after["ms"] <= _SLOWER * before["ms"])] |= _SPARE


def _candidates(tape: Tape, schema: definitions.Definitions) -> np.ndarray:
    """The player sends even these inside a transaction, where a read may be the one that takes the snapshot."""
    steps = tape.steps()
    only_reads = np.array([_only_reads(one, schema) for one in tape.statements])
    earlier = pd.Series(steps["statement"]).groupby(np.array(steps["statement"])).cumcount().to_numpy()
    looks_back = np.isin(steps["connection"], steps["connection"][steps["flags"] & LOOKS_BACK > 0])
    costly = tape.said()["seconds"] >= COSTLY_S
    return np.flatnonzero(only_reads[steps["statement"]] & costly & (earlier >= ALWAYS_SENT) & ~looks_back)


def _only_reads(statement: Statement, schema: definitions.Definitions) -> bool:
    """A stored function can write, also through a view."""
    if not statement.reads or ":=" in statement.text or statement.text.endswith(gate.CUT):
        return False
    functions = {name.lower() for kind, name in schema if kind == "function"}
    return not definitions.use(statement, (), schema).words & (functions | _LEAVE_A_TRACE)
