"""Whether Linux perf works here."""

import functools
import shutil
import tempfile
from pathlib import Path

from innolab import processes
from innolab.errors import LabError

RECORD = ["perf", "record", "--no-buildid-cache", "--no-bpf-event"]  # the cache would be written to the user's home


@functools.cache
def can_record(*options: str) -> bool:
    try:
        with tempfile.TemporaryDirectory() as folder:
            processes.output([*RECORD, *options, "-o", Path(folder, "perf.data"), "true"])
    except LabError:
        return False
    return True


def missing() -> str | None:
    if not shutil.which("perf"):
        return "perf is not installed (Debian: apt install linux-perf)"
    if not can_record("-e", "cpu-clock:u"):
        return "perf may not sample here (as root: sysctl kernel.perf_event_paranoid=2)"
    return None
