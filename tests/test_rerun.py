"""A notebook is worked in by changing a cell and running it again. These tests do that on a real kernel."""

import os
import re
from dataclasses import dataclass, field

import nbformat
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel

import innolab as lab
from helpers import ROOT, innolab, leftovers, wait_until

pytestmark = pytest.mark.slow


PARAMETERS = 'mode = "run"\nrun_dir = ""\nthreads = 2'
OPEN = """import pandas as pd
import innolab as lab
study = lab.Study("edits", globals(), threads=lab.Parameter(1))
p = study.parameters"""
BRIEF = """brief = dict(threads=p.threads, engine="mysql-5.5", repeats=1, seconds=0.2, warmup_s=0)
brief["data"] = lab.sbtest(8, 1000)"""
PROBE = """step = 1
def probe(server):
    yield
    return {"trials": {"seen": step + 0}}"""
MEASURE = """options = dict(settings={"back_log": 50}, workload="query.sql", probes=[probe])
run = study.measure("load", [{"size": 1}], **options, **brief)
print("seen", *run.trials.seen)"""
RECORD = """rows = 1
def observe():
    with lab.sandbox("mysql-5.5", lab.sbtest(8, 1000)) as server:
        return server.sql(f"SELECT COUNT(*) AS n FROM sbtest1 WHERE id <= {rows}")
print("counted", study.record("count", observe).n.item())"""
CLAIM = 'study.claim("fast", lab.mean(run.trials.qps));'


@dataclass
class Reply:
    text: str = ""
    shown: list = field(default_factory=list)
    traceback: list = field(default_factory=list)


class Kernel:
    """As JupyterLab's server starts one."""

    def __init__(self, home, environment):
        self.home = home
        self.environment = environment | {"INNOLAB_HOME": str(home), "JPY_SESSION_NAME": "notebook.ipynb"}
        self.start()

    def start(self):
        self.manager, self.client = start_new_kernel(cwd=self.home / "notebooks", env=self.environment)

    def stop(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def attempt(self, cell, when_shown=lambda text: None, cell_id=None):
        self.client.session.metadata = {"cellId": cell_id} if cell_id else {}
        reply = Reply()

        def hear(message):
            content = message["content"]
            reply.text += content.get("text", "")
            reply.traceback += content.get("traceback", [])
            reply.shown.append(content.get("data", {}).get("text/html", ""))
            when_shown(reply.shown[-1])

        self.client.execute_interactive(cell, output_hook=hear, timeout=600, stop_on_error=False)
        return reply

    def run(self, *cells):
        replies = [self.attempt(cell) for cell in cells]
        assert not [reply.traceback for reply in replies if reply.traceback]
        return "".join(reply.text for reply in replies)

    def folders(self):
        return sorted(self.home.glob("data/runs/*/*"))


@pytest.fixture
def kernel(tmp_path, marked):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/query.sql").write_text("SELECT 1;\n")
    kernel = Kernel(tmp_path, marked)
    yield kernel
    kernel.stop()


def test_each_kind_of_change_to_an_experiment_measures_it_again(kernel):
    assert "seen 1" in kernel.run(PARAMETERS, OPEN, BRIEF, PROBE, MEASURE)
    (folder,) = kernel.folders()
    commented = PROBE.replace("    yield", "    # a remark changes nothing\n\n    yield")
    assert re.search(r"read 1 stored trial, measured on \d{4}-.* UTC", kernel.run(commented, MEASURE))

    cell = MEASURE
    for what, old, new in (("arms", '"size": 1', '"size": 2'), ("settings", "50", "60")):
        assert f"load has changed ({what})" in kernel.run(cell := cell.replace(old, new))
    (kernel.home / "notebooks/query.sql").write_text("SELECT 2;\n")
    assert "load has changed (workload)" in kernel.run(cell)
    assert "seen 11\n" in kernel.run(PROBE.replace("+ 0", "+ 10"), cell)
    assert "seen 15\n" in kernel.run("step = 5", cell)

    run = lab.read_run(folder)
    assert run.superseded.seen.tolist() == [1, 1, 1, 1, 11] and run.trials.seen.tolist() == [15]
    assert set(run.latency.trial_id) == {6} and set(pd.read_csv(folder / "latency.csv").trial_id) == {1, 2, 3, 4, 5, 6}


def test_a_recorded_function_is_called_again_when_it_or_what_it_reads_changes(kernel):
    kernel.run(PARAMETERS, OPEN)
    first = kernel.attempt(RECORD)
    assert "counted 1" in first.text and any("count: recording" in text for text in first.shown)
    assert "read the stored table, recorded on" in kernel.run(RECORD)
    assert "counted 500" in kernel.run(RECORD.replace("rows = 1", "rows = 500"))
    assert "counted 499" in kernel.run(RECORD.replace("rows = 1", "rows = 500").replace("<=", "<"))
    kept = kernel.folders()[0].glob("superseded/count*.csv")
    assert sorted(pd.read_csv(path).n.item() for path in kept) == [1, 500]


def test_a_finished_run_is_left_as_it_is(kernel):
    kernel.run(PARAMETERS, OPEN, BRIEF, PROBE, MEASURE, CLAIM, "study.finish();")
    (finished,) = kernel.folders()
    before = {name: (finished / name).read_text() for name in ("findings.csv", "trials.csv")}
    kernel.run(MEASURE, CLAIM)
    assert kernel.folders() == [finished]

    said = kernel.run(MEASURE.replace("50", "60"))
    _, copy = kernel.folders()
    assert copy.name in said and "withdrawn: 1" in said and lab.read_run(copy).findings.empty
    kernel.run(CLAIM, "study.finish();")
    assert {name: (finished / name).read_text() for name in before} == before
    run = lab.read_run(copy)
    assert run.findings.measured.item() == pytest.approx(run.trials.qps.item(), rel=1e-4) and len(run.superseded) == 1


def test_a_changed_parameter_names_the_cell_to_run_again(kernel):
    kernel.run(PARAMETERS, OPEN, BRIEF, PROBE, MEASURE, PARAMETERS.replace("2", "3"))
    (line,) = kernel.attempt(MEASURE).traceback
    assert "threads has changed" in line and "Run cell [2]" in line
    kernel.run(OPEN)
    (line,) = kernel.attempt(MEASURE).traceback
    assert "begins `brief = dict(" in line
    kernel.run(BRIEF, MEASURE)
    assert "does not see this new value of threads" in kernel.run("threads = 9", MEASURE)
    assert sorted(lab.read_run(folder).trials.threads.item() for folder in kernel.folders()) == [2, 3]


def test_stop_gives_one_line_and_the_cell_carries_on(kernel):
    kernel.run(PARAMETERS, OPEN, BRIEF, "brief |= {'repeats': 2, 'seconds': 2}", PROBE)
    stopped = kernel.attempt(MEASURE, lambda text: "1 of 2 trials" in text and kernel.manager.interrupt_kernel())
    assert len(stopped.traceback) == 1 and stopped.traceback[0].startswith("Stopped.")
    wait_until(lambda: not leftovers(kernel.environment["INNOLAB_TEST_MARK"], "mysqld"))
    said = kernel.run(MEASURE)
    assert "read 1 stored trial" in said and "seen 1 1" in said


def test_after_a_changed_parameter_and_stop_the_claim_cell_stores_nothing(kernel):
    longer = "brief['seconds'] = p.threads - 1.8"
    kernel.run(
        PARAMETERS, OPEN, BRIEF, longer, PROBE, MEASURE, CLAIM, PARAMETERS.replace("2", "60"), OPEN, BRIEF, longer
    )
    stopped = kernel.attempt(MEASURE, lambda text: "0 of 1 trials" in text and kernel.manager.interrupt_kernel())
    assert stopped.traceback[0].startswith("Stopped.")
    for cell in (CLAIM, 'study.observe("fast", run.trials.qps.min() > 0)', 'study.figure("speed", run.trials)'):
        (line,) = kernel.attempt(cell).traceback
        assert "earlier measurement of load" in line
    runs = sorted(map(lab.read_run, kernel.folders()), key=lambda run: len(run.trials))
    assert [(len(run.trials), len(run.findings)) for run in runs] == [(0, 0), (1, 1)]


def test_a_cell_that_is_run_again_takes_back_what_it_claimed_before(kernel):
    kernel.run(PARAMETERS, OPEN)
    for cell_id, size in (("a", 16), ("b", 64), ("a", 32)):
        assert not kernel.attempt(f"study.observe('{size} MB is enough', True)", cell_id=cell_id).traceback
    assert lab.read_run(kernel.folders()[0]).findings.claim.tolist() == ["64 MB is enough", "32 MB is enough"]


def first_study():
    """The two cells of the runbook."""
    return re.findall(r"```python\n(.*?)```", (ROOT / "runbooks/adding-a-study.md").read_text(), re.DOTALL)[:2]


def test_the_first_study_pairs_its_arms_and_adds_repeats(kernel):
    parameters, study = first_study()
    brief = study.replace('"sweep", arms', '"sweep", arms, seconds=0.2, warmup_s=0, engine="mysql-5.5"')
    said = kernel.run(
        parameters,
        brief.replace("globals())", "globals(), minutes=lab.Parameter(9.0))").replace(
            "arms, seconds", "arms, precision=9, seconds"
        ),
    )
    (folder,) = kernel.folders()
    run = lab.read_run(folder)
    assert "paired slices" in said and run.trials.groupby(["threads", "innodb_adaptive_hash_index"]).size().min() == 5
    used = [run.manifest["servers"][key]["settings"]["innodb_adaptive_hash_index"] for key in run.trials.server_id]
    assert used == ["ON" if level else "OFF" for level in run.trials.innodb_adaptive_hash_index]
    expected = lab.ratio(run.trials, "qps", {"innodb_adaptive_hash_index": True}, {"innodb_adaptive_hash_index": False})
    assert run.findings.measured.item() == pytest.approx(expected.value, rel=1e-4) and run.findings.answer.item()
    assert len(list(folder.glob("figures/*.png"))) == 1


def test_the_first_study_runs_as_written_from_the_command_line_and_replays(tmp_path):
    parameters, study = first_study()
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(study)]
    cells.append(nbformat.v4.new_code_cell('study.answer(f"It ran with <{threads}>.")'))
    language = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=language), path := tmp_path / "first.ipynb")
    for words in (["-p", "profile", "smoke", "-p", "threads", "3"], ["-p", "mode", "replay"]):
        done = innolab(
            "run", path, "-p", "run_dir", tmp_path / "run", *words, env=os.environ | {"INNOLAB_HOME": str(tmp_path)}
        )
        assert done.returncode == 0 and "It ran with <[3]>." in done.stdout, done.stdout + done.stderr
    run = lab.read_run(tmp_path / "run")
    assert run.manifest["finished"] and run.trials.threads.tolist() == [3, 3]
    assert '<p id="answer">It ran with &lt;[3]&gt;.</p>' in (tmp_path / "run/report.html").read_text()


def test_a_run_in_jupyterlab_gets_its_report_with_no_answer_from_earlier_data(kernel):
    figure = 'run.trials.plot("seen", "qps"); study.figure("speed", run.trials, "A <b>note</b>.")'
    answer = 'study.answer(f"It saw <{run.trials.seen.item()}>.", "speed")'
    assert "Report: data/runs" in kernel.run(PARAMETERS, OPEN, BRIEF, PROBE, MEASURE, figure, answer, "study.finish()")
    page = (kernel.folders()[0] / "report.html").read_text()
    assert '<p id="answer">It saw &lt;1&gt;.</p>' in page and "A &lt;b&gt;note" in page and "image/png" in page
    kernel.run("step = 2", MEASURE, "study.finish()")
    assert "It saw" not in (kernel.folders()[-1] / "report.html").read_text()


def test_a_finished_tuning_session_comes_back_after_a_restart(kernel):
    notebook = nbformat.read(ROOT / "notebooks/tuning_session.ipynb", as_version=4)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    cells[0] = cells[0].replace('"quick"', '"smoke"')
    printed = kernel.run(*cells).rpartition("set run_dir to ")[2].splitlines()[0]
    (folder,) = kernel.folders()
    assert os.path.samefile(kernel.home / printed, folder)
    before = (folder / "trials.csv").read_text()
    kernel.stop()
    kernel.start()
    assert "opened again" in kernel.run(*cells)
    assert kernel.folders() == [folder] and (folder / "trials.csv").read_text() == before
