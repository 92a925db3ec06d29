"""The emulated page cache beside the kernel's: the same calls are made on both, and what reaches the disk is counted.

The real disk's counters are the whole machine's, so nothing else may run. `--limit` also finds how much can be dirty,
for which it writes a file of a fifth of the machine's memory, and removes it.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

import pandas as pd

from innolab import processes
from innolab.host import disk as real_disk
from innolab.servers import workspace
from innolab.servers.emulated_disk import Device, Disk

MB, PAGE = 2**20, 16384
_OBEYS = "import sys\nfor line in sys.stdin:\n    exec(line)\n    print(flush=True)"
_PREPARATION = [
    f"import mmap, os; PAGE = {PAGE}; page = mmap.mmap(-1, PAGE); page.write(os.urandom(PAGE))",
    "write = lambda fd, pages: [os.pwrite(fd, page, n * PAGE) for n in pages]",
    "read = lambda fd, count: [open(fd, 'rb', 0, closefd=False).readinto(page) for _ in range(count)]",
    "a, b, c = (os.open(name, os.O_RDWR | os.O_CREAT) for name in 'abc')",
    "direct, synced = os.open('c', os.O_RDWR | os.O_DIRECT), os.open('c', os.O_RDWR | os.O_SYNC)",
    "for fd in a, b, c: write(fd, range(1024)); os.fsync(fd)",
]
CALLS = {
    "16 MB are written, and not synced": "write(a, range(1024))",
    "another file is synced": "os.fsync(b)",
    "they are written four times more, and synced": "write(a, [*range(1024)] * 4); os.fsync(a)",
    "every other page of them is written and synced": "write(a, range(0, 1024, 2)); os.fsync(a)",
    "they are read": "read(a, 1024)",
    "they are written, and the file is deleted": "write(b, range(1024)); os.close(b); os.unlink('b')",
    "4 MB are written twice with O_SYNC": "write(synced, [*range(256)] * 2)",
    "4 MB are written twice with O_DIRECT": "write(direct, [*range(256)] * 2)",
    "4 MB are read with O_DIRECT": "read(direct, 256)",
}


@dataclass
class Program:
    """A process with files of its own, on the emulated disk or, without a device, on the real one."""

    process: Popen[bytes]
    folder: Path
    device: Device | None

    def start(self, code: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(code.encode() + b"\n")
        self.process.stdin.flush()

    def wait(self) -> None:
        assert self.process.stdout and self.process.stdout.readline()

    def counters(self) -> pd.Series:
        return pd.Series(self.device.counters() if self.device else real_disk.counters(self.folder))

    def run(self, code: str) -> pd.Series:
        """What the disk did meanwhile."""
        before = self.counters()
        self.start(code)
        self.wait()
        return self.counters() - before

    def dirty_bytes(self) -> float:
        if self.device:
            return self.device.read()["dirty_bytes"]
        return _vmstat("nr_dirty") + _vmstat("nr_writeback")


@contextmanager
def program(disk: Disk | None) -> Iterator[Program]:
    with workspace.private_folder() as folder:
        (folder / "data").mkdir(exist_ok=True)
        device = Device(disk, folder) if disk else None
        placement = device.attached(processes.Placement()) if device else processes.Placement()
        command = [sys.executable, "-c", _OBEYS]
        with processes.spawn(command, placement, stdin=PIPE, stdout=PIPE, cwd=folder / "data") as process:
            started = Program(process, folder, device)
            for code in _PREPARATION:
                started.run(code)
            if device:
                device.switch_on()
            yield started


def what_reaches_the_disk(disk: Disk | None) -> pd.DataFrame:
    with program(disk) as one:
        seen = pd.DataFrame({name: one.run(code) for name, code in CALLS.items()}).T
    in_mb = {"read, MB": seen.disk_read_bytes / MB, "written, MB": seen.disk_write_bytes / MB}
    return pd.DataFrame(in_mb | {"writes": seen.disk_writes})


def under_a_flood(disk: Disk | None, cache_bytes: float) -> dict[str, float]:
    """A writer that never syncs, and leaves gaps to slow the disk down. The results are the dirty bytes, in
    percent of the memory that the cache may use."""
    blocks, samples = int(cache_bytes / 1000 / 4096), []
    with program(disk) as one:
        for step in range(200):
            places = f"range({step * blocks}, {(step + 1) * blocks})"
            written = one.run(f"for n in {places}: os.pwrite(a, page[:4096], n * 8192)").disk_write_bytes
            samples.append({"dirty": 100 * one.dirty_bytes() / cache_bytes, "written": written})
        one.run("os.unlink('a')")
    flood = pd.DataFrame(samples)
    begun = flood.written.cumsum() > cache_bytes / 2000
    return {"write-back begins at": flood.dirty[begun].iloc[0], "the most that is dirty": flood.dirty.max()}


def _vmstat(name: str) -> int:
    return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))[name]) * os.sysconf("SC_PAGESIZE")


if __name__ == "__main__":
    os.sync()
    sides = {"kernel": None, "emulated": Disk(mb_per_s=100)}
    print(pd.concat({name: what_reaches_the_disk(disk) for name, disk in sides.items()}, axis=1).round(1).to_string())
    if "--limit" in sys.argv:
        memory = _vmstat("nr_dirty_threshold") * 100 / int(Path("/proc/sys/vm/dirty_ratio").read_text())
        floods = {"kernel": under_a_flood(None, memory), "emulated": under_a_flood(Disk(iops=20_000), 1024 * MB)}
        print(pd.DataFrame(floods).round(1))
