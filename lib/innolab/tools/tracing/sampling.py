"""A CPU profile of a whole server, sampled by Linux perf."""

import re
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pandas as pd

from innolab import processes
from innolab.errors import LabError
from innolab.probes.perf import RECORD, can_record
from innolab.servers.public import Server

_WITH_KERNEL = ("-e", "cpu-clock", "-g")  # on most hosts, for root alone
_USER_ONLY = ("-e", "cpu-clock:u", "-g", "--user-callchains")


@contextmanager
def recording(pid: int, target: Path, options: Sequence[str]) -> Iterator[None]:
    perf = processes.spawn([*RECORD, *options, "-p", str(pid), "-o", target], stdout=PIPE, stderr=STDOUT)
    try:
        while perf.poll() is None and not (target.exists() and target.stat().st_size):  # until it has attached
            time.sleep(0.05)
        yield
        perf.send_signal(signal.SIGINT)
        said = perf.communicate()[0].decode(errors="replace")
        if "Captured" not in said:
            raise LabError(f"perf recorded nothing: {' '.join(said.split())[:300]}")
    finally:
        processes.kill(perf)


def cpu_profile(server: Server) -> Generator[None, None, dict[str, pd.DataFrame]]:
    """A probe that stores stacks.csv: `stack` (outermost first), its innermost `function`, and `samples`."""
    assert server.pid
    events = _WITH_KERNEL if can_record(*_WITH_KERNEL) else _USER_ONLY
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "perf.data")
        with recording(server.pid, data, [*events, "-F", "999"]):
            yield
        text = processes.output(["perf", "script", "-i", data, "-F", "ip,sym,dso", "--no-inline"], stderr=DEVNULL)
    stacks = Counter(filter(None, map(_fold, text.split("\n\n"))))
    # A rare stack keeps only its innermost function, which keeps the table small and the functions' totals exact.
    pruned: Counter[tuple[str, ...]] = Counter()
    for stack, samples in stacks.items():
        pruned[stack if samples >= stacks.total() / 500 else ("[rare stacks]", stack[-1])] += samples
    rows = [(";".join(stack), stack[-1], samples) for stack, samples in pruned.most_common()]
    return {"stacks": pd.DataFrame(rows, columns=["stack", "function", "samples"])}


def _fold(sample: str) -> tuple[str, ...]:
    frames = re.findall(r"^\s*[0-9a-f]+ (.*) \((.*)\)$", sample, re.MULTILINE)[::-1]
    names = ["[kernel]" if "kernel" in dso else re.sub(r"<.*>|\(.+|;", "", name) or name for name, dso in frames]
    names = [name for name in names[:-1] if name != "[unknown]"] + names[-1:]  # a binary without frame pointers
    return tuple(name for i, name in enumerate(names) if not i or name != names[i - 1])
