"""What was written against the release, and what it stored, works on today's lib."""

import inspect
import json
import os
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, execute_here, require

RELEASE = "54f7a88e7446fb3a33b05c3643514c018b0ff52f"
MEASURED = [
    *("00_innodb_tour", "code_layout", "flushing_tuning", "harness_check", "hot_mutexes", "mitigations"),
    *("scalability", "socket_vs_tcp", "trx_list_contention", "tuning_session"),
]
LEAVE_OPEN = """
import json, sys, matplotlib
matplotlib.use("Agg")
namespace = {}
for cell in json.load(open(sys.argv[1]))["cells"]:
    if cell["cell_type"] == "code" and "study.finish()" not in (source := "".join(cell["source"])):
        exec(source, namespace)
        namespace |= {"profile": "smoke"} if "parameters" in cell["metadata"].get("tags", []) else {}
"""
SIGNATURES = """
import inspect, json, innolab as lab
things = {name: getattr(lab, name) for name in lab.__all__}
things |= {f"{name}.{part}": getattr(kind, part) for name, kind in things.items() if inspect.isclass(kind)
           for part in vars(kind) if not part.startswith("_")}
print(json.dumps({name: list(inspect.signature(thing).parameters) if callable(thing) and name != "LabError" else []
                  for name, thing in things.items()}))
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    require(archive.returncode and "this copy lacks the release's commit")
    (home := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", home], input=archive.stdout, check=True)
    monkeypatch.setenv("INNOLAB_HOME", str(home))
    return home


def on_its_own_lib(release, *arguments):
    environment = os.environ | {"PYTHONPATH": str(release / "lib")}
    done = subprocess.run([sys.executable, "-c", *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def notebook(home, name):
    return nbformat.read(home / "notebooks" / f"{name}.ipynb", as_version=4)


def test_its_names_and_arguments_are_still_there(release):
    for name, parameters in json.loads(on_its_own_lib(release, SIGNATURES)).items():
        thing = lab
        for part in name.split("."):
            thing = getattr(thing, part)
        if parameters:
            assert [one for one in inspect.signature(thing).parameters if one in parameters] == parameters, name


def test_its_notebook_parameters_are_still_there(release):
    from innolab.cli import notebooks
    from innolab.study.parameters import assigned_names

    for name in (*MEASURED, "compare_runs"):
        cells = [cell for cell in notebook(release, name).cells if "parameters" in cell.metadata.get("tags", [])]
        notebooks.check(notebook(ROOT, name), dict.fromkeys(assigned_names(cells[0].source)))


def test_its_run_folders_open_whole(release):
    for name in MEASURED:
        folder = release / "data/reference" / name
        run, stored = lab.read_run(folder), pd.read_csv(folder / "trials.csv")
        pd.testing.assert_frame_equal(run.trials[list(stored)], stored)
        for table in ("intervals", "metrics", "latency", "findings"):
            assert len(run.table(table)) == len(pd.read_csv(folder / f"{table}.csv")), (name, table)


@pytest.mark.parametrize("name", [*MEASURED, "compare_runs"])
def test_its_notebooks_replay(release, name):
    findings = execute_here(notebook(release, name), mode="replay")["study"].finish()
    if name in MEASURED:
        assert len(findings) == len(lab.read_run(release / "data/reference" / name).findings)


def test_a_tuning_session_that_it_left_open_comes_back(release):
    on_its_own_lib(release, LEAVE_OPEN, str(release / "notebooks/tuning_session.ipynb"))
    (folder,) = release.glob("data/runs/tuning_session/*")
    before = pd.read_csv(folder / "trials.csv")
    execute_here(notebook(release, "tuning_session"), profile="smoke")
    assert lab.read_run(folder).manifest["finished"] and pd.read_csv(folder / "trials.csv").equals(before)

    execute_here(notebook(ROOT, "tuning_session"), profile="smoke", run_dir=str(folder))
    tries, run = before[before.experiment.str.startswith("try")], lab.read_run(folder)
    assert set(tries.trial_id) <= set(run.superseded.trial_id)  # today's notebook has another example as its baseline
    assert run.manifest["finished"] and len(run.trials)
