"""The Jupyter kernel that the lab runs in, if it runs in one."""

import sys
from typing import Any

from innolab.errors import Stopped


def shell() -> Any:
    found = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return found if hasattr(found, "kernel") else None


def stop_quietly() -> None:
    """Have the Stop button give one line, in place of a traceback through whatever was running."""

    def handle(shell: Any, *_: object, **__: object) -> None:
        shell.showtraceback((Stopped, Stopped(), None))

    if found := shell():
        found.set_custom_exc((KeyboardInterrupt,), handle)
