"""Files with the user's values, which have no name and so are gone however this process ends."""

import os
import tempfile
import weakref
from pathlib import Path

import numpy as np

from innolab import paths


class ScratchFile:
    """It lasts as long as this object does. A child process can open it by its `path` too."""

    def __init__(self) -> None:
        paths.cache().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=paths.cache())  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")

    def mapped(self, dtype: np.dtype) -> np.ndarray:
        """It takes memory only while the array lasts, so keep the file and not the array."""
        return np.memmap(self.path, dtype, "r+")
