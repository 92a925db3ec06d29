"""Where the kernel refuses ptrace, as in a strict container, the studies that trace still measure."""

import ctypes
import errno
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import innolab as lab
from helpers import execute_here, require
from innolab.analysis import articles, pictures
from innolab.cli import notebooks
from innolab.errors import Unavailable
from innolab.tools.tracing import stepper
from machines import fake_machine

FAIL, KILL = 0x50000 | errno.EPERM, 0x80000000  # what a seccomp filter may do about a system call
TRACED = {
    "scalability": ({"lines", "wrapped_lines"}, 2, {"matrix", "winners", "doubling", "control"}),
    "hot_mutexes": (
        {"point_lines", "table_lines", "read_only_lines", "read_write_lines"},
        4,
        {"locks", "single_table", "tables", "oltp_read_only", "oltp_read_write", "control"},
    ),
}


def without_ptrace(action, work):
    """A filter holds for the thread that installs it, and for every process that this thread starts."""

    def filtered():
        load_number, if_ptrace, allow = (0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x7FFF0000)
        steps = (load_number, if_ptrace, (6, 0, 0, action), allow)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        assert not prctl(38, word(1), word(0), word(0), word(0))  # PR_SET_NO_NEW_PRIVS
        assert not prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code)))  # PR_SET_SECCOMP
        return work()

    require(stepper.missing())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(filtered).result()


@pytest.mark.parametrize("action", [FAIL, KILL])
def test_a_filter_is_named_as_the_cause(tmp_path, monkeypatch, action):
    def attach():
        with stepper.attached(os.getpid(), min(os.sched_getaffinity(0))):
            pass

    monkeypatch.chdir(tmp_path)  # where a killed tracer may leave its core
    with pytest.raises(Unavailable, match="ptrace is forbidden"):
        without_ptrace(action, attach)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRACED)
def test_the_study_measures_says_what_it_left_out_and_replays(tmp_path, monkeypatch, name):
    tables, traced_claims, experiments = TRACED[name]
    drawn = set()
    monkeypatch.setattr(pictures.Picture, "publish", lambda picture, *_: drawn.add(picture.name))
    folder = str(tmp_path / "run")
    cells = without_ptrace(FAIL, lambda: execute_here(notebooks.load(name), profile="smoke", run_dir=folder))

    run = lab.read_run(folder)
    assert run.manifest["finished"] and set(run.trials.experiment) == experiments
    assert set(cells["study"].unexamined) == tables
    untraced = run.findings[run.findings.reason.str.contains("ptrace is forbidden")]
    assert untraced.verdict.tolist() == ["not_testable"] * traced_claims
    assert drawn >= {key for key, row in articles.figures().items() if row["notebook"] == name}
    assert not [figure for figure in drawn if "forecast" in figure]

    execute_here(notebooks.load(name), tmp_path / "replay", mode="replay", run_dir=folder)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "replay/findings.csv"), pd.read_csv(f"{folder}/findings.csv"))


def test_one_core_cannot_price_a_hand_over_and_goes_on(study, tmp_path, monkeypatch):
    fake_machine(monkeypatch, tmp_path, "8", quota=1)
    assert study.record("handover_costs", lab.handover_costs, pd.DataFrame()).empty
    assert "takes two cores" in study.unexamined["handover_costs"]


def test_a_table_is_left_out_only_on_request_and_recorded_once_it_can_be(study, tmp_path):
    def observe():
        if not (tmp_path / "allowed").exists():
            raise Unavailable("Not here.")
        return pd.DataFrame({"count": [7]})

    nothing = pd.DataFrame(columns=["count"])
    with pytest.raises(lab.LabError, match="Not here"):
        study.record("counts", observe)
    assert study.record("counts", observe, nothing).empty and study.unexamined == {"counts": "Not here."}
    (tmp_path / "allowed").touch()
    assert study.record("counts", observe, nothing)["count"].tolist() == [7] and not study.unexamined
    with pytest.raises(lab.LabError, match="needs a statement"):  # a mistake is never taken for the machine's lack
        study.record("mistaken", lambda: lab.shared_lines(None, "", ""), nothing)
