"""Each lesson's facts, against a live server."""

import pytest

import innolab as lab
from helpers import execute_here, require
from innolab.cli import notebooks
from innolab.tools.tracing import stepper


def lesson(name, folder, **values):
    cells = execute_here(notebooks.load(name), profile="smoke", run_dir=str(folder), **values)
    findings = lab.read_run(folder).findings.dropna(subset="answer")
    assert len(findings) >= 4 and set(findings.answer) == {"yes"}, findings.to_string()
    return cells


@pytest.mark.slow
def test_the_tree_and_its_pages(tmp_path):
    cells = lesson("01_pages_and_btrees", tmp_path)
    levels, growth = cells["levels"], cells["growth"]
    assert list(levels.index) == [0, 1, 2] and levels.pages[2] == 1
    assert list(levels.records) == [100_000, levels.pages[0], levels.pages[1]]
    assert list(growth.groupby("inserted").size()[:8]) == [1] * 7 + [3]
    leaves = growth[(growth.inserted == growth.inserted.max()) & (growth.level == 0)]
    assert " ".join(leaves["keys"]).split() == list(map(str, sorted(cells["keys"])))
    fullness = cells["leaves"].groupby("order").full_pct.median()
    assert 92 < fullness["in order"] < 95 and 55 < fullness["shuffled"] < 80
    assert cells["mine"]["keys"][0] == "('ann', '2024-06-09') ('ann', '2024-05-01') ('Bob', '2024-05-01')"
    assert cells["needed"]["covering"] < cells["needed"]["clustered"] < 20 < 300 < cells["needed"]["secondary"]


@pytest.mark.slow
def test_who_sees_which_version_and_who_waits(tmp_path):
    cells = lesson("02_snapshots_and_locks", tmp_path)
    first = cells["first"].set_index("step")
    assert list(first.result.dropna()) == ["→ 100", "→ 70", "→ 75"]
    assert first.waited_for.dropna().to_dict() == {4: "Ann"} and first.ended[4] == 6
    assert cells["answered"] == {"Ann": "→ 101", "Bob": "→ 102", "Cy": "→ 103"}
    assert (cells["grid"] == "happens").sum().to_list() == [5, 4, 2, 0]
    locks = cells["locks"].dropna(subset="mode")
    held = {name: list(zip(own.key, own["mode"], strict=True)) for name, own in locks.groupby("condition")}
    assert held["WHERE id = 20"] == [("20", "X,REC_NOT_GAP")] and held["WHERE id = 25"] == [("30", "X,GAP")]
    assert [mode for _, mode in held["WHERE balance = 0"]] == ["X"] * 5
    assert cells["new_row"].waited_for.dropna().to_dict() == {3: "Ann"} and list(cells["stall"].ended[3:5]) == [7, 7]
    assert cells["told"].str.contains("WE ROLL BACK").sum() == 1


@pytest.mark.slow
def test_which_commits_survive(tmp_path):
    cells = lesson("03_commit_and_durability", tmp_path)
    end, sectors, ahead = cells["end"], cells["sectors"], cells["ahead"]["newest page in the file"]
    assert end.committed.min() > 20 and end.at_risk[2] > 0 and 0 <= end.lost[0] < end.committed[0]
    assert ahead.iloc[-1] > ahead.iloc[0]  # or the write-ahead rule would not have been put to the test
    assert sectors.loc["torn"].sum() == 16 and sectors.loc["as it was written"].sum() > 28
    assert sectors.loc["after recovery, doublewrite ON"].equals(sectors.loc["as it was written"])
    assert cells["recovery"].redo_mb.iloc[-1] >= 20


@pytest.mark.slow
def test_what_each_part_of_a_statement_costs(tmp_path):
    require(stepper.missing())
    full_page = """CREATE TABLE wide (id INT PRIMARY KEY, k INT, filler VARBINARY(2000), KEY (k))
        SELECT id, k, REPEAT('x', 2000) AS filler FROM sbtest1 WHERE id <= 7"""  # so few rows are quick to move
    insert = "INSERT INTO wide VALUES (8, 0, REPEAT('x', 2000))"
    cells = lesson("04_anatomy_of_a_query", tmp_path, setup=full_page, sql=insert)
    cost, totals = cells["cost"], cells["totals"]
    assert cost.sum().to_dict() == totals.instructions.to_dict()
    assert (cost["update 1"] > 500).all() and cells["share"]["other"] < 25  # each phase's functions are found
    assert cells["yours"].query("kind == 'statement'").name.str.contains("INSERT").all()
    assert cells["spent"].sum() == cells["yours"].end.max() and cells["spent"]["page split"] > 10_000
    assert "It had to split a full page" in cells["summary"] and cells["spent"]["secondary index"] > 500


def test_a_replay_does_not_pass_stored_steps_off_as_new_ones():
    notebook = notebooks.load("02_snapshots_and_locks")
    for cell in notebook.cells:
        cell.source = cell.source.replace("balance + 5", "balance + 6")
    with pytest.raises(lab.LabError, match="first.csv from this function"):
        execute_here(notebook, mode="replay")


@pytest.mark.slow
@pytest.mark.parametrize("look", [lab.Stage, lambda server: lab.index_pages(server, "t")])
def test_an_older_engine_is_refused_by_name(look):
    with lab.sandbox("mysql-5.7") as server, pytest.raises(lab.LabError, match="MySQL 8.0 or later"):
        look(server)
