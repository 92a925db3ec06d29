import ast
import json
import os
import re
import runpy
import shutil

import pandas as pd
import pytest
from bs4 import BeautifulSoup

import innolab as lab
from helpers import NOTEBOOKS, ROOT, execute_here, innolab
from innolab.analysis import articles
from innolab.cli import notebooks
from innolab.results import metrics
from innolab.study import parameters
from innolab.study.cells import assigned

MEASURING = [name for name in NOTEBOOKS if name not in ("compare_runs", "diagnose")]
LESSONS = [name for name in NOTEBOOKS if re.match("0[1-9]", name)]  # test_lessons.py runs these


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_replay_gives_the_stored_findings_without_a_server(tmp_path, name):
    for part in ("notebooks", "data/articles", "data/reference"):
        shutil.copytree(ROOT / part, tmp_path / part)
    before = contents(tmp_path / "data/reference")
    done = innolab(
        "run",
        name,
        "-p",
        "mode",
        "replay",
        env=os.environ | {"INNOLAB_HOME": str(tmp_path), "INNOLAB_CACHE": str(tmp_path / "cache")},
    )
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "data/reference") == before and not (tmp_path / "cache").exists()
    (report,) = tmp_path.glob(f"data/runs/{name}/*/report.html")
    assert "data:image/png" in report.read_text() and not re.search(
        r"<(script|link|img)[^>]+(src|href)=\"http", report.read_text()
    )
    page = BeautifulSoup(report.read_text(), "html.parser")
    targets = {f"#{element['id']}" for element in page.select("[id]")}
    assert all(link["href"] in targets or link["href"].startswith("https://") for link in page.select("a[href]"))
    assert all(len(picture["alt"]) > 15 and "No description" not in picture["alt"] for picture in page.select("img"))
    assert page.select("details.code") and not page.select("details[open]")
    assert len(page.select_one("h1 + #answer").get_text()) > 30
    assert page.select_one("#answer + figure img")
    assert name not in MEASURING or "Measured on" in page.select_one("figure figcaption").get_text()
    if name in MEASURING and len(stored := lab.read_run(ROOT / "data/reference" / name).findings):
        pd.testing.assert_frame_equal(
            pd.read_csv(report.with_name("findings.csv")), stored, check_dtype=False, rtol=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name not in LESSONS])
def test_smoke_runs_and_gives_no_verdict(tmp_path, marked, name):
    """What the server answers with yes or no, such as whether a replay did the log's work, holds at any size."""
    done = innolab("run", name, "-p", "profile", "smoke", "-p", "run_dir", tmp_path, env=marked)
    assert done.returncode == 0, done.stdout + done.stderr
    if name == "index_review":  # it only counts, so it has no trials
        changed = lab.read_run(tmp_path).table("indexes").query("action != 'keep'")
        assert changed[["table", "columns", "action"]].to_numpy().tolist() == [["orders", "customer_id, placed", "add"]]
    elif name in MEASURING:
        run = lab.read_run(tmp_path)
        estimated = run.findings[
            run.findings.measured.notna() | ~run.findings.answer.isin(["yes", "no", "harmful", "harmless"])
        ]
        assert len(run.trials) and run.failed.empty and set(estimated.verdict) <= {"inconclusive", "not_testable"}
        assert set(run.findings.figure_id.dropna()) == {
            key for key, row in articles.figures().items() if row["notebook"] == name
        }


@pytest.mark.slow
@pytest.mark.parametrize("figure_id", articles.figures())
def test_every_figure_replays_from_its_own_cells(tmp_path, figure_id):
    notebook = notebooks.load(articles.figure(figure_id)["notebook"])
    notebooks.only_for(notebook, figure_id)
    execute_here(notebook, tmp_path, mode="replay", figure=figure_id)
    assert len(pd.read_csv(tmp_path / f"figures/{figure_id}.csv")) > 1
    assert all((tmp_path / f"figures/{figure_id}.{kind}").stat().st_size > 5000 for kind in ("png", "svg"))
    picture, text = ((tmp_path / f"figures/{figure_id}.{kind}").read_text() for kind in ("svg", "txt"))
    verdicts = pd.read_csv(tmp_path / "findings.csv").query("figure_id == @figure_id").verdict
    for words in (articles.citation(figure_id)[:15], "Measured on", *verdicts.str.replace("_", " ").str.upper()):
        assert words in text and words not in picture
    assert figure_id in set(pd.read_csv(tmp_path / "findings.csv").figure_id)
    ratios = pd.read_csv(ROOT / "data/articles/effects.csv").query("figure_id == @figure_id and unit == 'ratio'")
    shows_speed = "not_testable" not in set(verdicts) or figure_id == "3.6m-mitigations"  # and not only a trace
    assert all((f"The article's: {value:.3g}." in text) == shows_speed for value in ratios.value)


def other_boot(folder, **changes):
    """The reference run as if it had been made under another kernel command line, and had been half as fast again."""
    shutil.copytree(ROOT / "data/reference/mitigations", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    for host in manifest["hosts"].values():
        host.update({"mitigations": dict.fromkeys(host["mitigations"], "Vulnerable"), **changes})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    pd.read_csv(folder / "trials.csv").eval("qps = qps * 1.5").to_csv(folder / "trials.csv", index=False)
    return str(folder)


def on_mitigations(**values):
    notebook = notebooks.load("mitigations")
    notebooks.only_for(notebook, "3.6m-mitigations")
    return execute_here(notebook, mode="replay", **values)["study"].finish().loc["3.6m-mitigations"]


def test_mitigations_are_compared_in_the_logs_of_two_boots(tmp_path):
    for boot, speed in (("on", 1000), ("mitigations=off", 1500), ("other", 1500)):
        rows = [f"{threads},{speed * threads + 3 * repeat}" for repeat in range(5) for threads in (1, 4)]
        (tmp_path / f"{boot}.csv").write_text("\n".join(["threads,qps", *rows]))
    lab.import_logs(tmp_path / "on.csv", tmp_path / "imported")
    finding = on_mitigations(compare_with=[str(tmp_path / "mitigations=off.csv"), str(tmp_path / "imported")])
    assert (finding.verdict, finding.match) == ("reproduced", "size") and finding["here [95%]"].startswith("1.5 [")
    with pytest.raises(lab.LabError, match="Put the word off"):
        on_mitigations(compare_with=[str(tmp_path / "on.csv"), str(tmp_path / "other.csv")])


def test_one_boot_gives_no_verdict_with_or_without_per_process_controls(tmp_path):
    shutil.copytree(ROOT / "data/reference/mitigations", tmp_path / "run")
    trials = pd.read_csv(tmp_path / "run/trials.csv").query("speculation.isna() or speculation == 'none'")
    trials.to_csv(tmp_path / "run/trials.csv", index=False)
    for finding in (on_mitigations(), on_mitigations(run_dir=str(tmp_path / "run"))):
        assert finding.verdict == "not_testable" and "one boot" in finding.why and not finding["here [95%]"]


def test_mitigations_are_compared_across_boots(tmp_path):
    def compare(folder):
        return on_mitigations(compare_with=folder)

    finding = compare(other_boot(tmp_path / "off"))
    assert finding.verdict == "reproduced" and finding["here [95%]"].startswith("1.5 [")
    assert "single boot" in finding.why
    with pytest.raises(lab.LabError, match="differs in its hardware"):
        compare(other_boot(tmp_path / "elsewhere", cpus=224))
    with pytest.raises(lab.LabError, match="same mitigations"):
        compare(str(ROOT / "data/reference/mitigations"))


def test_without_sysbench_the_python_client_is_the_heavy_one(tmp_path):
    shutil.copytree(ROOT / "data/reference/socket_vs_tcp", tmp_path / "run")
    pd.read_csv(tmp_path / "run/trials.csv").query("driver != 'sysbench'").to_csv(
        tmp_path / "run/trials.csv", index=False
    )
    notebook = notebooks.load("socket_vs_tcp")
    notebooks.only_for(notebook, "500k-client-cost")
    (finding,) = execute_here(notebook, mode="replay", run_dir=str(tmp_path / "run"))["study"].finish().itertuples()
    assert finding.verdict == "reproduced" and "pymysql stand in" in finding.why


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_committed_notebook_has_its_outputs_and_nothing_local(name):
    text = (ROOT / "notebooks" / f"{name}.ipynb").read_text()
    assert "image/png" in text and '"stderr"' not in text and len(text) < 1_500_000
    assert not re.search(r"""[\s"'=(]/(root|home|work|tmp)/\w""", text)


def names_set(cell):
    statements = [node for node in ast.parse(cell).body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_no_cell_overwrites_a_parameter(name):
    """The cell that opens the study would take the new value for the user's, when it is run again."""
    cells = [cell for cell in notebooks.load(name).cells if cell.cell_type == "code"]
    assert not set(assigned(cells[0].source)) & set().union(*(names_set(cell.source) for cell in cells[1:]))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_parameters_cell_shows_the_values_that_run(name, monkeypatch):
    """If it showed another value than its reference run or its declaration, no other profile would reach it."""
    notebook, shown = notebooks.load(name), {}
    exec(next(cell.source for cell in notebook.cells if cell.cell_type == "code"), {}, shown)
    notebook.cells = notebook.cells[
        : next(n for n, cell in enumerate(notebook.cells) if "lab.Study(" in cell.source) + 1
    ]
    declared, resolve = {}, parameters.resolve
    monkeypatch.setattr(parameters, "resolve", lambda given, names: declared.update(given) or resolve(given, names))
    execute_here(notebook, mode="replay")
    assert shown == {key: declared[key].quick for key in shown}


def test_the_links_in_notebooks_and_runbooks_lead_somewhere():
    pages = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("runbooks/*.md")]}
    for name, path in notebooks.studies().items():
        pages[path] = "\n".join(cell.source for cell in notebooks.load(name).cells if cell.cell_type == "markdown")
    for path, text in pages.items():
        for file, heading in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            headings = re.findall(r"^#+ (.*)", pages.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}
            assert target.exists() and heading in {"", *anchors}, (path.name, file, heading)


def test_the_articles_effects_are_numbers_with_units():
    effects = pd.read_csv(ROOT / "data/articles/effects.csv")
    assert effects.notna().all(axis=None) and effects.value.dtype == float
    assert not effects.duplicated(["figure_id", "label"]).any()
    numbered = {key for key, row in articles.figures().items() if re.search(r"\d[KM%]|\d{3}", row["article_states"])}
    assert numbered <= set(effects.figure_id) <= set(articles.figures())
    with pytest.raises(lab.LabError, match="It states: TCP"):
        articles.effect("3.6m-socket", "a label that is not there")


def test_the_scoreboard_matches_the_reference_findings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    tool = runpy.run_path(ROOT / "tools/scoreboard.py")
    assert (ROOT / "runbooks/scoreboard.md").read_text() == tool["page"]()
    assert (ROOT / "README.md").read_text() == tool["readme"]()


def test_the_methods_figures_match_the_reference_run():
    assert (ROOT / "runbooks/method.md").read_text() == runpy.run_path(ROOT / "tools/instrument.py")["page"]()


def test_the_api_page_lists_the_public_names():
    page = (ROOT / "runbooks/api.md").read_text()
    assert [name for name in lab.__all__ if not re.search(rf"`{name}\b", page) or not getattr(lab, name)] == []


def test_the_api_page_lists_every_counter():
    section = (ROOT / "runbooks/api.md").read_text().partition("## Counters")[2].partition("\n## ")[0]
    assert {*metrics.GAUGES, *metrics.TOTALS} - set(re.findall(r"\w+", section)) == set()


def test_the_architecture_page_names_every_package():
    page = (ROOT / "runbooks/architecture.md").read_text()
    packages = [path.parent.name for path in (ROOT / "lib/innolab").glob("*/**/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in page] == []


def test_the_data_stays_small():
    assert sum(path.stat().st_size for path in (ROOT / "data/reference").rglob("*")) < 40e6
