"""How one option file reads on different engines: the names that changed, and what an engine ignores or refuses."""

import re
from collections.abc import Collection

from innolab.servers.dialect import OLDER_REDO
from innolab.servers.engines import Engine

GONE_MODES = ("NO_AUTO_CREATE_USER", "NO_FIELD_OPTIONS", "NO_KEY_OPTIONS", "NO_TABLE_OPTIONS")  # from MySQL 8.0 on
_SAME_OPTION = [
    ("transaction_isolation", "tx_isolation"),
    ("table_open_cache", "table_cache"),
    ("innodb_flush_neighbors", "innodb_flush_neighbor_pages"),
    ("innodb_undo_logs", "innodb_rollback_segments"),
    ("long_query_time", "log_slow_query_time"),
    ("slow_query_log", "log_slow_query"),
]


def other_name(engine: Engine, option: str) -> str | None:
    """This engine's name for an option that it does not know by that one."""
    return next((name for pair in _SAME_OPTION if option in pair for name in pair if name in engine.options), None)


def ignored(engine: Engine, names: Collection[str]) -> dict[str, str]:
    """Those of the settings that another of them makes the engine ignore, each with that other."""
    winner = "innodb_redo_log_capacity"
    return dict.fromkeys(set(OLDER_REDO) & set(names), winner) if winner in names and winner in engine.options else {}


def without_mode(text: str, mode: str) -> str | None:
    """Text with a list of SQL modes in it, less one of them; or None if that is not among them."""
    shorter = re.sub(rf"\b{mode},|,?\b{mode}\b", "", text, count=1, flags=re.IGNORECASE) if mode else text
    return shorter if shorter != text else None
