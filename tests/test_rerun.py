"""A notebook is worked in by changing a cell and running it again. These tests do that on a real kernel."""

import os
import random
import re
from collections import Counter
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
study = lab.Study("edits", globals(), threads=lab.Parameter())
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
        self.notebook = home / "notebooks/notebook.ipynb"
        self.environment = environment | {"INNOLAB_HOME": str(home), "JPY_SESSION_NAME": str(self.notebook)}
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

    def save(self, *cells):
        code = [nbformat.v4.new_code_cell(cell) for cell in cells]
        code[0].metadata["tags"] = ["parameters"]
        title = nbformat.v4.new_markdown_cell("# The title")
        language = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=[title, *code], metadata=language), self.notebook)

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


WALKED = [
    "size = {size}",
    """import os, time
import pandas as pd
import innolab as lab
study = lab.Study("walk", globals())
def wait_for_stop():
    while os.path.exists("hold"):
        time.sleep(0.05)""",
    "shared = 100 * size + 10 * {shared}",
    """def probe(server):
    wait_for_stop()
    yield
    return dict(trials=dict(seen=int(server.sql("SELECT @@back_log AS n").n.item())))
brief = dict(engine="mysql-5.5", data=lab.sbtest(8, 1000), repeats=1, seconds=0.05, warmup_s=0, probes=[probe])
a = study.measure("a", [dict(back_log=shared + {a})], **brief).trials""",
    'study.claim(f"a is {{a.seen.item()}}", lab.mean(a.seen))',
    'b = study.record("b", lambda: wait_for_stop() or pd.DataFrame(dict(seen=[shared + {b}])))',
    'study.claim(f"b is {{b.seen.item()}}", lab.mean(b.seen))',
    'study.answer(f"The sum is {{a.seen.item() + b.seen.item()}}.")',
    "study.finish()",
]
EDITS, ASKS, CLAIMS = {"size": 0, "shared": 2, "a": 3, "b": 5}, {3: "a", 5: "b"}, {4: "a", 6: "b"}


class Walk:
    """Someone at work in that notebook, and what the two rules say about it."""

    def __init__(self, kernel):
        self.kernel, self.values, self.seen = kernel, dict.fromkeys(EDITS, 1), Counter()
        self.folder, self.stale = None, set()
        self.reports = {}  # by folder, the notebook's values when it was written
        self.save()
        self.run_from(0)

    def save(self):
        self.saved = dict(self.values)
        self.kernel.save(*(cell.format(**self.values) for cell in WALKED))

    def restart(self):
        self.kernel.stop()
        self.kernel.start()
        self.run_from(0)

    def run_from(self, first):
        done = all(self.run(number) for number in range(first, len(WALKED) - 1))
        assert done or first, "Run All always works"

    def run(self, number, stop=False):
        hold, pressed = self.kernel.home / "notebooks/hold", []

        def press(text):
            if stop and not pressed and ("0 of 1 trials" in text or "recording" in text):
                pressed.append(self.kernel.manager.interrupt_kernel())

        if stop:
            hold.touch()
        reply = self.kernel.attempt(WALKED[number].format(**self.values), press, cell_id=str(number))
        hold.unlink(missing_ok=True)
        assert all(line.startswith(("LabError", "Stopped")) for line in reply.traceback), reply.traceback
        self.seen.update(stopped=len(pressed))
        if named := re.findall(r"(?:stored in|run in|a copy,) (\S+)", reply.text):
            self.folder = self.kernel.home / named[-1]
        self.follow(number, not reply.traceback)
        self.check()
        return not reply.traceback

    def follow(self, number, done):
        if number == 0:
            self.size = self.values["size"]
        elif number == 1:
            self.asked, self.stale = {}, {"a", "b"}
        elif number == 2:
            self.shared = 100 * self.size + 10 * self.values["shared"]
        elif name := ASKS.get(number):
            form = self.shared + self.values[name]
            if name in self.asked and (form != self.asked[name] or not done):
                self.stale |= set(list(self.asked)[list(self.asked).index(name) :])
            if done:
                self.asked[name] = form
                self.stale.discard(name)
        elif (name := CLAIMS.get(number)) in self.stale:
            assert not done, f"{name} is not current, and bears a finding"
            self.seen[f"{name} refused"] += name in self.asked
        elif number == len(WALKED) - 1:
            self.seen["report" if done else "report refused"] += 1
            if done:
                self.reports[self.folder] = self.saved
                assert (self.folder / "report.html").exists()

    def check(self):
        for folder in self.kernel.folders():
            run = lab.read_run(folder)
            held = {"a": list(run.trials.get("seen", [])), "b": list(run.table("b").get("seen", []))}
            claims = dict(claim.split(" is ") for claim in run.findings.claim)
            assert all(held[name] == [int(value)] for name, value in claims.items())
            if run.manifest["finished"] or (folder / "report.html").exists():
                values, page = self.reports[folder], (folder / "report.html").read_text()
                clean = {name: 100 * values["size"] + 10 * values["shared"] + values[name] for name in "ab"}
                assert claims == {name: str(value) for name, value in clean.items()}
                assert f'"answer">The sum is {sum(clean.values())}.' in page and "The title" in page
            elif folder == self.folder:
                assert not self.stale & set(claims)

    def step(self, draw):
        kind = draw.choices(["edit", "cell", "down", "restart", "finish"], [9, 4, 5, 0.4, 1.2])[0]
        if kind == "edit":
            name = draw.choices(list(EDITS), [1, 2, 3, 3])[0]
            self.values[name] = self.values[name] % 3 + 1
            if draw.random() < 0.7:
                self.save()
            if draw.random() < 0.8:
                self.run(EDITS[name], stop=draw.random() < 0.5)
                for number in CLAIMS:
                    self.run(number)
        elif kind == "cell":
            self.run(draw.randrange(len(WALKED) - 1), stop=draw.random() < 0.3)
        elif kind == "down":
            self.run_from(draw.choice([0, 0, 2, 5]))
        elif kind == "restart":
            self.restart()
        else:
            self.run(len(WALKED) - 1)


def test_whatever_is_edited_stopped_or_run_again_what_is_stored_equals_a_clean_pass(kernel):
    walk, draw = Walk(kernel), random.Random(int(os.environ.get("WALK_SEED", 1)))
    assert walk.run(len(WALKED) - 1)
    for _ in range(40):
        walk.step(draw)
    walk.save()
    walk.restart()
    assert walk.run(len(WALKED) - 1)
    assert all(walk.seen[what] for what in ("stopped", "a refused", "b refused", "report refused")), walk.seen


def test_a_changed_parameter_names_the_cell_to_run_again_and_a_skipped_cell_gets_no_report(kernel):
    kernel.run(PARAMETERS, OPEN, BRIEF, PROBE, MEASURE, edited := PARAMETERS.replace("2", "3"))
    (line,) = kernel.attempt(MEASURE).traceback
    assert "threads has changed" in line and "the cell that calls lab.Study" in line
    kernel.run(OPEN)
    (line,) = kernel.attempt(CLAIM).traceback
    assert "earlier measurement of load" in line
    kernel.run(MEASURE, CLAIM)
    (line,) = kernel.attempt("study.finish()").traceback
    assert "notebook.ipynb is not where" in line
    kernel.save(edited, OPEN, BRIEF, PROBE, MEASURE, CLAIM)
    (line,) = kernel.attempt("study.finish()").traceback
    assert "load was measured with other threads" in line
    assert not [folder for folder in kernel.folders() if lab.read_run(folder).manifest["finished"]]


def test_stop_gives_one_line_and_the_cell_carries_on(kernel):
    kernel.run(PARAMETERS, OPEN, BRIEF, "brief |= {'repeats': 2, 'seconds': 2}", PROBE)
    stopped = kernel.attempt(MEASURE, lambda text: "1 of 2 trials" in text and kernel.manager.interrupt_kernel())
    assert len(stopped.traceback) == 1 and stopped.traceback[0].startswith("Stopped.")
    wait_until(lambda: not leftovers(kernel.environment["INNOLAB_TEST_MARK"], "mysqld"))
    kernel.save(PARAMETERS, OPEN, BRIEF, "brief |= {'repeats': 2, 'seconds': 2}", PROBE, MEASURE)
    assert "load was not measured to its end" in kernel.attempt("study.finish()").traceback[0]
    said = kernel.run(MEASURE)
    assert "read 1 stored trial" in said and "seen 1 1" in said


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


def test_a_finished_tuning_session_comes_back_after_a_restart(kernel):
    notebook = nbformat.read(ROOT / "notebooks/tuning_session.ipynb", as_version=4)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    cells[0] = cells[0].replace('"quick"', '"smoke"')
    kernel.save(*cells)
    printed = kernel.run(*cells).rpartition("set run_dir to ")[2].splitlines()[0]
    (folder,) = kernel.folders()
    assert os.path.samefile(kernel.home / printed, folder)
    before = (folder / "trials.csv").read_text()
    kernel.stop()
    kernel.start()
    assert "opened again" in kernel.run(*cells[:-1])
    assert kernel.folders() == [folder] and (folder / "trials.csv").read_text() == before
