"""Files with the user's values, which have no name and so are gone however this process ends."""

import os
import tempfile
import weakref
from pathlib import Path

from innolab import paths


class ScratchFile:
    """It lasts as long as this object does. A child process can open it by its `path` too."""

    def __init__(self) -> None:
        paths.cache().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=paths.cache())  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
