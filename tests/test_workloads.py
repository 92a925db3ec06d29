import hashlib
import re
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import innolab as lab
from helpers import BRIEF
from innolab.workloads import catalog, datasets, parser, script, tpcc

SCRIPT = """-- it's a comment; :not_a_variable
\\set id random(7, 7)
SELECT c, ':id;' FROM sbtest:tables
 WHERE id = :id;

COMMIT"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "mine.sql").write_bytes(SCRIPT.replace("\n", newline).encode(encoding))
    (parsed,) = catalog.scripts(path, {"tables": 3})
    rendered = [(statement.line, sql) for statement, sql in parsed.render(Random(1))]
    assert rendered == [(3, "SELECT c, ':id;' FROM sbtest3\n WHERE id = 7"), (6, "COMMIT")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELECT 1;\nSELECT :x;", "line 2: :x has no value"),
        ("\\set x rand(1, 2)\nSELECT :x;", "line 1: cannot read the expression"),
        ("\\set x random(5, 1)\nSELECT :x;", "line 1: the range 5 to 1 is empty"),
        ("SELECT 1\n\\set x 1\nSELECT 2;", "line 1: this statement needs a ;"),
        ("SELECT 1;\nSELECT 'open;", "line 2: ' is never closed"),
        ("\\shell ls\nSELECT 1;", "line 1: expected"),
        ("SELECT 1;\n\\sleep :long ms", "line 2: :long is not an integer"),
        ("-- nothing\n", "holds no SQL"),
    ],
)
def test_a_mistake_names_its_line(text, words):
    with pytest.raises(lab.LabError, match=f"mine.sql.*{words}"):
        parser.parse(text, "mine", "mine.sql", {})


PIECES = [
    "\\set ",
    "\\sleep ",
    "\\gset",
    "\\draw x from ",
    "\\fresh",
    " ms",
    "x ",
    ":x",
    "random(",
    "random_zipfian(",
    "random_string(",
    "1",
    "0",
    ",",
    ")",
    "/",
    "-",
    "'",
    ";",
    "\n",
    "SELECT ",
    "--",
    "/*",
    "*/",
    "delimiter ",
    "t:x",
    "9" * 20,
]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_a_script_or_a_clear_error(text):
    with suppress(lab.LabError):
        steps = parser.parse(text, "fuzz", "fuzz", {}).steps
        assert any(isinstance(step, script.Statement) for step in steps)


@pytest.mark.slow
def test_a_script_may_rely_on_the_session_sql(study):
    session = ["CREATE TEMPORARY TABLE mine (id INT)"]
    assert study.measure("load", [{}], workload="SELECT * FROM mine;\n", session=session, **BRIEF).trials.tps.item() > 0


@pytest.mark.slow
def test_the_servers_error_comes_with_file_and_line_before_measuring(study, tmp_path):
    (path := tmp_path / "mine.sql").write_text("SELECT 1;\n\nSELECT nope FROM sbtest1;\n")
    with pytest.raises(lab.LabError, match="mine.sql, line 3: .*1054: Unknown column 'nope'"):
        study.measure("load", [{}], workload=path, **BRIEF)
    assert study.run.trials.empty and study.run.failed.empty


@pytest.mark.parametrize(
    ("data", "version", "pinned"),
    [
        (lab.sbtest(2, 1500), datasets._SBTEST_VERSION, (1, "952fda1eb8bf7aec")),
        (lab.tpcc(1), tpcc._VERSION, (2, "9f65ddec9d9fa526")),
    ],
    ids=["sbtest", "tpcc"],
)
def test_other_rows_need_another_version(data, version, pinned):
    digest = hashlib.sha256()
    for part in data.parts:
        for _, sql in part():
            digest.update(" ".join(re.sub(r"/\*[^!+].*?\*/", " ", sql, flags=re.DOTALL).split()).encode() + b";")
    assert (version, digest.hexdigest()[:16]) == pinned, "cached copies are stale: raise the version, then pin both"
