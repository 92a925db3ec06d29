"""What the block device under a folder is doing."""

import os
from pathlib import Path


def counters(folder: Path) -> dict[str, float]:
    """Totals for the whole block device, or nothing where the file system has none, as in some containers."""
    device = folder.stat().st_dev
    try:
        fields = list(map(int, Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()))
    except OSError:
        return {}
    return {
        "disk_reads": fields[0],
        "disk_read_bytes": fields[2] * 512,
        "disk_writes": fields[4],
        "disk_write_bytes": fields[6] * 512,
        "disk_busy_s": fields[9] / 1000,
    }
