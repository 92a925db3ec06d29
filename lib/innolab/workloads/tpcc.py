"""The data of a TPC-C-like workload, after clause 4.3 of the TPC-C specification, revision 5.11."""

import string
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from random import Random

from innolab import textfile
from innolab.workloads import sqltext
from innolab.workloads.datasets import Dataset, Part, fingerprint, inserts

MIX = {"new_order": 45, "payment": 43, "order_status": 4, "delivery": 4, "stock_level": 4}

_VERSION = 2  # raise it whenever the rows or procedures change; a test holds it to their digest
_SQL = [Path(__file__).with_name(name) for name in ("tpcc_schema.sql", "tpcc_procedures.sql")]
_ITEMS, _DISTRICTS, _CUSTOMERS, _DELIVERED = 100_000, 10, 3000, 2100
_SYLLABLES = ("BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING")
_C_LOAD = 157  # NURand's constant for last names; the scripts use 223, a distance that clause 2.1.6.1 allows
_WHEN = "'2020-01-01 00:00:00'"


def tpcc(warehouses: int = 1) -> Dataset:
    """Nine tables and five stored procedures, for the workload "tpcc". Scripts can use :warehouses."""
    warehouses = int(warehouses)
    parts: list[Part] = [_definitions, _items, *(partial(_warehouse, number) for number in range(1, warehouses + 1))]
    key = fingerprint("tpcc", _VERSION, warehouses)
    return Dataset(f"tpcc-{warehouses}w", key, (20 + 100 * warehouses) << 20, {"warehouses": warehouses}, parts)


def measures(completed: Mapping[str, int], seconds: float) -> dict[str, float]:
    return {"tpmc": 60 * completed["new_order"] / seconds} if "new_order" in completed else {}


class _Values(Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._pool = "".join(self.choices(string.ascii_letters + string.digits, k=1 << 16))

    def text(self, shortest: int, longest: int) -> str:
        """A piece of one long random string, which is many times faster than drawing each character."""
        start = int(self.random() * 65000)
        return f"'{self._pool[start : start + shortest + int(self.random() * (longest - shortest + 1))]}'"

    def brand(self) -> str:
        text = self.text(26, 50)
        if self.random() < 0.1:
            at = self.randint(1, len(text) - 9)
            return f"{text[:at]}ORIGINAL{text[at + 8 :]}"
        return text

    def address(self) -> str:
        streets_and_city = ",".join(self.text(10, 20) for _ in range(3))
        return f"{streets_and_city},{self.text(2, 2)},'{self.randrange(10000):04}11111'"

    def last_name(self, customer: int) -> str:
        number = customer - 1 if customer <= 1000 else ((self.randint(0, 255) | self.randint(0, 999)) + _C_LOAD) % 1000
        return "'" + "".join(_SYLLABLES[int(digit)] for digit in f"{number:03}") + "'"


def _definitions() -> Iterator[tuple[str, str]]:
    for path in _SQL:
        yield from (
            (f"{path.name}, line {line}", sql) for line, sql in sqltext.statements(textfile.read(path), path.name)
        )


def _items() -> Iterator[tuple[str, str]]:
    v = _Values(0)
    rows = (
        f"{i},{v.randint(1, 10000)},{v.text(14, 24)},{v.randint(100, 10000) / 100},{v.brand()}"
        for i in range(1, _ITEMS + 1)
    )
    return inserts("item", rows)


def _warehouse(w: int) -> Iterator[tuple[str, str]]:
    v = _Values(w)
    yield from inserts("warehouse", [f"{w},{v.text(6, 10)},{v.address()},{v.randint(0, 2000) / 10000},300000"])
    stock = (
        f"{w},{i},{v.randint(10, 100)},{','.join(v.text(24, 24) for _ in range(_DISTRICTS))},0,0,0,{v.brand()}"
        for i in range(1, _ITEMS + 1)
    )
    yield from inserts("stock", stock)
    for d in range(1, _DISTRICTS + 1):
        yield from _district(v, w, d)


def _district(v: _Values, w: int, d: int) -> Iterator[tuple[str, str]]:
    ids = range(1, _CUSTOMERS + 1)  # a district starts with as many orders as customers
    district = f"{w},{d},{v.text(6, 10)},{v.address()},{v.randint(0, 2000) / 10000},30000,{_CUSTOMERS + 1}"
    customers = (
        f"{w},{d},{c},{v.text(8, 16)},'OE',{v.last_name(c)},{v.address()},'{v.randrange(10**16):016}',{_WHEN},"
        f"'{'BC' if v.random() < 0.1 else 'GC'}',50000,{v.randint(0, 5000) / 10000},-10,10,1,0,{v.text(300, 500)}"
        for c in ids
    )
    line_counts = {o: v.randint(5, 15) for o in ids}
    orders = (
        f"{w},{d},{o},{c},{_WHEN},{v.randint(1, 10) if o <= _DELIVERED else 'NULL'},{line_counts[o]},1"
        for o, c in zip(ids, v.sample(ids, len(ids)), strict=True)
    )
    lines = (
        f"{w},{d},{o},{n},{v.randint(1, _ITEMS)},{w},"
        + (f"{_WHEN},5,0" if o <= _DELIVERED else f"NULL,5,{v.randint(1, 999999) / 100}")
        + f",{v.text(24, 24)}"
        for o in ids
        for n in range(1, line_counts[o] + 1)
    )
    yield from inserts("district", [district])
    yield from inserts("customer", customers)
    yield from inserts("history", (f"{w},{d},{c},{w},{d},{_WHEN},10,{v.text(12, 24)}" for c in ids))
    yield from inserts("orders", orders)
    yield from inserts("order_line", lines)
    yield from inserts("new_orders", (f"{w},{d},{o}" for o in ids[_DELIVERED:]))
