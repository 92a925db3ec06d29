"""The lab's own programs that shape a measurement. Trials from two versions of one must not be pooled."""

import functools
import hashlib
from collections.abc import Iterable

from innolab.programs import compiler

PROGRAMS = ("driver", "disk", "replay")


def of(programs: Iterable[str]) -> dict[str, str]:
    """A digest of each program's sources."""
    return {program: _digest(program) for program in sorted(programs)}


@functools.cache  # as the binary is, so that the two agree for as long as this process lives
def _digest(program: str) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in compiler.sources(program))).hexdigest()[:12]
