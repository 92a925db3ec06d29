"""Where rows tie under ORDER BY or LIMIT, a server may return any of them, so another pick is no difference.

To tell, the executions that differed are asked again on both sides, for all their rows and with every tie broken.
"""

from collections.abc import Callable, Mapping

import numpy as np

from innolab.tools.database.replay import clauses, copies
from innolab.tools.database.replay.checking import Pass
from innolab.tools.database.replay.results import Verdict
from innolab.tools.database.replay.tape import Tape

_MOST_ASKED = 20  # of one statement's executions, since each may read a whole table

Play = Callable[[str, Tape, int], np.ndarray]  # the outcomes of a side's tape, up to a step


def settle(verdicts: Mapping[int, Verdict], before: Pass, after: Pass, play: Play) -> None:
    texts: dict[str, dict[int, str]] = {"before": {}, "after": {}}
    asked: dict[int, dict[int, str]] = {}  # by statement and step: the digest that has to agree
    for number, verdict in verdicts.items():
        steps = {step: [clauses.of(one.text(step)) for one in (before, after)] for step in _some(verdict)}
        if steps and all((old.order_by, old.limit) == (new.order_by, new.limit) for old, new in steps.values()):
            asked[number] = {step: "chain" if old.order_by else "sum" for step, (old, _) in steps.items()}
            for step, both in steps.items():
                for side, text in zip(texts, both, strict=True):
                    texts[side][step] = text.without_ties(int(before.outcomes["columns"][step]))
    if not asked:
        return
    end = max(texts["before"]) + 1
    was = play("before", copies.with_texts(before.tape, texts["before"].items()), end)
    now = play("after", copies.with_texts(after.tape, texts["after"].items()), end)
    for number, digests in asked.items():
        ran = all(one["state"][step] and not one["error"][step] for one in (was, now) for step in digests)
        if ran and all(was[digest][step] == now[digest][step] for step, digest in digests.items()):
            _excuse(verdicts[number], len(digests))


def _some(verdict: Verdict) -> list[int]:
    steps = verdict.may_be_ties
    return [steps[at] for at in np.linspace(0, len(steps) - 1, min(len(steps), _MOST_ASKED), dtype=int)]


def _excuse(verdict: Verdict, asked: int) -> None:
    verdict.differences = [one for one in verdict.differences if one.kind not in ("rows", "order")]
    verdict.tied = True
    count = len(verdict.may_be_ties)
    some = f", in the {asked} of {count:,} such executions that were asked again" if asked < count else ""
    verdict.unexamined.append(
        "it leaves the server to choose among rows that tie, and the change makes it choose others; "
        f"with the ties broken, its result is the same{some}"
    )
