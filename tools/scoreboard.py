"""Write runbooks/scoreboard.md from the reference runs' findings."""

from pathlib import Path

import innolab as lab
from innolab.analysis.findings import measured_text

ROOT = Path(__file__).parents[1]
HEAD = """# Scoreboard

Every claim that the studies judge, from the runs in `data/reference/`. `./lab run STUDY` measures a study again, and
`./lab reproduce FIGURE_ID` one figure. A value is a ratio unless its claim gives a unit, and the brackets hold its 95%
interval. The value of a `not_testable` claim is what this machine measured, and is no evidence either way.
[The method](method.md) defines the verdicts. `tools/scoreboard.py` writes this page.
"""


def page() -> str:
    sections = [HEAD]
    for folder in sorted((ROOT / "data/reference").iterdir()):
        run = lab.read_run(folder)
        if run.findings.empty:
            continue
        host = next(iter(run.manifest["hosts"].values()))
        machine = f"{host['cpus']} {'virtual ' * host['virtual']}CPUs ({host['cpu_model']}), {host['memory_gb']} GB"
        engines, profile = ", ".join(sorted(set(run.trials.version))), run.manifest["parameters"]["profile"]
        lines = [
            f"## [{folder.name}](../notebooks/{folder.name}.ipynb)\n",
            f"{machine}; {engines}; {profile} profile.\n",
            "| figure | claim | the article | here | verdict |",
            "| --- | --- | --- | --- | --- |",
        ]
        findings = run.findings.astype({"figure_id": "string", "article_value": "string"})
        for row in findings.fillna({"figure_id": "", "article_value": ""}).itertuples():
            here = measured_text(row.measured, row.ci_low, row.ci_high)
            lines.append(f"| {row.figure_id} | {row.claim} | {row.article_value} | {here} | `{row.verdict}` |")
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


if __name__ == "__main__":
    (ROOT / "runbooks/scoreboard.md").write_text(page(), encoding="utf-8")
