"""Which suite a test belongs to, and where its servers keep their files.

| marker      | suite                    | its servers                                        |
| ----------- | ------------------------ | -------------------------------------------------- |
| none        | `./lab test`             | cannot start, so that no marker can be forgotten   |
| `real_disk` | `./lab test`             | are on the disk, as a user's are                   |
| `slow`      | `./lab test --slow`      | are in memory, unless the test is also `real_disk` |
| `exercises` | `./lab test --exercises` | are in memory                                      |

Each sandbox begins with a copy of about 100 MB, and the slow suite starts hundreds of them.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from innolab import paths

USERS_CACHE = paths.cache()
MEMORY = Path("/dev/shm")
LEAST_MEMORY = 6 << 30  # for the largest sandboxes of four tests at once. With less than this, they stay on the disk


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that are not marked slow")
    parser.addoption("--slow", action="store_true", help="only the tests that are marked slow")
    parser.addoption("--exercises", action="store_true", help="only run every exercise, in the smoke profile")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_disk: starts a server on the disk; in the quick suite unless also slow")
    config.addinivalue_line("markers", "exercises: a suite of its own, as long as all other tests together")


def pytest_collection_modifyitems(config, items):
    chosen = [name for name in ("quick", "slow", "exercises") if config.getoption(name)] or ["quick", "slow"]
    items[:] = [item for item in items if suite(item) in chosen]


def suite(item):
    return next((name for name in ("exercises", "slow") if item.get_closest_marker(name)), "quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Before any fixture starts a server, and through the environment so that it holds for kernels too."""
    if item.get_closest_marker("real_disk"):
        cache = USERS_CACHE
    elif suite(item) == "quick":
        cache = cache_without_servers()
    elif "mariadb" in item.name:  # it takes /dev/shm for persistent memory, and no longer syncs its redo log
        cache = USERS_CACHE
    else:
        cache = cache_with_servers_in_memory()
    os.environ["INNOLAB_CACHE"] = str(cache)


def cache_without_servers():
    """Where a folder for sandboxes cannot be made. The error quotes the path, so the path says what to do."""
    cache = view_of_the_cache("a-test-that-starts-a-server-needs-pytest.mark.slow")
    (cache / "sandboxes").touch()
    return cache


def cache_with_servers_in_memory():
    if not os.access(MEMORY, os.W_OK) or shutil.disk_usage(MEMORY).total < LEAST_MEMORY:
        return USERS_CACHE
    cache = view_of_the_cache("in-memory")
    link(cache / "sandboxes", MEMORY / f"innolab-tests-{os.getuid()}")
    return cache


def view_of_the_cache(name):
    """It shares all but the sandboxes with the user's cache, so that nothing is fetched or loaded twice."""
    view = USERS_CACHE / "tests" / name
    view.mkdir(parents=True, exist_ok=True)
    for part in ("builds", "datasets", "downloads", "engines", "programs", "tools"):
        link(view / part, USERS_CACHE / part)
    return view


def link(name, folder):
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        name.symlink_to(folder)
