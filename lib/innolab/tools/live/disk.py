"""What the disk under the sandboxes can do."""

import mmap
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from innolab.errors import LabError
from innolab.servers import workspace

PAGE = 16384


def disk_capacity(seconds: float = 3) -> pd.DataFrame:
    """Random 16 KB direct writes from 8 threads, with an fsync after every 128 of each: roughly InnoDB's flushing."""
    pages = 16384
    with workspace.private_folder() as folder:
        with (folder / "file").open("wb") as file:
            for _ in range(pages // 64):
                file.write(os.urandom(64 * PAGE))
            os.fsync(file.fileno())
        try:
            fd = os.open(folder / "file", os.O_WRONLY | os.O_DIRECT)
        except OSError:
            raise LabError("The cache's file system has no direct I/O. Point INNOLAB_CACHE at a real disk.") from None

        def write(seed: int) -> int:
            places, written = random.Random(seed), 0
            with mmap.mmap(-1, PAGE) as page:  # aligned, as O_DIRECT demands
                page.write(os.urandom(PAGE))
                while time.monotonic() < start + seconds:
                    for _ in range(128):
                        os.pwrite(fd, page, places.randrange(pages) * PAGE)
                    os.fsync(fd)
                    written += 128
            return written

        start = time.monotonic()
        try:
            with ThreadPoolExecutor(8) as pool:
                rate = sum(pool.map(write, range(8))) / (time.monotonic() - start)
        finally:
            os.close(fd)
    return pd.DataFrame({"pages_per_s": [round(rate)], "mb_per_s": [round(rate * PAGE / 2**20)]})
