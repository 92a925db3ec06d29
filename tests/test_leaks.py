"""A value in typed SQL is in nothing that a run stores or prints, and a sandbox does not outlive its process."""

import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import innolab as lab
from helpers import innolab, wait_until
from innolab.store import request

CHANGE = "UPDATE books SET title = 'canary', shelf = 7654321 WHERE id = 1"
STUDY = """
import os, pandas as pd, innolab as lab
study = lab.Study("typed", globals(), change_sql=lab.Parameter("", raw=True), setup_sql=lab.Parameter("", raw=True))
p = study.parameters
print("Length:", study.record("seen", lambda: pd.DataFrame({"length": [len(p.change_sql)]})).length[0])
assert not os.environ.get("FAIL")
study.finish()
"""


@pytest.mark.slow
def test_typed_sql_is_in_no_file_of_a_run_that_fails_resumes_and_is_replayed(tmp_path, marked):
    edited = 'mode = "run"\nrun_dir = ""\nchange_sql = ""\nsetup_sql = """DO \'é\',\n  \'canary\'"""  # the dump'
    cells = [nbformat.v4.new_code_cell(edited, metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(STUDY)]
    metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), notebook := tmp_path / "typed.ipynb")
    (home := tmp_path / "home").mkdir()

    def run(*more, change=CHANGE, **variables):
        given = ["-p", "run_dir", home / "run", "-p", "change_sql", change, *more]
        done = innolab("run", notebook, *given, env=marked | variables | {"INNOLAB_HOME": str(home)}, cwd=home)
        stored = "".join(path.read_text() for path in home.rglob("*") if path.is_file())
        assert "# the dump" in stored and request.TYPED in stored
        assert not [value for value in ("canary", "7654321") if value in stored + done.stdout + done.stderr]
        return done.stdout + done.stderr

    assert "AssertionError" in run(FAIL="1")
    assert "other parameters" in run(change=CHANGE.replace("id = 1", "id = 2"))
    assert "Resuming" in run() and f"Length: {len(CHANGE)}" in (home / "run/report.html").read_text()
    replayed = run("-p", "mode", "replay")
    assert "Report:" in replayed and "ignored" not in replayed


def test_only_the_names_of_files_are_kept_of_sql_for_a_users_database(tmp_path):
    (named := tmp_path / "my change.sql").touch()
    kept = {"change_sql": f"{named}, gone.sql", "setup_sql": ["dump.sql.gz"], "workload": {"a.sql": 2}}
    assert request.anonymous(kept) == kept
    assert request.anonymous({"workload": "SELECT 1;"}) == {"workload": "SELECT 1;"}  # which a replay compares
    typed = {"change_sql": "CALL fix(7654321)", "setup_sql": ["DO 1", "7654321"], "workload": {"DO 7654321;": 1}}
    assert "7654321" not in str(request.anonymous(typed))


@pytest.mark.parametrize("sql", ["REPLACE INTO t VALUES (1, 'canary')", "CALL fix(1)", "UPDTE t SET a = 'canary'"])
def test_typed_sql_is_never_quoted_as_a_missing_file(sql):
    (part,) = lab.sql_data(sql).parts
    assert [statement for _, statement in part()] == [sql]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_private_folder_goes_when_its_process_is_killed(tmp_path, marked, number):
    code = (
        "from innolab.servers import workspace\n"
        "with workspace.private_folder() as folder:\n"
        "    (folder / 'binlog').write_text('canary')\n"
        "    print(folder, (folder / 'run').resolve(), sep='\\n', flush=True)\n"
        "    input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": marked | {"INNOLAB_CACHE": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **options) as process:
        folders = [Path(process.stdout.readline().strip()) for _ in range(2)]
        assert (folders[0] / "binlog").exists() and folders[1].is_dir()
        process.send_signal(number)
        wait_until(lambda: not any(map(Path.exists, folders)))
