"""The public API, which __init__.pyi lists and runbooks/api.md describes. Everything else in the package is private.

Names are imported on first use, so that the command line starts quickly and a replay loads no server code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
