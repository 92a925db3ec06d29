"""Take the machine's spells out of arms that ran in very short slices.

A neighbour on the same core slows some builds more than others, so pairing alone leaves it in their ratio.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from innolab.results import sources
from innolab.results.run import Run

_TRIMMED = 0.2  # of a trial's slices, at each end
_PAUSE = 0.3  # a slice that is further than this from the others of its round, in logarithms, met a pause of its own
_FEWEST = 1 / 3  # of a trial's slices must be left for it to count
_PRIOR = 0.1  # draws a slope towards 1, which is plain pairing, where the machine's speed hardly varied


def at_usual_speed(runs: Sequence[Run], factor: str, by: Sequence[str]) -> pd.DataFrame:
    """The experiments' trials, with the `qps` and `tps` that they would have had at the first one's usual speed.

    Arms that agree on `by` and differ in `factor` took their turns together, and the first experiment has all arms.
    `machine_speed` is that of each trial's rounds, and `plain_qps` is its QPS as it was measured. The repeats are
    numbered on from one experiment to the next. Rounds in which the CPUs shared a core are left out, and so are the
    trials that this leaves too short. `slices` counts those that remain, before they are trimmed.
    """
    trials = pd.concat([run.trials for run in runs], ignore_index=True)
    trials = sources.marked(trials, {source for run in runs for source in sources.of(run.trials)})
    if trials.empty:
        return trials
    arm, together = [*by, factor], ["experiment", "repeat", *by]
    slices = pd.concat([run.intervals for run in runs]).query("phase == 'measure'")[["trial_id", "qps"]]
    slices = slices.merge(trials[["trial_id", *together, factor]])
    slices["round"] = slices.groupby("trial_id").cumcount()
    slices["turns"] = slices.groupby("trial_id")["round"].transform("size")
    slices = _on_two_cores(slices, pd.concat([run.table("shared_core") for run in runs]), by).query("qps > 0")
    slices = slices.assign(log=np.log(slices["qps"]))
    trials = trials[trials["trial_id"].isin(slices["trial_id"])]
    usual = slices[slices["experiment"] == trials["experiment"].iloc[0]].groupby(arm)["log"].agg(_trimmed)
    slices["own"] = slices["log"] - slices.join(usual.rename("usual"), on=arm)["usual"]

    # Arms with unequal numbers of slices did not meet in every round, and are left as they are.
    met = slices.groupby(together)["turns"].transform("nunique") == 1
    slices["speed"] = slices.groupby([*together, "round"])["own"].transform("median").where(met, 0)
    slices["steady"] = slices["log"] - slices["speed"] * slices["trial_id"].map(_sensitivities(slices, arm))

    found = np.exp(slices.groupby("trial_id")[["steady", "speed"]].agg(_trimmed))
    qps = trials["trial_id"].map(found["steady"])
    return trials.assign(
        repeat=trials.groupby(["experiment", "repeat"], sort=False).ngroup() + 1,
        plain_qps=trials["qps"],
        qps=qps,
        tps=trials["tps"] * qps / trials["qps"],
        slices=trials["trial_id"].map(slices["trial_id"].value_counts()),
        machine_speed=trials["trial_id"].map(found["speed"]),
    )


def _on_two_cores(slices: pd.DataFrame, shared_core: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """On one core, a server's background threads slow its connection. A round goes for all of its arms or for none.

    Where that would leave some arms nothing of the first experiment, one core is their usual state, and all is kept.
    """
    together = ["experiment", "repeat", *by]
    listed = pd.MultiIndex.from_frame(shared_core[["trial_id", "slice"]])
    marked = slices.assign(shared=pd.MultiIndex.from_frame(slices[["trial_id", "round"]]).isin(listed))
    marked["apart"] = ~marked.groupby([*together, "round"])["shared"].transform("any")
    marked["kept"] = marked["apart"] & (marked.groupby(together)["apart"].transform("mean") >= _FEWEST)
    first = marked["kept"] & (marked["experiment"] == marked["experiment"].iloc[0])
    usually_apart = first.groupby([marked[name] for name in by] or (lambda _: "all")).transform("any")
    return slices[marked["kept"] | ~usually_apart]


def _trimmed(values: pd.Series) -> float:
    return float(trim_mean(values.to_numpy(), _TRIMMED))


def _sensitivities(slices: pd.DataFrame, arm: list[str]) -> pd.Series:
    """For each trial, the slope of its arm's speed against the machine's.

    It is fitted to the arm's other trials, so that no trial's own luck is explained away.
    """
    calm = (slices["own"] - slices["speed"]).abs() < _PAUSE
    x, y = slices["speed"] * calm, slices["own"] * calm
    sums = slices.assign(n=calm, x=x, y=y, xx=x * x, xy=x * y).groupby([*arm, "trial_id"])[["n", "x", "y", "xx", "xy"]]
    others = (sums.sum().groupby(arm).transform("sum") - sums.sum()).droplevel(arm)
    mean_x = others["x"] / others["n"].clip(lower=1)
    return (others["xy"] - mean_x * others["y"] + _PRIOR) / (others["xx"] - mean_x * others["x"] + _PRIOR)
