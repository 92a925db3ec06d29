"""Setting runs side by side: which trials make an arm, and what the notebook concludes."""

import json
from pathlib import Path

import pandas as pd
import papermill
import pytest

import innolab as lab
from innolab.importing import gather_runs
from innolab.results import folder

ROOT = Path(__file__).parents[1]
LOGS = ROOT / "tests/fixtures/logs"
LOG = (LOGS / "sysbench-1.0.log").read_text()


def write_log(path, *runs):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(LOG.replace("threads: 8", f"threads: {n}").replace("399.87", f"{tps:.2f}") for n, tps in runs)
    )
    return path


def write_measured(path, kernel="6.1"):
    """A run folder in the shape that a study leaves, with two experiments."""
    plans = {"first": {"factors": ["transport", "threads"]}, "second": {"factors": ["threads"]}}
    folder.create(path, {"study": "mine", "experiments": plans, "hosts": {f"host-{kernel}": {"kernel": kernel}}})
    rows = [
        {"experiment": "first", "repeat": repeat, "transport": transport, "tps": speed * repeat}
        for repeat in (1, 2, 3)
        for transport, speed in (("tcp", 100), ("socket", 120))
    ] + [{"experiment": "second", "repeat": 1, "tps": 7}]
    trials = pd.DataFrame(rows).assign(trial_id=range(1, 8), status="ok", threads=8, host=f"host-{kernel}")
    folder.add_trials(path, {"trials": trials})
    return path


def test_each_log_is_an_arm_and_keeps_its_own_intervals(tmp_path):
    run = gather_runs(
        [write_log(tmp_path / "a/res.txt", (8, 100), (16, 150)), write_log(tmp_path / "b/res.txt", (8, 90))]
    )
    assert run.trials[["arm", "tps"]].to_numpy().tolist() == [["a/res.txt", 100], ["a/res.txt", 150], ["b/res.txt", 90]]
    assert run.intervals.groupby(["arm", "threads"]).size().tolist() == [3, 3, 3]
    assert not run.manifest["paired"]


def test_a_sweep_with_a_file_for_each_thread_count_is_one_arm(tmp_path):
    for threads in (1, 8):
        write_log(tmp_path / f"old/thr{threads}.log", (threads, 100))
    assert list(gather_runs([tmp_path / "old"]).trials["arm"]) == ["old", "old"]


@pytest.mark.parametrize("how", [{"by": ["run"]}, {"pattern": "{repeat}.log"}])
def test_files_can_be_pooled_as_repeats(tmp_path, how):
    for name, speeds in {"old": (100, 101, 99), "new": (200, 202, 198)}.items():
        for number, tps in enumerate(speeds, 1):
            write_log(tmp_path / f"{name}/{number}.log", (8, tps))
    folders = [tmp_path / "old", tmp_path / "new"]
    assert gather_runs(folders).trials["arm"].nunique() == 6
    ratio = lab.ratio(gather_runs(folders, **how).trials, "tps", {"arm": "new"}, {"arm": "old"}, paired=False)
    assert (ratio.value, ratio.n) == (pytest.approx(2), 3)
    assert 1.9 < ratio.low < 2 < ratio.high < 2.1


def test_the_arms_of_one_measured_run_stay_paired(tmp_path):
    run = gather_runs([write_measured(tmp_path / "one")])
    ratio = lab.ratio(run.trials, "tps", {"arm": "socket"}, {"arm": "tcp"}, run.manifest["paired"])
    assert (ratio.low, ratio.high) == pytest.approx((1.2, 1.2))
    assert "first, second" in run.manifest["notes"][0]


def test_separate_runs_are_unpaired_and_each_arm_has_its_own_facts(tmp_path):
    run = gather_runs([write_measured(tmp_path / "a"), write_measured(tmp_path / "b", "6.8")], experiment="second")
    assert {arm: facts["host"]["kernel"] for arm, facts in run.manifest["arms"].items()} == {"a": "6.1", "b": "6.8"}
    assert (list(run.trials["tps"]), run.manifest["paired"]) == ([7, 7], False)


@pytest.mark.parametrize(
    ("options", "cause"), [({"experiment": "third"}, "It has: first, second"), ({"by": ["disk"]}, "no column disk")]
)
def test_a_wrong_choice_is_explained(tmp_path, options, cause):
    with pytest.raises(lab.LabError, match=cause):
        gather_runs([write_measured(tmp_path / "one")], **options)


def test_the_notebook_gives_a_bare_ratio_for_single_runs_and_keeps_names_as_text(tmp_path, monkeypatch):
    name = "<img src=x> $\\oops$.log"
    runs = [write_log(tmp_path / "old.log", (8, 100), (16, 200)), write_log(tmp_path / name, (8, 110), (16, 250))]
    runs += [LOGS / "tpcc-new.log", LOGS / "innodb-status.txt"]
    (tmp_path / "out").mkdir()
    monkeypatch.setenv("INNOLAB_OUTPUT", str(tmp_path / "out"))
    executed = tmp_path / "executed.ipynb"
    parameters = {"runs": list(map(str, runs))}
    papermill.execute_notebook(ROOT / "notebooks/compare_runs.ipynb", executed, parameters, progress_bar=False)

    findings = pd.read_csv(tmp_path / "out/findings.csv")
    assert list(findings["measured"]) == [1.1, 1.25]
    assert findings["ci_low"].isna().all()
    assert {path.stem for path in (tmp_path / "out/figures").iterdir()} == {
        "throughput",
        "ratios",
        "time_series",
        "latency",
    }
    outputs = [output for cell in json.loads(executed.read_text())["cells"] for output in cell.get("outputs", [])]
    printed = "".join(line for output in outputs for line in output.get("text", []))
    assert "With one run per arm there is no interval" in printed
    assert "tpcc-new.log has no tps" in printed
    html = "".join(line for output in outputs for line in output.get("data", {}).get("text/html", []))
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html
