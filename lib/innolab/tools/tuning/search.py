"""Walk through the knobs' levels: a shuffled grid, or Optuna's choice where any knob is a range."""

import random
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from innolab import progress
from innolab.errors import LabError
from innolab.planning.arms import grid
from innolab.tools.tuning.knobs import Knob

_MOST_ASKED = 300


def search(
    space: Mapping[str, Knob], score: Callable[[dict[str, Any]], tuple[float, float]], budget_s: float, seed: int
) -> None:
    """`score` measures some settings, and returns how good they are and the seconds that it took.

    The same seed and scores give the same tries, so after a restart the search retraces those that are stored.
    """
    guide = _optuna(seed) if any(knob.is_range for knob in space.values()) else None
    every = [] if guide else grid(**{name: knob.levels for name, knob in space.items()})
    random.Random(seed).shuffle(every)
    scores: dict[str, float] = {}
    spent = 0.0
    for number in range(_MOST_ASKED if guide else len(every)):
        if spent >= budget_s:
            of_all = f" of the grid's {len(every)}" * bool(every)
            return progress.note(f"The budget is used up. Tried: {len(scores)}{of_all}")
        trial = guide.ask() if guide else None
        settings = {name: _pick(trial, name, knob) for name, knob in space.items()} if guide else every[number]
        if str(settings) not in scores:
            scores[str(settings)], seconds = score(dict(settings))
            spent += seconds
        if guide:
            guide.tell(trial, scores[str(settings)])


def _optuna(seed: int) -> Any:
    warnings.filterwarnings("ignore", "IProgress")  # about a progress bar that goes unused
    try:
        import optuna
    except ImportError:
        raise LabError("A range needs Optuna. Install innolab's `search` extra, or give lists.") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6))


def _pick(trial: Any, name: str, knob: Knob) -> Any:
    rungs = range(len(knob.levels))
    return knob.levels[
        trial.suggest_int(name, 0, rungs[-1]) if knob.is_range else trial.suggest_categorical(name, rungs)
    ]
