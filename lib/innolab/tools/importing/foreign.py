"""Name the files that people bring by mistake, and say what to do with each."""

import re

_NO_DATABASE = "which measures no database. Import a run of an OLTP script, such as oltp_read_write."
_AS_A_TABLE = "which is not read. Put its results in a table with columns of threads and {}, and import that."
_KINDS = {
    rb"Prime numbers limit|CPU speed:|Doing CPU perf|checked in CPU test": f"sysbench's CPU test, {_NO_DATABASE}",
    rb"Extra file open flags|File operations:": f"sysbench's file test, {_NO_DATABASE}",
    rb"memory (?:operations )?speed test|Mi?B transferred \(": f"sysbench's memory test, {_NO_DATABASE}",
    rb"Creating table 'sbtest": "sysbench's prepare step, which measures nothing. Import the output of its run step.",
    rb"HammerDB|Hammerdb Log|Vuser \d+:|System achieved \d+ ": f"HammerDB, {_AS_A_TABLE.format('NOPM')}",
    rb"seconds to run all queries": f"mysqlslap, {_AS_A_TABLE.format('qps')}",
}
_SLOW_LOG = re.compile(rb"# Query_time: |# User@Host: ")
_HEAD = 2**20


def describe(data: bytes) -> str | None:
    """The rest of a sentence that begins with the file's name, if it is plain what the file is."""
    if _SLOW_LOG.search(data, 0, _HEAD):
        return "is a slow query log, which lists statements and holds no benchmark's results."
    return next((f"is the output of {kind}" for mark, kind in _KINDS.items() if re.search(mark, data[:_HEAD])), None)
