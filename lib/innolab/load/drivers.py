"""The drivers by name."""

from collections.abc import Callable

from innolab.load import native, python, sysbench_slices
from innolab.load.interface import Driver, Job

DRIVERS: dict[str, Callable[[Job], Driver]] = {
    "native": native.open_driver,
    "sysbench": sysbench_slices.open_driver,
    "pymysql": python.open_driver,
}
