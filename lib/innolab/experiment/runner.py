"""Plan one experiment, and measure what its run folder does not hold yet."""

import re
from collections.abc import Sequence
from contextlib import closing

from innolab import progress
from innolab.errors import LabError
from innolab.experiment import plan, summary
from innolab.experiment.executors import Executor
from innolab.experiment.journal import Journal
from innolab.results.folder import read_run
from innolab.workloads.datasets import fingerprint


def run(name: str, trials: Sequence[plan.Trial], design: plan.Design, journal: Journal, executor: Executor) -> None:
    experiments = journal.manifest["experiments"]
    key = fingerprint(re.sub(r" at 0x[0-9a-f]+", "", repr((trials, design))))  # without the addresses of functions
    if experiments.get(name, {}).get("fingerprint", key) != key:
        raise LabError(
            f"This run already holds an experiment {name!r} with another plan, and it is never overwritten. "
            "Give this one another name, or choose a new run_dir."
        )
    try:
        made = executor.call(plan.make, name, trials, design)
        progress.note(summary.describe(name, made.summary))
        if made.refusal:
            raise LabError(f"The plan for {name} does not fit: {made.refusal}")
        factors = list(dict.fromkeys(factor for trial in trials for factor in trial.arm))
        experiments[name] = {"fingerprint": key, "factors": factors, "tolerant": design.tolerant, **made.summary}
        journal.save()
        _measure_the_rest(name, made.blocks, design, journal, executor)
    finally:
        pass


def _measure_the_rest(
    name: str, blocks: Sequence[plan.Block], design: plan.Design, journal: Journal, executor: Executor
) -> None:
    stored = read_run(journal.folder).experiment(name)
    settled = [stored.trials, stored.failed] if design.tolerant else [stored.trials]
    done = {(row["repeat"], row["arm_id"]) for table in settled for row in table.to_dict("records")}
    blocks = [tuple(g for g in block if any((g.repeat, t.arm_id) not in done for t in g.trials)) for block in blocks]
    if not (groups := [group for block in blocks for group in block]):
        return
    countdown = progress.Countdown(
        name, sum(len(g.trials) for g in groups), sum(g.seconds() for g in groups), progress.note
    )
    countdown.show()
    with closing(executor.run(list(filter(None, blocks)), journal.manifest["started"], countdown.show)) as stream:
        for finished in stream:
            journal.add(name, finished)
            if "reason" in (first := finished.results[0].tables["trials"]):
                progress.note(
                    f"  {len(finished.results)} failed in repeat {finished.group.repeat}: {first['reason'][0]}"
                )
            countdown.advance(len(finished.results), finished.group.seconds())
