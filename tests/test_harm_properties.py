"""A random schema, a log of it from a real server, and a change that harms some of its tables and not the others."""

import re
from dataclasses import replace
from random import Random

import pytest

from helpers import client, started
from innolab.servers.connection import Connection, SqlError
from innolab.tools.database import difference
from replaying import own

COLUMNS = [
    *("k INT", "u INT", "grade INT", "name VARCHAR(20) DEFAULT 'none'", "price DECIMAL(8, 2)", "token CHAR(36)"),
    "level ENUM('low', 'mid', 'high') NOT NULL DEFAULT 'mid'",
]
STATEMENTS = {
    "by_k": "SELECT id, price FROM {t} WHERE k = {n}",
    "star": "SELECT * FROM {t} WHERE id = {n}",
    "insert": "INSERT INTO {t} (k, u, grade, price, token) VALUES ({n}, {new}, 1, 2.5, UUID())",
    "duplicate": "INSERT INTO {t} (u) VALUES ({n})",
    "update": "UPDATE {t} SET grade = grade + 1 WHERE id = {n}",
    "new_token": "UPDATE {t} SET token = UUID() WHERE id = {n}",
    "random": "SELECT id, name FROM {t} ORDER BY RAND() LIMIT 2",
    "tied": "SELECT id FROM {t} WHERE id > {n} ORDER BY grade DESC LIMIT 3",
    "any": "SELECT id FROM {t} WHERE grade > 0 LIMIT 2",
    "by_level": "SELECT id FROM {t} ORDER BY level, id",
}
ALWAYS = None
HARMS = {  # each with the statements that have to bring it to light
    "UPDATE {t} SET token = 'x' WHERE id = 55": ALWAYS,
    "DELETE FROM {t} WHERE id = 56": ALWAYS,
    "ALTER TABLE {t} MODIFY price DECIMAL(8, 0)": ALWAYS,
    "ALTER TABLE {t} DROP COLUMN name": ALWAYS,
    "ALTER TABLE {t} CHANGE price cost DECIMAL(8, 2)": ALWAYS,
    "DROP TABLE {t}": ALWAYS,
    "ALTER TABLE {t} DROP INDEX k": {"by_k"},
    "ALTER TABLE {t} DROP INDEX u": {"duplicate"},
    "ALTER TABLE {t} ADD needed INT NOT NULL": {"insert", "duplicate"},
    "ALTER TABLE {t} ALTER name SET DEFAULT 'other'": {"insert"},
    "ALTER TABLE {t} MODIFY level VARCHAR(5) NOT NULL DEFAULT 'mid'": {"by_level"},
    "CREATE TRIGGER on_{t} BEFORE UPDATE ON {t} FOR EACH ROW SET NEW.price = 0": {"update", "new_token"},
}
HARMLESS = [
    "ALTER TABLE {t} ADD INDEX (grade)",
    "CREATE INDEX two ON {t} (grade, name)",
    "ALTER TABLE {t} ADD note TEXT",
    "ALTER TABLE {t} MODIFY name VARCHAR(40) DEFAULT 'none'",
    "ALTER TABLE {t} COMMENT 'kept'",
    "DO 0",
]


def table_sql(table, random):
    columns = ", ".join(random.sample(COLUMNS, len(COLUMNS)))
    rows = ", ".join(
        f"({n}, {n}, {n}, {random.randrange(3)}, 'n{n}', {n}.25, 't{n}', {n % 3 + 1})"
        for n in range(1, random.randrange(60, 200))
    )
    return (
        f"CREATE TABLE {table} (id INT AUTO_INCREMENT PRIMARY KEY, {columns}, KEY (k), UNIQUE (u));\n"
        f"INSERT INTO {table} (id, k, u, grade, name, price, token, level) VALUES {rows};\n"
    )


def log_on_a_server(engine, folder, statements):
    with started(engine) as server:
        client("mariadb", server, input=(folder / "dump.sql").read_bytes())
        server.control.rows(f"SET GLOBAL slow_query_log_file = '{folder}/slow.log'")
        server.control.rows("SET GLOBAL long_query_time = 0, GLOBAL slow_query_log = ON")
        with Connection(replace(server.address("socket"), user="root", database="town")) as session:
            for sql in (*statements, "SET long_query_time = 1000"):  # which runs once the last has been logged
                try:
                    session.rows(sql)
                except SqlError as error:
                    assert error.code == 1062


@pytest.mark.slow
@pytest.mark.parametrize("engine, seed", [("mariadb", 1), ("mysql-8.4", 2)])
def test_every_harm_is_found_or_named_as_not_examined_and_nothing_else_is_called_harmful(tmp_path, engine, seed):
    random = Random(seed)
    changes = random.sample([*HARMS, *HARMLESS], len(HARMS) + len(HARMLESS))
    tables = {f"table_{chr(ord('a') + number)}": change for number, change in enumerate(changes)}
    used = {table: random.sample(list(STATEMENTS), random.choice([0, 3, 6, 10])) for table in tables}
    log = [
        STATEMENTS[kind].format(t=table, n=random.randrange(1, 50), new=1000 + run)
        for table in tables
        for kind in used[table]
        for run in range(random.randrange(1, 6))
    ]
    schema = "".join(table_sql(table, random) for table in tables)
    (tmp_path / "dump.sql").write_text(f"CREATE DATABASE town CHARACTER SET utf8mb4;\nUSE town;\n{schema}")
    log_on_a_server(engine, tmp_path, random.sample(log, len(log)))
    (tmp_path / "change.sql").write_text("".join(f"{change.format(t=table)};\n" for table, change in tables.items()))
    mine = own(tmp_path, engine, log=[str(tmp_path / "slow.log")], change_sql=[str(tmp_path / "change.sql")])

    # That a change blocks writes while it runs must not pass for having found what it does to the statements.
    harmful = [row for row in mine.differences().itertuples() if difference.is_harmful(row)]
    found = {table for row in harmful if row.kind != "blocking" for table in re.findall(r"table_[a-z]", row.subject)}
    gaps = " ".join(mine.unexamined().query("why.str.contains('the change (?:drops or )?alters it')").subject)
    for table, change in tables.items():
        if change in HARMLESS:
            assert [(row.subject, row.why) for row in harmful if table in row.subject] == [], (change, used[table])
        elif HARMS[change] is ALWAYS or HARMS[change] & set(used[table]):
            assert table in found, (change, used[table])
        else:
            assert table in found or table in gaps, (change, used[table])
