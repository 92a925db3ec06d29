import os
import signal
import uuid

import matplotlib
import pytest

import innolab as lab
from helpers import leftovers, wait_until
from innolab.measuring import hosts

pytest_plugins = ["suites"]
matplotlib.use("Agg")


@pytest.fixture(scope="session", autouse=True)
def own_machine_lock(tmp_path_factory):
    """No test depends on speed, so they run side by side and need not wait for the machine or its disk."""
    os.environ["INNOLAB_LOCK"] = str(tmp_path_factory.mktemp("lock") / "machine")
    os.sync = lambda: None


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def other_tests_disturb_nothing(monkeypatch):
    monkeypatch.setattr(hosts, "DISTURBED_PCT", 200)


@pytest.fixture
def study(tmp_path):
    return lab.Study("test", {"run_dir": str(tmp_path / "run")})


@pytest.fixture
def marked():
    """An environment for child processes. The test fails if any process that inherits it is left running."""
    mark = uuid.uuid4().hex
    yield os.environ | {"INNOLAB_TEST_MARK": mark}
    try:
        wait_until(lambda: not leftovers(mark))
    finally:
        for process in leftovers(mark):
            process.kill()
