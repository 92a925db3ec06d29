"""`reproduce` asks for the arms that its figure draws and for no others, and a study takes its engines in any order."""

import json

import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, execute_here
from innolab.analysis import articles, pictures
from innolab.cli import notebooks

STUDIES = ("flushing_tuning", "flushing_conditions", "flushing_followup", "trx_list_contention")
TWO = "engine in ['mysql-5.5', 'xtradb-5.6']"
# the trials of the reference run that each figure draws
DRAWN = {
    "tpcc-1-baseline": "test == 'baseline'",
    "tpcc-2-dirty-limit": "test == 'dirty_limit'",
    "tpcc-3-io-capacity": "test in ['dirty_limit', 'io_capacity']",
    "tpcc-4-tuned": "test in ['baseline', 'io_capacity', 'tuned']",
    "tpcc-tpmc": "test in ['baseline', 'tuned', 'unhindered'] and files != 'direct I/O, no reads'",
    "tpcc-ahead-flushing": "test in ['relaxed', 'timely']",
    "tpcc-5-pool-instances": "experiment == 'instances'",
    "tpcc-6-users": "experiment in ['users_smaller', 'users', 'control']",
    "tpcc-7-warm-restart": "experiment == 'restart'",
    "trx-autocommit": "style == 'autocommit' and held_kind == 'read'",
    "trx-wrapped": f"{TWO} and (style == 'wrapped' and held_kind != 'write' or experiment in ['flat_out', 'sweep'])",
    "500k-transactions": "engine != 'mysql-8.4' and experiment in ['flat_out', 'sweep']",
    "500k-beside-writers": "writers == 500",
}


@pytest.fixture(autouse=True)
def unrendered(monkeypatch):
    monkeypatch.setattr(pictures.Picture, "publish", lambda *_, **__: None)


def part_of_the_reference(study, folder, query, figure="", engines=None):
    """A run that holds only these trials, and does not say what was asked for, so that any cell may replay it."""
    reference = ROOT / "data/reference" / study
    manifest = json.loads((reference / "manifest.json").read_text()) | {"figure": figure}
    manifest["parameters"] |= {"engines": engines} if engines else {}
    for experiment in manifest["experiments"].values():
        del experiment["asked"]
    folder.mkdir()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for table in reference.glob("*.csv"):
        if table.name != "trials.csv":
            (folder / table.name).symlink_to(table)
    trials = pd.read_csv(reference / "trials.csv").query(query)
    trials.to_csv(folder / "trials.csv", index=False)
    return trials


def assert_as_in_the_reference(study, findings):
    stored = pd.read_csv(ROOT / "data/reference" / study / "findings.csv").set_index("claim").loc[findings.claim]
    assert len(findings) and findings.verdict.tolist() == stored.verdict.tolist()
    assert findings.measured.tolist() == pytest.approx(stored.measured.tolist(), rel=1e-3, nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("figure_id", [key for key, row in articles.figures().items() if row["notebook"] in STUDIES])
def test_a_figure_asks_only_for_the_arms_that_it_draws_and_for_its_control(tmp_path, monkeypatch, figure_id):
    study = articles.figure(figure_id)["notebook"]
    trials = part_of_the_reference(study, tmp_path / "run", DRAWN[figure_id], figure=figure_id)
    asked, measure = {}, lab.Study.measure

    def noted(self, name, arms, **options):
        if arms:
            asked[name] = pd.DataFrame(arms).drop(columns="pair", errors="ignore")  # which only says who runs together
        return measure(self, name, arms, **options)

    monkeypatch.setattr(lab.Study, "measure", noted)
    notebook = notebooks.load(study)
    notebooks.only_for(notebook, figure_id)
    execute_here(notebook, tmp_path / "out", mode="replay", run_dir=str(tmp_path / "run"), figure=figure_id)

    assert set(asked) == set(trials.experiment)
    for name, arms in asked.items():
        drawn = trials.loc[trials.experiment == name, arms.columns]
        assert set(arms.itertuples(index=False)) == set(drawn.itertuples(index=False)), name
    findings = pd.read_csv(tmp_path / "out/findings.csv")
    stored = pd.read_csv(ROOT / "data/reference" / study / "findings.csv").query("figure_id == @figure_id")
    assert set(stored.claim) <= set(findings.claim)
    assert_as_in_the_reference(study, findings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engines", "judged"),
    [
        (["mysql-8.4", "mysql-5.7", "xtradb-5.6", "mysql-5.5"], 9),
        (["mysql-8.4", "mysql-5.7", "xtradb-5.6"], 2),
        (["mysql-8.4"], 0),
    ],
)
def test_trx_list_takes_any_engines_in_any_order(tmp_path, engines, judged):
    study = "trx_list_contention"
    part_of_the_reference(study, tmp_path / "run", f"engine in {engines}", engines=engines)
    execute_here(notebooks.load(study), tmp_path / "out", mode="replay", run_dir=str(tmp_path / "run"))
    findings = pd.read_csv(tmp_path / "out/findings.csv").query("verdict != 'not_testable'")
    price_of_another_engine = findings.claim.str.match(r"On (?!mysql-5\.5).*adds CPU time")
    assert (~price_of_another_engine).sum() == judged
    if judged:
        assert_as_in_the_reference(study, findings[~price_of_another_engine])
