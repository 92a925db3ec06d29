"""Compile the package's C programs. The wheel's build hook runs this file too, so it imports nothing of innolab."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
SOURCES = Path(__file__).parent / "c"  # the core's, whose headers the tools' programs use too
FLAGS = ["-O2", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]


def sources(program: str) -> list[Path]:
    """NAME.c from any folder `c` of the package, then each header X.h that it reaches, with X.c and X_*.c."""
    found = [next(PACKAGE.glob(f"**/c/{program}.c"))]
    for file in found:
        for name in re.findall(r'^#include "(\w+)\.h"', file.read_text(), re.MULTILINE):
            folder = file.parent if (file.parent / f"{name}.h").exists() else SOURCES
            own = [*folder.glob(f"{name}.[ch]"), *folder.glob(f"{name}_*.c")]
            found += sorted(set(own) - set(found))
    return found


def command() -> list[str] | None:
    for candidate in (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]):
        if candidate and shutil.which(candidate[0]):
            return candidate
    return None


def build(program: str, target: Path) -> str | None:
    """Returns what went wrong, or None."""
    if not (compiler := command()):
        return "no C compiler was found (Debian: apt install gcc)"
    files = [file for file in sources(program) if file.suffix == ".c"]
    flags = [*FLAGS, f"-I{SOURCES}", *([] if "\nint main(" in files[0].read_text() else ["-shared", "-fPIC"])]
    done = subprocess.run([*compiler, *flags, "-o", target, *files, "-lm", "-pthread"], capture_output=True, text=True)
    return f"{compiler[0]} failed: {done.stderr.strip()[-400:]}" if done.returncode else None
