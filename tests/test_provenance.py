"""A finding, a figure and a replay are tied to the data that they came from."""

import gzip
import shutil
from dataclasses import dataclass

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF, ROOT, execute_here
from innolab.cli import notebooks
from innolab.programs import binaries, compiler
from innolab.store import description


def recorded(study, name, value):
    return study.record(name, lambda: pd.DataFrame({"lost_pct": [value, value + 1, value + 2]}))


def claims(study):
    return study.run.findings.claim.tolist()


def test_a_finding_and_a_figure_go_with_their_own_data_whatever_the_order_of_calls(study, tmp_path):
    first, second = recorded(study, "first", 1), recorded(study, "second", 5)
    for name, table in (("second", second), ("first", first)):
        study.claim(f"of the {name}", lab.mean(table.query("lost_pct > 0").lost_pct), null=0)
        plt.plot(table.lost_pct)
        study.figure(name, table)
    recorded(study, "second", 6)
    assert claims(study) == ["of the first"]
    assert {path.stem for path in (tmp_path / "run/figures").iterdir()} == {"first"}
    with pytest.raises(lab.LabError, match="earlier measurement of second.csv"):
        study.claim("of the second", lab.mean(second.lost_pct), null=0)


def test_another_runs_table_is_refused_unless_it_was_opened_as_such(study, tmp_path):
    table = recorded(study, "losses", 1)
    other = lab.Study("test", {"run_dir": tmp_path / "other"})
    recorded(other, "losses", 7)
    with pytest.raises(lab.LabError, match="not from this run"):
        other.claim("something is lost", lab.mean(table.lost_pct), null=0)
    other.claim("the first run lost some", lab.mean(lab.read_run(tmp_path / "run").table("losses").lost_pct), null=0)
    assert claims(other) == ["the first run lost some"]


def test_a_new_form_outdates_what_was_asked_after_it_before_anything_is_measured(study, tmp_path):
    tables = {name: recorded(study, name, 1) for name in ("first", "second", "third")}
    for name, table in tables.items():
        study.claim(name, lab.mean(table.lost_pct), null=0)
    stored = tmp_path / "run/findings.csv"
    assert study.record("second", lambda: pd.read_csv(stored)[["claim"]]).claim.tolist() == ["first"]
    with pytest.raises(lab.LabError, match="earlier measurement of third.csv"):
        study.claim("third", lab.mean(tables["third"].lost_pct), null=0)
    recorded(study, "third", 1)
    study.claim("third", lab.mean(tables["third"].lost_pct), null=0)
    assert claims(study) == ["first", "third"] and not list(tmp_path.glob("run/superseded/third*"))


def test_a_value_that_cannot_be_traced_rests_on_everything_and_waits_for_a_stopped_measurement(study):
    recorded(study, "first", 1), recorded(study, "second", 5)
    study.observe("it holds", True)
    recorded(study, "first", 2)
    assert claims(study) == []
    with pytest.raises(ZeroDivisionError):
        study.record("first", lambda: 1 / 0)
    recorded(study, "second", 5)
    with pytest.raises(lab.LabError, match="first was not measured to its end"):
        study.observe("it holds", True)


@pytest.mark.slow
def test_a_verdict_outlives_neither_further_repeats_nor_its_instrument(study, tmp_path, monkeypatch, request):
    options = BRIEF | {"engine": "mysql-5.5", "seconds": 0.1, "disk": "latency_ms=0.01"}
    study.claim("it serves queries", lab.mean(study.measure("load", [{}], **options).trials.qps), null=0)
    study.measure("load", [{}], **options)
    assert claims(study) == ["it serves queries"]
    study.measure("load", [{}], **options | {"repeats": 2})
    assert claims(study) == [] and study.run.superseded.empty

    before = study.run.manifest["experiments"]["load"]["asked"]["instrument"]
    (edit := tmp_path / "edit.c").write_text("int more;")
    sources = compiler.sources
    monkeypatch.setattr(compiler, "sources", lambda program: sources(program) + [edit] * (program == "disk"))
    request.addfinalizer(binaries.digest.cache_clear)
    binaries.digest.cache_clear()
    replay = lab.Study("test", {"mode": "replay", "run_dir": str(tmp_path / "run")})
    assert len(replay.measure("load", [{}], **options).trials) == 2
    assert len(study.measure("load", [{}], **options).trials) == 1 and len(study.run.superseded) == 2
    after = study.run.manifest["experiments"]["load"]["asked"]["instrument"]
    assert {name: after[name] == before[name] for name in after} == {"disk": False, "driver": True}


@pytest.mark.parametrize(
    ("old", "new", "passed", "threads"),
    [
        ("", "", {}, [4]),
        ("[1, 4, 16, 64, 256]", "8", {}, [8]),
        ("", "", {"threads": "1,4,16,64,256"}, [1, 4, 16, 64, 256]),
    ],
)
def test_a_default_stands_only_in_the_cell_and_a_profile_yields_to_an_edit(tmp_path, old, new, passed, threads):
    notebook = notebooks.load("socket_vs_tcp")
    notebook.cells = notebook.cells[:3]
    assert "lab.Parameter(smoke=[4]" in notebook.cells[2].source
    notebook.cells[1].source = notebook.cells[1].source.replace(old, new)
    assert execute_here(notebook, profile="smoke", run_dir=str(tmp_path), **passed)["p"].threads == threads


def test_without_a_reference_run_the_cell_gives_the_type_and_is_checked(tmp_path):
    def opened(cell, **passed):
        history = [cell, "# Parameters\n" + "".join(f"{name} = ..." for name in passed)]
        exec(cell, namespace := {"In": history, "run_dir": str(tmp_path)})
        return lab.Study("test", namespace | passed, measures=False, sizes=lab.Parameter(minimum=2)).parameters.sizes

    assert opened("sizes = [2, 3]") == [2, 3] and opened("sizes = [2, 3]", sizes="4,5") == [4, 5]
    with pytest.raises(lab.LabError, match="sizes takes whole numbers of at least 2"):
        opened("sizes = [1]")


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("socket_vs_tcp", '"256M"', '"512M"', r"'sweep' as this cell asks for it \(it differs in settings\)"),
        ("socket_vs_tcp", '"point_select"', '"update"', "differs in workload"),
        ("socket_vs_tcp", "threads=p.threads", "threads=[2, 3]", "differs in arms"),
        ("tuning_session", '"seconds": p.seconds', '"seconds": 9', "differs in seconds"),
        ("01_pages_and_btrees", "keys = [10, 80,", "keys = [11, 80,", "splits.csv from this function"),
    ],
)
def test_a_replay_refuses_an_edited_experiment(name, old, new, words):
    notebook = notebooks.load(name)
    for cell in notebook.cells:
        cell.source = cell.source.replace(old, new)
    with pytest.raises(lab.LabError, match=words):
        execute_here(notebook, mode="replay")


def test_the_replay_of_one_figure_refuses_an_edited_experiment_too():
    notebook = notebooks.load("socket_vs_tcp")
    notebooks.only_for(notebook, "3.6m-socket")
    for cell in notebook.cells:
        cell.source = cell.source.replace('"256M"', '"512M"')
    with pytest.raises(lab.LabError, match="differs in settings"):
        execute_here(notebook, mode="replay", figure="3.6m-socket")


def test_a_published_number_is_stored_and_shown_or_refused(study, tmp_path):
    here = lab.Estimate(350, 300, 410, 6)
    shown = study.claim("it is slower", here, article=400, source="Gagné, 2026").iloc[0]
    assert (shown["the article"], shown.match) == ("400 (Gagné, 2026)", "size")
    (picture,) = (tmp_path / "run/figures").glob("published-it-is-slower-*.png")
    caption = picture.with_suffix(".txt").read_text()
    assert "The article's: 400." in caption and f"{shown.why} After Gagné, 2026." in caption
    assert study.claim("it is faster", here, expect="lower", article=0.25).verdict.item() == "differs_here"
    study.claim("with a figure", here, figure_id="3.6m-socket", article=1.75)
    first, second, third = lab.read_run(tmp_path / "run").findings.article_value
    assert (first, second) == ("400 (Gagné, 2026)", "0.25") and third.endswith("; 1.75")
    for wrong in ({"article": "400"}, {"article": [4, 5]}, {"article": float("nan")}, {"article": 0}, {"source": "x"}):
        with pytest.raises(lab.LabError, match="article"):
            study.claim("it is slower", here, **wrong)


def test_a_finding_says_that_its_trials_were_disturbed(tmp_path):
    shutil.copytree(ROOT / "data/reference/socket_vs_tcp", tmp_path / "run")
    trials = pd.read_csv(tmp_path / "run/trials.csv")
    trials.loc[(trials.experiment == "sweep") & (trials.repeat == 1), "steal_pct"] = 30
    trials.to_csv(tmp_path / "run/trials.csv", index=False)
    study = lab.Study("socket_vs_tcp", {"mode": "replay", "run_dir": str(tmp_path / "run")})
    for name in ("sweep", "clients"):
        gain = lab.ratio(study.run.experiment(name).trials, "qps", {"transport": "socket"}, {"transport": "tcp"})
        assert ("Other work took over 20%" in study.claim(name, gain).why.item()) == (name == "sweep")


def test_a_replaced_file_is_noticed_whatever_it_is_called(tmp_path):
    (dump := tmp_path / "dump.sql.gz").write_bytes(gzip.compress(b"SELECT 1;"))
    study = lab.Study("test", {"run_dir": tmp_path / "run", "dump": str(dump)}, dump=lab.Parameter(""))
    before = description.digest(str(dump))
    dump.write_bytes(gzip.compress(b"SELECT 2;"))
    assert description.digest(str(dump)) != before
    with pytest.raises(lab.LabError, match="dump.sql.gz, which dump names, has changed"):
        recorded(study, "losses", 1)


def test_a_value_in_a_dataclass_with_slots_counts():
    @dataclass(slots=True)
    class Size:
        rows: int

    assert description.digest(Size(1)) == description.digest(Size(1)) != description.digest(Size(2))


def test_a_verdict_does_not_hang_on_how_an_interval_was_rounded(study):
    estimates = [lab.Estimate(1.100, 1.089, 1.112, 3), lab.Estimate(1.10, 1.09, 1.11, 3)]
    assert [study.claim("faster", one).verdict.item() for one in estimates] == ["inconclusive"] * 2
    assert study.claim("slow", lab.Estimate(1.10, 1.09, 1.11, 3, unit="ms")).verdict.item() == "reproduced"


def test_an_estimate_is_shown_in_its_unit(study):
    trials = pd.DataFrame(
        {"repeat": [1, 1, 2, 2], "arm": [*"abab"], "lost_pct": [1, 3, 2, 4.5], "p99_ms": [1, 2, 3, 4]}
    )
    sides = {"arm": "b"}, {"arm": "a"}
    assert lab.ratio(trials, "p99_ms", *sides).is_ratio and not lab.mean(trials.p99_ms).is_ratio
    assert str(lab.mean(trials.p99_ms)).startswith("2.5 ms (")
    assert str(lab.difference(trials, "lost_pct", *sides)).startswith("2.25 percentage points (")
    assert study.claim("some is lost", lab.mean(trials.lost_pct[:3]), null=0)["here [95%]"].item().startswith("2% [")
    assert study.run.findings.unit.item() == "%"
