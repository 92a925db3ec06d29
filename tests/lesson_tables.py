"""Random tables for the lessons' property tests. Each value is written as the lessons are expected to show it."""

from dataclasses import dataclass


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def integer(low, high):
    return lambda draw: str(draw.choice([low, high, 0, draw.randint(low, high), draw.randint(max(low, -9), 9)]))


def words(letters, longest):
    def one(draw):
        length = draw.choice([0, 1, 2, 3, draw.randint(0, longest)])
        return quoted("".join(draw.choices(letters, k=length)).rstrip(" "))

    return one


def decimal(before, after):
    def one(draw):
        whole = draw.randint(0 if after else 1, 10 ** draw.randint(1, before) - 1)
        fraction = f".{draw.randint(1, 10**after - 1):0{after}}" if after else ""
        return f"{draw.choice(['', '-'])}{whole}{fraction}"

    return one


def day(draw):
    return f"{draw.randint(1971, 2037)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"


def clock(draw, digits, hours=23):
    fraction = f".{draw.randrange(10**digits):0{digits}}" if digits else ""
    return f"{draw.randint(4, hours):02}:{draw.randint(0, 59):02}:{draw.randint(0, 59):02}{fraction}"


TYPES = {
    "TINYINT": integer(-128, 127),
    "SMALLINT UNSIGNED": integer(0, 65535),
    "MEDIUMINT": integer(-(2**23), 2**23 - 1),
    "INT": integer(-(2**31), 2**31 - 1),
    "INT UNSIGNED": integer(0, 2**32 - 1),
    "BIGINT": integer(-(2**63), 2**63 - 1),
    "BIGINT UNSIGNED": integer(0, 2**64 - 1),
    "BIT(11)": integer(0, 2047),
    "DECIMAL(8,2)": decimal(6, 2),
    "DECIMAL(30,12)": decimal(18, 12),
    "DECIMAL(10)": decimal(10, 0),
    "FLOAT": lambda draw: f"{draw.randint(-999, 999)}.{draw.randint(1, 9)}",
    "DOUBLE": lambda draw: repr(draw.uniform(-1e6, 1e6)),
    "VARCHAR(20)": words("abAB é'$,()\\ß日", 20),
    "VARCHAR(200)": words("abcd é日", 200),
    "VARCHAR(200) CHARACTER SET latin1": words("abZä€", 200),
    "VARCHAR(9) COLLATE utf8mb4_bin": words("abAB", 9),
    "CHAR(6)": words("abé ", 6),
    "CHAR(6) CHARACTER SET ascii": words("abC ", 6),
    "BINARY(4)": lambda draw: f"0xF{draw.randrange(16**7):07X}",
    "VARBINARY(9)": words("abc", 9),
    "ENUM('small', 'it''s', 'big')": lambda draw: quoted(draw.choice(["small", "it's", "big"])),
    "SET('z', 'a', 'm')": lambda draw: quoted(",".join(one for one in "zam" if draw.random() < 0.5)),
    "YEAR": lambda draw: str(draw.randint(1901, 2155)),
    "DATE": lambda draw: quoted(day(draw)),
    "DATETIME": lambda draw: quoted(f"{day(draw)} {clock(draw, 0)}"),
    "DATETIME(3)": lambda draw: quoted(f"{day(draw)} {clock(draw, 3)}"),
    "TIMESTAMP(6)": lambda draw: quoted(f"{day(draw)} {clock(draw, 6)}"),
    "TIME": lambda draw: quoted(draw.choice(["", "-"]) + clock(draw, 0, 800)),
    "TIME(1)": lambda draw: quoted(draw.choice(["", "-"]) + clock(draw, 1, 800)),
}


@dataclass
class Table:
    """The table `r`. Its column `n` numbers the rows, so that a query can say their order without showing a key."""

    types: dict
    indexes: dict  # the columns of each, with ASC or DESC
    definition: str

    def row(self, draw):
        return {
            name: "NULL" if name not in self.indexes["PRIMARY"] and draw.random() < 0.2 else TYPES[kind](draw)
            for name, kind in self.types.items()
        }

    def key(self, index):
        """A secondary index ends with what it lacks of the primary key."""
        own = self.indexes[index]
        return own | {name: way for name, way in self.indexes["PRIMARY"].items() if name not in own}

    def order(self, index):
        return ", ".join(f"{name} {way}" for name, way in self.key(index).items())


def random_table(draw, kinds):
    types = {f"c{number}": kind for number, kind in enumerate(kinds)}

    def some(most):
        return {name: draw.choice(["ASC", "ASC", "DESC"]) for name in draw.sample(list(types), draw.randint(1, most))}

    indexes = {"PRIMARY": some(2), "mixed": some(3)} | {f"by_{name}": {name: "ASC"} for name in types}
    keys = [
        f"{'PRIMARY KEY' if index == 'PRIMARY' else f'KEY {index}'} ({', '.join(map(' '.join, columns.items()))})"
        for index, columns in indexes.items()
    ]
    others = [f"spare{number} INT" for number in range(draw.choice([0, 9]))]  # for a second byte of NULL bits
    parts = [*others, *map(" ".join, types.items()), "n INT", "filler VARBINARY(3000)", *keys]
    return Table(
        types, indexes, f"CREATE TABLE r ({', '.join(parts)}) ROW_FORMAT={draw.choice(['DYNAMIC', 'COMPACT'])}"
    )


def insert(row, number, filler=0):
    row = row | {"n": str(number), "filler": f"REPEAT('x', {filler})"}
    return f"INSERT IGNORE INTO r ({', '.join(row)}) VALUES ({', '.join(row.values())})"
