"""Which of a user's options may reach a server, and which give up durability."""

import re

from innolab.servers import dialect

# Known dangers, for the sake of a good reason. The last defence is below: text passes only where it is a keyword.
_KEPT_OUT = {
    "runs a start-up script": r"^init_",
    "belongs to replication": r"^server_(id|uuid)|^ndb|^binlog_(do|ignore)_db$"
    r"|(^|_)(master|slave|source|replica|replicate|replication|relay|rpl|wsrep|report|clone)(_|$)",
    "names a path": r"(dirs?|directory|directories|path|filename|(?<!in_core)_file)$|syslog"
    r"|^(chroot|language|log|secure_file_priv|symbolic_links)$"
    r"|^log_(error|tc|isam|basename|bin_index|slow_queries|ddl_recovery)$",
    "belongs to the network": r"(^|_)(port|socket|address|host|url|networking|secure_transport)$"
    r"|^(mysqlx|admin_|ssl|tls_|proxy_protocol)",
    "concerns accounts": r"(^|_)users?(_|$)|password|auth|grant|roles",
    "needs a plugin": r"plugin|keyring|encrypt|audit|^feedback|^(innodb|federated|ignore_builtin_innodb)$",
    "would keep the load out": r"read_only$|^offline_mode$|force_recovery|heuristic_recover",
    "belongs to one data directory": r"^innodb_undo_tablespaces$|persist(ed|_)",
    "changes how the process runs": r"^(help|verbose|version|bootstrap|daemonize|console|gdb|memlock|upgrade)$"
    r"|^(initialize|debug|validate_config)|defaults$",
}
_TAKES_KEYWORDS = re.compile(
    r"_(algorithm|method|mode|format|type|switch|engines?|isolation|handling|checksum|consistency|buffering)$"
    r"|^(character_set_|collation_|innodb_monitor_|binlog_row_|lc_time_names$|log_(output|timestamps|slow_\w+)$)"
    r"|^(innodb_doublewrite|innodb_flush_neighbor_pages|innodb_cleaner_lsn_age_factor|innodb_linux_aio)$"
    r"|^(binlog_error_action|concurrent_insert|delay_key_write|event_scheduler|myisam_recover_options)$"
    r"|^(use_stat_tables|thread_pool_priority|transaction_write_set_extraction|binlog_transaction_dependency_tracking)$"
)
_OTHER_TEXT = {"default_time_zone": r"[-+]\d\d?:\d\d|SYSTEM", "performance_schema_instrument": r"[\w/%:]+ ?= ?\w+"}
_PLAIN = r"-?\d+[KMGT]?|\d*\.\d+|ON|OFF|TRUE|FALSE"

CUMULATIVE = ("optimizer_switch", "performance_schema_instrument")  # a second line adds to the first

# setting: its safe values, and what any other puts at stake
_DURABILITY = {
    "innodb_flush_log_at_trx_commit": ((1, 3), "a crash can lose the last commits"),
    "innodb_flush_log_at_timeout": ((0, 1), "a crash can lose more of the commits not yet synced"),
    "sync_binlog": ((1,), "a power cut can leave commits out of the binary log"),
    "log_bin": ((1,), "there is no point-in-time recovery and no replication"),
    "innodb_support_xa": ((1,), "after a crash the binary log and the tables can disagree"),
    "innodb_doublewrite": ((1, "DETECT_AND_RECOVER"), "a page torn by a power cut cannot be repaired"),
    "innodb_flush_method": (("FSYNC", "FDATASYNC", "O_DSYNC", "O_DIRECT"), "some writes are not synced"),
    "innodb_checksums": ((1,), "damaged pages go unnoticed"),
    "innodb_checksum_algorithm": (
        tuple(strict + kind for strict in ("", "STRICT_") for kind in ("CRC32", "FULL_CRC32", "INNODB")),
        "damaged pages go unnoticed",
    ),
    "innodb_log_checksums": ((1,), "a damaged redo log goes unnoticed"),
    "binlog_checksum": (("CRC32",), "a damaged binary log goes unnoticed"),
    "sync_frm": ((1,), "a power cut can lose a new table's definition"),
}


def danger(name: str) -> str | None:
    """Why the option is kept from the server whatever its value."""
    return next((reason for reason, pattern in _KEPT_OUT.items() if re.search(pattern, name)), None)


def harmless(name: str, value: str | None) -> bool:
    """Whether the value is a number, a switch or a keyword, and so cannot name anything outside the server."""
    if value is None or re.fullmatch(_OTHER_TEXT.get(name, _PLAIN), value, re.IGNORECASE):
        return True
    return bool(_TAKES_KEYWORDS.search(name) and re.fullmatch(r"[\w,= -]*", value))


def risk(name: str, value: str) -> str | None:
    """What the value puts at stake in a crash."""
    safe, at_stake = _DURABILITY.get(name, ((), None))
    return None if dialect.normal(value) in safe else at_stake
