"""The PyMySQL driver's front. The work is done by python_worker.py."""

import pickle
import sys

from innolab.load.interface import Job
from innolab.load.workers import Workers


def open_driver(job: Job) -> Workers:
    return Workers(job, _launch, prepared=False)


def _launch(workers: Workers, clients: range) -> None:
    workers.spawn([sys.executable, "-m", "innolab.load.python_worker"], pickle.dumps((workers.job, clients)))
