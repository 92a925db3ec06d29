"""Facts about this machine. None of them names the machine or its user."""

import ctypes
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from innolab.processes import SPECULATION

_BOOT_OPTIONS = re.compile(
    r"(no)?(mitigations|spec|pti|mds|l1tf|tsx|retbleed|mmio|srbds|smt|gather|reg_file|tsa|vmscape|indirect)"
)
_CONTROLS = ("speculative store bypass", "indirect branch speculation")  # in prctl's order


def facts() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return {
        "cpu_model": model[1] if model else platform.machine(),
        "cpus": len(allowed_cpus()),
        "memory_gb": round(memory_bytes() / 2**30),
        "virtual": " hypervisor" in _read("/proc/cpuinfo"),
        "kernel": platform.release(),
        "boot_options": [word for word in _read("/proc/cmdline").split() if _BOOT_OPTIONS.match(word)],
        "mitigations": {
            path.name: _read(path) for path in sorted(Path("/sys/devices/system/cpu/vulnerabilities").glob("*"))
        },
        "per_process": {name: speculation_refused(name) or "switchable" for name in ("ssbd", "indirect_branch")},
    }


def hardware(host: Mapping[str, Any]) -> str:
    return f"{host['cpus']} CPUs of {host['cpu_model']}, {host['memory_gb']} GB"


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    """What keeps two hosts' numbers from being pooled, if anything does."""
    if hardware(one) != hardware(other):
        return f"hardware ({hardware(one)}; {hardware(other)})"
    unequal = one["mitigations"].items() ^ other["mitigations"].items()
    return f"mitigations ({', '.join(sorted({name for name, _ in unequal}))})" if unequal else ""


def allowed_cpus() -> tuple[int, ...]:
    """The CPUs that we may run on, cut down to a container's quota where there is one."""
    cpus = sorted(os.sched_getaffinity(0))
    return tuple(cpus[: cpu_quota() or len(cpus)])


def cpu_quota(root: Path = Path("/")) -> int | None:
    pairs = [text.split() for text in _cgroup_files(root, "", "cpu.max")]
    pairs += zip(*(_cgroup_files(root, "cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period")), strict=True)  # type: ignore[arg-type]
    return min((max(1, int(quota) // int(period)) for quota, period in pairs if quota.isdigit()), default=None)


def memory_bytes() -> int:
    limits = _cgroup_files(Path("/"), "", "memory.max") + _cgroup_files(Path("/"), "memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def thread_limit() -> int:
    limits = [_read(f"/proc/sys/kernel/{name}") for name in ("pid_max", "threads-max")]
    limits += _cgroup_files(Path("/"), "", "pids.max")
    return min((int(limit) for limit in limits if limit.isdigit()), default=32768)


def speculation_refused(speculation: str) -> str | None:
    """Why the kernel will not let a process choose this, or None if it will."""
    for control in SPECULATION[speculation]:
        state = ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (52, control, 0, 0, 0)))  # PR_GET_SPECULATION_CTRL
        if state < 0 or not state & 1:
            fixed = (
                "not affected" if state == 0 else "always mitigated" if state > 0 and state & 12 else "never mitigated"
            )
            return f"this kernel has no per-process control of {_CONTROLS[control]} ({fixed})"
    return None


def _cgroup_files(root: Path, controller: str, name: str) -> list[str]:
    """A control file in our cgroup and in each of its parents. Version 2 has the empty controller."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            texts = [_read(root / "sys/fs/cgroup" / controller / folder / name) for folder in (own, *own.parents)]
            return [text for text in texts if text]
    return []


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
