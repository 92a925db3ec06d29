"""What `watch` costs a saturated server, and whether its memory grows.

It samples five times as often as usual, so that the cost shows above the noise, and is frozen in every other slice.
"""

import io
import random
import signal
import subprocess
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path

import psutil

import innolab as lab
from innolab.live import watching
from innolab.load import native
from innolab.load.interface import Job
from innolab.servers import engines, snapshots
from innolab.workloads import catalog

data = lab.sbtest()
with tempfile.TemporaryDirectory() as scratch, snapshots.restored(engines.resolve("mysql-8.4"), data, {}) as server:
    server.wait_until_ready()
    url = f"mysql://root@/?unix_socket={server.address('socket').socket}"
    job = Job(server.address("socket"), catalog.scripts("point_select", data.constants), 16)
    command = ["innolab", "watch", url, "--every", "0.2", "--out", f"{scratch}/a"]
    with closing(native.open_driver(job)) as driver, subprocess.Popen(command, stdout=subprocess.PIPE) as watch:

        def qps(state: signal.Signals) -> float:
            watch.send_signal(state)
            driver.start(0.4, lambda: None)
            done = driver.wait(60)
            return done.queries / done.seconds

        watch.stdout.readline()
        pairs = [
            {state: qps(state) for state in random.sample([signal.SIGSTOP, signal.SIGCONT], 2)} for _ in range(100)
        ]
        watch.kill()
    cost = lab.mean(100 * (1 - pair[signal.SIGCONT] / pair[signal.SIGSTOP]) / 5 for pair in pairs)
    print(f"Throughput lost for one sample a second, in percent: {cost}")

    with redirect_stdout(io.StringIO()):
        watcher = watching._Watcher(server.address("socket"), Path(scratch, "b"), 1)  # noqa: SLF001
    for sample in range(1, 7201):
        watcher.sample()
        if sample % 1800 == 0:
            print(f"After {sample / 3600} hours' worth of samples: {psutil.Process().memory_info().rss / 2**20:.1f} MB")
