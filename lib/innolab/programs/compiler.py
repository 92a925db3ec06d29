"""Compile the package's C programs. The wheel's build hook runs this file too, so it imports nothing of innolab."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "c"
FLAGS = ["-O2", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
_PROGRAMS = {
    "driver": ["driver.c", "program.c", "reply.c", "fetch.c", "io_blocking.c", "io_epoll.c", "io_uring.c"],
    "replay": ["replay.c", "replay_in_order.c", "replay_at_once.c", "replay_session.c", "replay_digest.c", "reply.c"],
    "microbench": ["microbench.c"],
    "disk": ["disk.c", "disk_cache.c", "disk_device.c"],
    "handover": ["handover.c"],
    "siblings": ["siblings.c"],
    "tracer": ["tracer.c"],
    "counter": ["counter.c"],
}
_LIBRARIES = {"disk", "counter", "siblings"}


def command() -> list[str] | None:
    for candidate in (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]):
        if candidate and shutil.which(candidate[0]):
            return candidate
    return None


def build(program: str, target: Path) -> str | None:
    """Returns what went wrong, or None."""
    if not (compiler := command()):
        return "no C compiler was found (Debian: apt install gcc)"
    sources = [str(SOURCES / name) for name in _PROGRAMS[program]]
    flags = [*FLAGS, *(["-shared", "-fPIC"] if program in _LIBRARIES else [])]
    done = subprocess.run(
        [*compiler, *flags, "-o", str(target), *sources, "-lm", "-pthread"], capture_output=True, text=True
    )
    return f"{compiler[0]} failed: {done.stderr.strip()[-400:]}" if done.returncode else None
