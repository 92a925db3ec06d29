"""From the files to the answer: `check`, against loading two servers and running pt-upgrade.

Usage: ./lab exec python benchmarks/check.py FOLDER [--statements 5000 100000] [--rounds 1]
Both try an index on the shop, in MySQL 8.4. The folder keeps the dumps and logs, which are recorded on the first run.

Neither way pays for installing the engine or for initialising a data directory, and each loads the dump anew. The two
servers for pt-upgrade are started and loaded side by side, with no syncs, and it runs the writes too.
"""

import argparse
import os
import re
import resource
import runpy
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil

from innolab import paths
from innolab.programs.binaries import binary
from innolab.servers import engines, snapshots
from innolab.servers.sandbox import Sandbox
from innolab.workloads import timezones

ENGINE, INDEX = "mysql-8.4", paths.home() / "notebooks/shop/add_index.sql"
NO_SYNCS = {"innodb_flush_log_at_trx_commit": 0, "sync_binlog": 0}
STATEMENTS_A_VISIT = 10  # of all the shop's users together


def own_cache(folder: Path) -> None:
    """It shares the engines and programs, so that the loaded dumps can be removed without touching anyone else's."""
    binary("replay")
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("engines", "programs"):
        with suppress(FileExistsError):
            (folder / part).symlink_to(paths.cache() / part)
    os.environ["INNOLAB_CACHE"] = str(folder)
    snapshots.snapshot(engines.resolve(ENGINE), timezones.beneath(), {})


def recorded(folder: Path, statements: int) -> tuple[Path, Path]:
    dump, log = folder / f"dump-{statements}.sql", folder / f"slow-{statements}.log"
    if not log.exists():
        record = runpy.run_path(str(paths.home() / "tools/record_shop.py"))["record"]
        record(dump, log, visits=statements // STATEMENTS_A_VISIT, think_s=0 if statements > 20_000 else 0.01)
    return dump, log


def check(dump: Path, log: Path) -> str:
    """Memory is that of the command and of all that it starts, without the servers."""
    for loaded in paths.cache().glob("datasets/*/sql-*"):
        shutil.rmtree(loaded)
    given = {"setup_sql": dump, "log": log, "change_sql": INDEX, "engines": ENGINE, "run_dir": dump.parent / "answer"}
    words = [str(word) for pair in given.items() for word in ("-p", *pair)]
    command = [Path(sys.executable).with_name("innolab"), "check", *words]
    run, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while run.poll() is None:
        with suppress(psutil.Error):  # one of them has just ended
            ours = [one for one in (run, *run.children(recursive=True)) if one.name() != "mysqld"]
            ours = [one for one in ours if one is run or one.cmdline() != run.cmdline()]  # or it is about to exec
            peak = max(peak, sum(one.memory_info().rss for one in ours))
        with suppress(psutil.TimeoutExpired):
            run.wait(0.5)
    if run.returncode or "work," not in (dump.parent / "answer/differences.csv").read_text():
        sys.exit("check did not find that the index is harmless and saves work.")
    return f"at most {peak >> 20} MB"


def pt_upgrade(dump: Path, log: Path) -> str:
    def load(server: Sandbox, files: list[Path]) -> str:
        server.wait_until_ready()
        server.control.rows("CREATE DATABASE shop")
        socket = server.address("socket").socket
        client = ["mariadb", "--no-defaults", "--user=root", f"--socket={socket}", "shop"]
        subprocess.run(client, input=b"".join(map(Path.read_bytes, files)), check=True)
        return f"F=/dev/null,h=localhost,S={socket},u=root,D=shop"

    engine = engines.resolve(ENGINE)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        servers = [stack.enter_context(snapshots.restored(engine, None, NO_SYNCS, wait=False)) for _ in range(2)]
        hosts = list(pool.map(load, servers, [[dump], [dump, INDEX]]))
        options = ["--no-version-check", "--no-read-only", "--no-disable-query-cache"]  # MySQL 8 has no such cache
        done = subprocess.run(["pt-upgrade", *options, log, *hosts], capture_output=True, text=True, errors="replace")
    if done.returncode not in (0, 4) or not (read := re.search(r"^queries_read +(\d+)", done.stdout, re.MULTILINE)):
        sys.exit(f"pt-upgrade failed with status {done.returncode}: {done.stderr[-500:]}")
    return f"it read {int(read[1]):,} statements"


def timed(way: Callable[[Path, Path], str], dump: Path, log: Path) -> float:
    started, cpu_s = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    remark = way(dump, log)
    seconds, cpu_s = time.monotonic() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    print(f"  {way.__name__}: {seconds:.1f} s, {cpu_s:.1f} s of CPU with the servers, {remark}", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--statements", type=int, nargs="+", default=[5000, 100_000])
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    own_cache(arguments.folder.absolute() / "cache")
    for size in arguments.statements:
        files = recorded(arguments.folder.absolute(), size)
        print(f"About {size:,} statements after the dump:", flush=True)
        ratios = [timed(check, *files) / timed(pt_upgrade, *files) for _ in range(arguments.rounds)]
        print(f"  check takes {median(ratios):.2f} times as long.")
