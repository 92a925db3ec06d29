import os
import subprocess
import sys

import nbformat
import pytest

import innolab as lab
from helpers import NOTEBOOKS, ROOT, innolab, write_study
from innolab.analysis import articles
from innolab.cli import report
from innolab.study.parameters import load_yaml, resolve


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run socket_vs_tcp -p threads abc", "threads takes whole numbers above zero, not 'abc'"),
        ("run socket_vs_tcp -p threads 1,024", "thousands separator"),
        ("run socket_vs_tcp -p treads 8", "Did you mean threads?"),
        ("run socket_vs_tcp -p engines mysql-84", "Unknown engine 'mysql-84'"),
        ("run socket_vs_tcp -p run_dir /proc/nowhere", "Cannot use /proc/nowhere as the run folder"),
        ("run socket_vs_tcp -p threads", "-p NAME VALUE"),
        ("run socket_vs_tpc", "Did you mean socket_vs_tcp?"),
        ("reproduce 3.6-socket", "The nearest is 3.6m-socket"),
    ],
)
def test_bad_input_gets_one_message(arguments, words):
    done = innolab(*arguments.split())
    assert done.returncode == 1 and words in done.stderr and len(done.stderr.splitlines()) == 1, done.stderr


@pytest.mark.slow
def test_plain_papermill_refuses_an_unknown_name(tmp_path):
    command = [
        sys.executable,
        "-m",
        "papermill",
        ROOT / "notebooks/socket_vs_tcp.ipynb",
        tmp_path / "out.ipynb",
        "-p",
        "treads",
        "8",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "Unknown parameter treads" in done.stderr


@pytest.mark.slow
def test_a_plan_that_cannot_fit_is_refused_with_the_figures(tmp_path):
    (values := tmp_path / "values.yml").write_text(
        f"profile: full\r\nwarehouses: 50000\r\ntests: [baseline]\r\nrun_dir: {tmp_path}/run\r\n", "utf-8-sig"
    )
    done = innolab("run", "flushing_tuning", "-f", values)
    assert done.returncode == 1 and "does not fit" in done.stderr and "GB of disk where this machine has" in done.stderr


@pytest.mark.real_disk
def test_reproduce_measures_only_what_its_figure_needs(tmp_path):
    done = innolab(
        "reproduce",
        "3.6m-socket",
        "--out",
        tmp_path / "out",
        "-p",
        "profile",
        "smoke",
        "-p",
        "run_dir",
        tmp_path / "run",
    )
    assert done.returncode == 0 and "over 3M to 3.4M" in done.stdout, done.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"3.6m-socket.{kind}" for kind in ("csv", "png", "svg", "txt")
    ]
    assert list(lab.read_run(tmp_path / "run").trials.experiment) == ["sweep", "sweep", "control", "control"]
    assert lab.read_run(tmp_path / "run").manifest["figure"] == "3.6m-socket"  # under which its replay runs the cells


def test_list_and_doctor():
    listed = innolab("list").stdout
    assert all(name in listed for name in [*NOTEBOOKS, *articles.figures()])
    said = innolab("doctor").stdout
    assert "yes  mysql-8.4" in said and ("yes  tracing" in said or not os.environ.get("CI"))


def test_clean_frees_the_cache_and_nothing_else(tmp_path, marked):
    for name in ("datasets/x/data", "mine/notes"):
        (tmp_path / name).mkdir(parents=True)
    assert innolab("clean", env=marked | {"INNOLAB_CACHE": str(tmp_path)}).returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_an_error_in_a_users_cell_shows_its_line_and_keeps_the_notebook(tmp_path):
    notebook = write_study(tmp_path / "tiny.ipynb", 0, "def share(n):\n    return 1 / n", "x = 1\nshare(0)")
    done = innolab("run", notebook, "-p", "run_dir", tmp_path / "run")
    assert "cell [4], line 2, with ZeroDivisionError" in done.stderr and "    return 1 / n\n" in done.stderr
    assert done.returncode == 1 and "ZeroDivisionError" in (tmp_path / "run/executed.ipynb").read_text()


@pytest.mark.slow
def test_a_report_that_could_not_be_written_is_written_the_next_time(tmp_path):
    obstacle = tmp_path / "run/report.html"
    notebook = write_study(tmp_path / "tiny.ipynb", 1, f"import os\nif os.getenv('BLOCK'): os.mkdir('{obstacle}')")
    command = ["run", notebook, "-p", "run_dir", tmp_path / "run"]
    assert "Cannot write" in innolab(*command, env=os.environ | {"BLOCK": "1"}).stderr
    obstacle.rmdir()
    done = innolab(*command)
    assert done.returncode == 0 and "read 1 stored trial" in done.stdout and obstacle.is_file()
    assert "holds a finished run" in innolab(*command).stderr


@pytest.mark.slow
def test_compare_runs_writes_into_its_run_dir_but_never_into_a_run(tmp_path):
    done = innolab("run", "compare_runs", "-p", "run_dir", tmp_path / "out")
    assert done.returncode == 0 and "faster: socket is faster than tcp" in done.stdout, done.stdout + done.stderr
    assert {"report.html", "findings.csv", "figures"} <= {path.name for path in (tmp_path / "out").iterdir()}
    lab.Study("test", {"run_dir": tmp_path / "run"})
    with pytest.raises(lab.LabError, match="holds a run"):
        lab.Study("compare_runs", {"run_dir": tmp_path / "run"}, measures=False)


def test_a_report_shows_no_account_or_host_from_the_parameters(tmp_path):
    notebook = nbformat.v4.new_notebook()
    source = '# Parameters\nserver = "mysql://ann@db.example/shop"\nthreads = [1, 8]\n'
    notebook.cells = [nbformat.v4.new_code_cell(source, metadata={"tags": ["injected-parameters"]})]
    report.write(notebook, tmp_path)
    for name in ("report.html", "executed.ipynb"):
        text = (tmp_path / name).read_text()
        assert "threads" in text and "ann@" not in text and "db.example" not in text


def test_levels_that_look_like_numbers_stay_apart():
    declared = {"releases": lab.Parameter(["8.0"]), "threads": lab.Parameter([1])}
    for text in ("8.1,8.10", "[8.1, 8.10]"):
        assert resolve(declared, {"releases": text})["releases"] == ["8.1", "8.10"]
    with pytest.raises(lab.LabError, match="thousands separator"):
        resolve(declared, load_yaml("threads: [1,024]"))
