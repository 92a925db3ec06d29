"""Write runbooks/scoreboard.md, and the README's headline figures, from the reference runs' findings."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import replication

import innolab as lab
from innolab.analysis import articles
from innolab.analysis.findings import measured_text, outcome
from innolab.programs import binaries

ROOT = Path(__file__).parents[1]
HEAD = f"""# Scoreboard

Every claim that the studies judge, from the runs in `data/reference/`. `./lab run STUDY` measures a study again, and
`./lab reproduce FIGURE_ID` one figure. A value is a ratio unless its claim gives a unit, and the brackets hold its 95%
interval. The value of a claim that is not testable is what this machine measured, and is no evidence either way.
[The method](method.md#verdicts) defines the verdicts. `tools/scoreboard.py` writes this page.

Each claim also stands beside an earlier run, that of release {replication.RELEASE}, in that release's words.
It said "reproduced" of a count, which is "traced" today, and "not testable" of 3.6m-baseline's result against the
article, which would be "differs here".
The two *agree* if they have the same verdict, and their values are no further apart than their intervals allow. Where
they are further apart, the intervals understate how much the value varies from day to day or from machine to machine,
so go by the range that covers both.
"""
# study, how its claim begins, and the README's sentence
HEADLINES = [
    (
        "socket_vs_tcp",
        "A socket gives",
        "With the CPUs full, a client on the same machine gets **{}** times as many queries a second through a Unix "
        "socket as through TCP.",
    ),
    (
        "trx_list_contention",
        "Beside 4000 open readers, xtradb-5.6",
        "In MySQL 5.5 every read looks through all open transactions, so even idle ones slow it down. Percona's cure "
        "keeps **{}** times as much of its speed beside 4,000 of them.",
    ),
    (
        "trx_list_contention",
        "At 4096 connections",
        "Beside 4,096 busy connections, Percona's cure keeps **{}** times as much of its speed as MySQL 5.5.",
    ),
    (
        "flushing_conditions",
        "With the article's flush method",
        "MySQL 5.5 stalls under steady writes when it saves its changed pages too slowly. Letting it write ten times "
        "as many (`innodb_io_capacity`) ends the stalls, and gives **{}** times as many TPC-C orders a minute. The "
        "size follows from our emulated disk, and under direct I/O a database this small gains little or nothing.",
    ),
    (
        "versions",
        "mysql-9 against",
        "Newer is slower on one connection: MySQL 9 runs twelve simple statements at **{}** times the speed of 5.5.",
    ),
    (
        "code_layout",
        "The optimized server gives",
        "The same server runs **{}** times as fast once LLVM BOLT has put its busiest machine code close together.",
    ),
    (
        "tuning_session",
        "The best try",
        "Choosing the settings by itself, a tuning session lifts a default server to **{}** times its throughput.",
    ),
]
PLAIN_REASON = r"The interval from \d+ repeats (lies|includes|reaches) .*?\d\.( |$)"


def findings(runs: dict[str, lab.Run]) -> pd.DataFrame:
    each = (run.findings.assign(study=name, started=run.manifest["started"]) for name, run in runs.items())
    table = pd.concat(each).reset_index(drop=True)
    text = ["figure_id", "article_value", "match", "answer", "reason", "unit"]
    table[text] = table.reindex(columns=text).astype(object).fillna("")
    table["outcome"] = list(map(outcome, table.verdict, table.match, table.answer))
    table["here"] = list(map(measured_text, table.measured, table.ci_low, table.ci_high, table.unit))
    table = replication.beside_the_earlier(table)
    table["replicated"] = table.agreement + table.span.map(lambda span: f": together {span}" if span else "")
    return table.assign(caveat=[re.sub(PLAIN_REASON, "", reason) for reason in table.reason])


def how_many_replicated(found: pd.DataFrame) -> str:
    claims = found[found.figure_id != ""]
    kinds = claims.agreement.value_counts()
    same = claims[claims.agreement.isin([replication.AGREES, replication.OTHER_SIZE])]
    undecided, changed = (same.verdict == "inconclusive").sum(), kinds.get(replication.DISAGREES, 0)
    return (
        f"Of the {len(claims)} claims on the five articles, {len(same) - undecided} replicated: both runs decided them "
        f"alike. For {kinds.get(replication.OTHER_SIZE, 0)} of those, the values\ndiffer by more than their intervals "
        f"allow. Of the rest, {changed} got another verdict the second time, {undecided} stayed inconclusive,\n"
        f"{kinds.get(replication.ONE_RUN, 0)} were not in the earlier run, and "
        f"{kinds.get(replication.UNJUDGED, 0)} could not be judged."
    )


def markdown(table: pd.DataFrame, **columns: str) -> str:
    rows = [list(columns.values()), ["---"] * len(columns), *table[list(columns)].to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def has_the_shipped_instrument(run: lab.Run) -> bool:
    entries = (*run.manifest["experiments"].values(), *run.manifest.get("records", {}).values())
    used = [entry.get("asked", {}).get("instrument") for entry in entries]
    return None not in used and all(binaries.digest(name) == one[name] for one in used for name in one)


def hosts(runs: dict[str, lab.Run]) -> Iterator[dict[str, str]]:
    for name, run in runs.items():
        host = next(iter(run.manifest["hosts"].values()))
        active = sorted(name for name, state in host["mitigations"].items() if state.startswith("Mitigation"))
        cpus = f"{host['cpus']} {'virtual ' * host['virtual']}CPUs"
        yield {
            "study": f"[{name}](../notebooks/{name}.ipynb)",
            "machine": f"{cpus} ({host['cpu_model']}), {host['memory_gb']} GB",
            "mitigated": ", ".join(active),
            "day": run.manifest["started"][:10],
            "instrument": "as shipped" if has_the_shipped_instrument(run) else "an earlier one",
            "engines": ", ".join(sorted(set(run.trials.version)) or run.manifest["parameters"]["engines"]),
        }


@functools.cache
def judged() -> dict[str, lab.Run]:
    runs = {folder.name: lab.read_run(folder) for folder in sorted((ROOT / "data/reference").iterdir())}
    return {name: run for name, run in runs.items() if run.manifest.get("hosts") and len(run.findings)}


def readme() -> str:
    """It headlines only what both runs decided alike."""
    found, lines = findings(judged()), []
    for study, claim, sentence in HEADLINES:
        (row,) = found[(found.study == study) & found.claim.str.startswith(claim)].itertuples()
        held = row.verdict == "reproduced" or (row.answer and row.verdict == "contradicted")  # such as "slower"
        if held and row.agreement in (replication.AGREES, replication.OTHER_SIZE):
            lines.append(f"- {sentence.format(row.span or row.here)}\n")
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    said = "\n".join(filter(None, (f"{how_many_replicated(found)}\n", "".join(lines))))
    return re.sub(r"(?s)(?<=covers both\.\n\n).*?(?=\nThe \[scoreboard\])", lambda _: said, text, count=1)


def page() -> str:
    runs = judged()
    found, figures = findings(runs), pd.DataFrame(articles.figures().values())
    of_articles = figures[["figure_id"]].merge(found)
    counts = of_articles.groupby("outcome").figure_id.agg(claims="size", figures="nunique").reset_index()
    shown = {"claim": "claim", "here": "here", "outcome": "verdict"}
    shown |= {"earlier": "the earlier run", "replicated": "replication", "caveat": "caveat"}
    sections = [HEAD, f"## The articles' {len(figures)} figures\n"]
    sections += ["A figure can have several claims, and then counts under the verdict of each.\n"]
    sections += [markdown(counts, outcome="verdict", claims="claims", figures="figures")]
    sections += [f"{how_many_replicated(found)}\n"]
    for _, own in figures.groupby("article", sort=False):
        rows = of_articles[of_articles.figure_id.isin(own.figure_id)]
        picture = "[" + rows.figure_id + "](../data/reference/" + rows.study + "/figures/" + rows.figure_id + ".png)"
        sections += [f"### {articles.citation(own.figure_id.iloc[0])}\n"]
        rows = rows.assign(picture=picture + " in [" + rows.study + "](../notebooks/" + rows.study + ".ipynb)")
        sections += [markdown(rows, picture="figure", article_value="the article", **shown)]
    sections += ["## The lab's own claims\n"]
    for name, rows in found[found.figure_id == ""].groupby("study"):
        sections += [f"### {name}\n", markdown(rows, **shown)]
    sections += [
        "## The machines\n",
        "The runs come from more than one machine, so compare values only within a study.\n",
    ]
    columns = {"study": "study", "machine": "machine", "mitigated": "mitigations in force", "engines": "engines"}
    columns |= {"day": "measured on", "instrument": "the lab's C programs"}
    return "\n".join([*sections, markdown(pd.DataFrame(hosts(runs)), **columns)])


if __name__ == "__main__":
    (ROOT / "runbooks/scoreboard.md").write_text(page(), encoding="utf-8")
    (ROOT / "README.md").write_text(readme(), encoding="utf-8")
