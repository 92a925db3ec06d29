"""How long the first trace of a point select takes on each named engine, and how well its count repeats."""

import time

import innolab as lab
from innolab.servers import engines, families

SETTINGS = {"performance_schema": False, "innodb_adaptive_hash_index": False, "log_bin": False}
SELECT = "SELECT c FROM sbtest1 WHERE id = 500"

for engine in (name for name in families.NAMED if not engines.missing(name)):
    with lab.sandbox(engine, lab.sbtest(tables=8, rows=1000), SETTINGS) as server:
        start = time.monotonic()
        first = lab.trace(server, SELECT).instructions
        seconds = time.monotonic() - start
        second = lab.trace(server, SELECT).instructions
    print(f"{engine}: {first:,} instructions in {seconds:.1f} s, and {second:,} the next time")
