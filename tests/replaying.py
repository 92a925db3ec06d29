"""A small database, and made-up slow logs of it."""

from datetime import UTC, datetime

import innolab as lab
from helpers import require
from innolab.servers import engines

BANNER = "mysqld, Version: 8.4.2 (Source). started with:\nTcp port: 0  Unix socket: s\nTime    Id Command    Argument\n"
LIBRARY = """
CREATE DATABASE town CHARACTER SET utf8mb4;
USE town;
CREATE TABLE authors (id INT PRIMARY KEY, name VARCHAR(20), seen DATETIME);
INSERT INTO authors VALUES (1, 'Woolf', '2021-05-04 09:00'), (2, 'Mann', '2021-05-04 09:10'),
  (3, 'Eco', '2021-05-04 09:20');
CREATE TABLE books (id INT PRIMARY KEY, title VARCHAR(20), shelf INT, copies INT);
INSERT INTO books VALUES (1, 'a', 1, 1), (2, 'b', 1, 1), (3, 'c', 2, 1), (4, 'd', 2, 1), (5, 'e', 3, 1), (6, 'f', 3, 1),
  (7, 'g', 4, 1), (8, 'h', 4, 1);
CREATE TABLE visits (id INT AUTO_INCREMENT PRIMARY KEY, note VARCHAR(40), at TIMESTAMP NULL);
CREATE TABLE loans (visit INT, book INT, PRIMARY KEY (visit, book), FOREIGN KEY (visit) REFERENCES visits (id));
"""
_BEGINNING = datetime(2021, 5, 4, 12, tzinfo=UTC).timestamp()


def entry(sql, connection=1, sent=0, examined=3, at=0.0, more=""):
    moment = datetime.fromtimestamp(_BEGINNING + at, UTC)
    return (
        f"# Time: {moment:%Y-%m-%dT%H:%M:%S.%f}Z\n# User@Host: a[a] @ localhost []  Id: {connection}\n"
        f"# Query_time: 0.000100  Lock_time: 0.000000 Rows_sent: {sent}  Rows_examined: {examined}\n{more}"
        f"use town;\nSET timestamp={moment.timestamp():.0f};\n{sql};\n"
    )


def slow_log(folder, entries):
    (folder / "slow.log").write_text(BANNER + "".join(entries), errors="surrogateescape")
    return [str(folder / "slow.log")]


def dump(folder):
    if not (folder / "dump.sql").exists():
        (folder / "dump.sql").write_text(LIBRARY)
    return [str(folder / "dump.sql")]


def own(folder, engine="mariadb", **given):
    require(engines.missing(engine))
    return lab.OwnDatabase({engine: engine}, dump(folder), "", **given)
