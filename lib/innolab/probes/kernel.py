"""How often the server enters the kernel."""

import re
import signal
import tempfile
import time
from collections.abc import Generator
from pathlib import Path
from subprocess import DEVNULL

from innolab import processes
from innolab.errors import LabError
from innolab.host import cpu
from innolab.servers.public import Server

_Columns = Generator[None, None, dict[str, dict[str, int]]]


def context_switches(server: Server) -> _Columns:
    """A probe that adds the column `context_switches`, summed over the server's threads."""

    def total() -> int:
        assert server.pid
        kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        return sum(int(status[kind]) for status in cpu.thread_statuses(server.pid, *kinds) for kind in kinds)

    before = total()
    yield
    return {"trials": {"context_switches": total() - before}}


def system_calls(server: Server) -> _Columns:
    """A probe that adds the column `system_calls`. It needs strace, which slows the server several times over."""
    assert server.pid
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "counts")
        strace = processes.spawn(
            ["strace", "-f", "-c", "-U", "calls", "-o", table, "-p", str(server.pid)], stderr=DEVNULL
        )
        try:
            while any(status["TracerPid"] == "0" for status in cpu.thread_statuses(server.pid, "TracerPid")):
                if strace.poll() is not None:
                    raise LabError("strace may not attach to the server here (see kernel.yama.ptrace_scope).")
                time.sleep(0.05)
            yield
            strace.send_signal(signal.SIGINT)
            strace.wait()
        finally:
            processes.kill(strace)
        (calls,) = re.findall(r"(\d+) total", table.read_text())
    return {"trials": {"system_calls": int(calls)}}
