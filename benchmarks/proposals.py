"""How much of a full grid's gain a tuning session finds with no knobs. Name some of the servers, or all are run."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import innolab as lab

WELL_SET = {"innodb_buffer_pool_size": "512M", "innodb_redo_log_capacity": "2G", "innodb_io_capacity": 10000}
MIX, WRITES = {"point_select": 4, "update": 1}, {"update": 1}
# Each has its workload, and how it differs from the well-set one. The grid has both values of each of these.
SERVERS = {
    "small pool": (MIX, {"innodb_buffer_pool_size": "16M", "innodb_io_capacity": 200}),
    "small log": (WRITES, {"innodb_redo_log_capacity": "8M", "innodb_io_capacity": 200}),
    "brakes": (MIX, {"general_log": "ON", "binlog_group_commit_sync_delay": 20000}),
    "well set": (MIX, {}),
}
RIGHT = WELL_SET | {"general_log": "OFF", "binlog_group_commit_sync_delay": 0}

for name in sys.argv[1:] or SERVERS:
    workload, wrong = SERVERS[name]
    with tempfile.TemporaryDirectory() as scratch:
        lines = "".join(f"{setting} = {value}\n" for setting, value in (WELL_SET | wrong).items())
        (my_cnf := Path(scratch, "my.cnf")).write_text(f"[mysqld]\n{lines}")
        given = {"my_cnf": my_cnf, "workload": workload, "run_dir": f"{scratch}/session"}
        started = time.monotonic()
        command = ["innolab", "run", "tuning_session", *(str(w) for pair in given.items() for w in ("-p", *pair))]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        text = Path(scratch, "session/recommended.cnf").read_text()
        print(f"== {name}: {(time.monotonic() - started) / 60:.1f} minutes\n{text}", flush=True)
        if not (recommended := "; ".join(text.partition("[mysqld]\n")[2].splitlines())):
            continue

        study, baseline = lab.Study("grid", {"run_dir": f"{scratch}/grid"}), lab.read_option_file(my_cnf)
        load = {"workload": workload, "data": lab.sbtest(4, 200_000), "threads": 16, "warmup_s": 2, "seconds": 5}
        levels = {setting: [value, RIGHT[setting]] for setting, value in wrong.items()}
        arms = [baseline.arm(one) for one in lab.grid(**levels, innodb_adaptive_hash_index=["OFF", "ON"])]
        grid = study.measure("grid", arms, repeats=1, **load, **baseline.options).trials
        best = grid.changes[grid.tps.idxmax()]
        arms = [{"arm": arm, **baseline.arm(changes)} for arm, changes in (("grid", best), ("session", recommended))]
        race = study.measure("race", arms, repeats=5, paired=True, **load, **baseline.options).trials
        lead = lab.ratio(race, "tps", of={"arm": "grid"}, to={"arm": "session"})
        gain = lab.read_run(f"{scratch}/session").findings.measured.item()
        shares = [f"{(gain - 1) / (gain * one - 1):.0%}" for one in (lead.value, lead.high, lead.low)]
        print(f"The grid's best is {best}. It over the session's: {lead}")
        print("The session has {} of its gain ({} to {}).".format(*shares), flush=True)
