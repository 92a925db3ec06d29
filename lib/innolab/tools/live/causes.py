"""What a stall ran into: each cause whose own sign comes with it, and is rare while all is well."""

import pandas as pd

from innolab.tools.live import signs
from innolab.tools.live.blind_spots import unexamined_causes
from innolab.tools.live.signs import Sign

UNNAMED = ("none of these", "unknown")

_NO_CHANCE = 0.01  # of the samples outside stalls, if only one sample of a stall shows the disk to be slow


def causes(
    stalls: pd.DataFrame, counters: pd.DataFrame, disk_mb_per_s: float | None, io_capacity: float
) -> list[dict[str, str]]:
    """For each of one trial's stalls, its cause, any others that it `also` has, and the evidence."""
    if counters.empty or stalls.empty:
        return [{"cause": "unknown", "also": "", "evidence": "There are no counters."}] * len(stalls)
    t_s, held = counters["t_s"], signs.held_up(counters)
    near = [t_s.between(stall.start_s - 0.5, stall.end_s + 1) for stall in stalls.itertuples()]
    inside = [t_s.between(stall.start_s + 0.01 - 0.02 * held, stall.end_s - 0.01) for stall in stalls.itertuples()]
    calm = ~pd.concat(near, axis=1).any(axis=1)
    own, last_resort = (
        [sign for sign in some if sign.creeping or not sign.share(calm) > signs.RARE]
        for some in (signs.own(counters, calm, disk_mb_per_s, io_capacity), signs.last_resort(counters))
    )
    busy, symptoms = signs.busy(counters, calm), list(signs.symptoms(counters, calm))

    def named(near: pd.Series, inside: pd.Series, end_s: float) -> dict[str, str]:
        is_busy, one_sample = busy.shows(near, inside), inside.sum() == 1

        def evidence(some: list[Sign]) -> dict[str, str]:
            found: dict[str, str] = {}
            for sign in some:
                by_chance = one_sample and sign.cause == signs.DISK and sign.share(calm) > _NO_CHANCE
                # A rate comes a sample late. But the log's age after a stall is the doing of those who were let go.
                when = near & (t_s <= end_s) if sign.cause == signs.REDO and inside.any() else near
                if sign.shows(when, inside) and not by_chance and not (sign.unless_busy and is_busy):
                    found.setdefault(sign.cause, sign.evidence(inside if sign.lasting else when))
            return found

        found = evidence(own) or evidence(last_resort)
        seen = [sign for sign in symptoms if not found and sign.shows(near, inside)]
        sentences = list(found.values()) or _unexplained(seen, counters, near, inside)
        if one_sample and held[inside].all():
            sentences.append("The server kept the sampler waiting, so this rests on one sample.")
        cause, *also = found or UNNAMED[:1]
        return {"cause": cause, "also": ", ".join(also), "evidence": " ".join(sentences)}

    return list(map(named, near, inside, stalls["end_s"]))


def _unexplained(symptoms: list[Sign], counters: pd.DataFrame, near: pd.Series, inside: pd.Series) -> list[str]:
    sentences = ["No cause shows its own sign."]
    if symptoms:
        sentences += ["There are only symptoms.", *(sign.evidence(near) for sign in symptoms)]
    if lacking := unexamined_causes(counters[inside if inside.any() else near]):
        sentences.append(f"The counters are missing for {', '.join(lacking)}.")
    if counters["threads_running"].isna().all():
        sentences.append("With no count of running threads, this may be a pause of the application.")
    return sentences
