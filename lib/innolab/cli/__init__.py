"""The command line."""

import sys

# nbformat imports jsonschema, which takes over a second to load this optional checker of IRIs. No notebook needs it.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
