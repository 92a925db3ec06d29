"""What each factor does: it is a setting, something reads it, or it is refused."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from innolab.errors import LabError
from innolab.planning.design import Design
from innolab.planning.setup import OPTIONS, Trial
from innolab.servers import dialect, engines
from innolab.servers.engines import Engine
from innolab.store import description

LABEL = "arm"  # the factor that tells arms apart which are meant to be identical
_ALIKE = 0.8  # a name that is this close to an option's or a setting's is taken for a slip


def applied(trials: Sequence[Trial], design: Design) -> list[Trial]:
    """A factor that is named like a variable of one of the engines is a setting, which the others must have too."""
    specs = dict.fromkeys(trial.setup.server.engine for trial in trials if not trial.setup.server.existing)
    found = {spec: engines.resolve(spec) for spec in specs if not engines.missing(spec)}
    named = {name for trial in trials for name in trial.setup.variables}
    settings = {name for name in named if any(dialect.is_setting(engine, name) for engine in found.values())}
    if found or not specs:  # an engine that is not here may have the setting, and its arms are left out
        _refuse_unread(trials, design, settings, list(found.values()))
    return [_with_settings(trial, found.get(trial.setup.server.engine), settings) for trial in trials]


def without_effect(trials: Sequence[Trial]) -> dict[int, str]:
    """The arms that differ from another only in settings which their engine lacks or ignores, each with the reason."""
    if all(trial.setup.server.settings == trials[0].setup.server.settings for trial in trials):
        return {}
    twins: dict[str, list[Trial]] = {}
    for trial in (trial for trial in trials if not trial.setup.server.existing):
        spec = trial.setup.server
        native = dialect.translate(engines.resolve(spec.engine), spec.settings)[0]
        twins.setdefault(description.digest(trial.setup.asked() | {"settings": native}), []).append(trial)
    reasons = {}
    for some in twins.values():
        for trial in some:
            spec, others = trial.setup.server, [one.setup.server.settings for one in some]
            if idle := [name for name, value in spec.settings.items() if any(o.get(name) != value for o in others)]:
                reasons[trial.arm_id] = f"{idle[0]} makes no difference to {engines.resolve(spec.engine).name}"
    return reasons


def dropped(trials: Sequence[Trial]) -> list[str]:
    """A sentence for each engine that runs without some of the settings."""
    lacking: dict[str, set[str]] = {}
    for spec in (trial.setup.server for trial in trials if not trial.setup.server.existing):
        engine = engines.resolve(spec.engine)
        lacking.setdefault(engine.name, set()).update(dialect.translate(engine, spec.settings)[1])
    return [f"{name} runs without what it lacks: {', '.join(sorted(some))}." for name, some in lacking.items() if some]


def _with_settings(trial: Trial, engine: Engine | None, settings: set[str]) -> Trial:
    setup, spec = trial.setup, trial.setup.server
    if not engine or spec.existing:
        return trial
    chosen = {name: level for name, level in setup.variables.items() if dialect.is_setting(engine, name)}
    lacking = [name for name in setup.variables if name in settings and name not in chosen]
    load = replace(setup.load, needs=(*setup.load.needs, *lacking, *dialect.translate(engine, chosen)[1]))
    return replace(trial, setup=replace(setup, server=replace(spec, settings={**spec.settings, **chosen}), load=load))


def _refuse_unread(trials: Sequence[Trial], design: Design, settings: set[str], known: Sequence[Engine]) -> None:
    """A label may give a name to what other factors decide. It may not be all that two arms differ in."""
    read = {LABEL, *design.group_by, *design.block_by, *(name for trial in trials for name in trial.read)}
    factors = dict.fromkeys(name for trial in trials for name in trial.arm)
    unread = [name for name in factors if name not in read and name.replace("-", "_") not in settings]
    for name in unread:
        levels: dict[str, set[str]] = {}
        for trial in trials:
            others = repr([trial.arm.get(other) for other in factors if other not in unread])
            levels.setdefault(others, set()).add(repr(trial.arm.get(name)))
        slip = _meant(name.replace("-", "_"), known)
        if slip or any(len(some) > 1 for some in levels.values()):
            raise LabError(
                f"Nothing reads the factor {name}, so it would change nothing."
                + (f" Did you mean {slip}?" if slip else "")
                + " A factor must be an option, a server variable, or read by a function that is given as an option."
                + f" To compare identical arms on purpose, call the factor {LABEL}."
            )


def _meant(name: str, known: Sequence[Engine]) -> str:
    """The option or setting for which the name looks like a slip, if it is none itself."""
    if name in OPTIONS or any(dialect.is_setting(engine, name) for engine in known):
        return ""
    settings = {option for engine in known for option in engine.options if "_" in name}
    return "".join(difflib.get_close_matches(name, OPTIONS | settings, 1, _ALIKE))
