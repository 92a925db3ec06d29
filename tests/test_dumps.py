"""A dump stores what it would store through the mysql client."""

import codecs
import gzip

import pytest

import innolab as lab
from helpers import client, started
from innolab.servers import snapshots
from innolab.servers.connection import Connection
from innolab.servers.instance import DATABASE
from innolab.tools.live import confine

TABLE = b"CREATE TABLE t (raw BLOB, name VARCHAR(20)) DEFAULT CHARSET=utf8mb4;\n"
STORED = "SELECT HEX(raw), HEX(name) FROM t"
ZOE = "Zoë".encode()
EVERY_BYTE = bytes(range(256)) + b"\r\n"


def dump(raw, name=ZOE, names=b"utf8mb4"):
    return b"/*!40101 SET NAMES %s */;\n%sINSERT INTO t VALUES (_binary '%s','%s');\n" % (names, TABLE, raw, name)


def stored(raw):
    return [(raw.hex().upper(), ZOE.hex().upper())]


# Each has the file, and the value that it stores beside the name Zoë.
AS_THE_CLIENT = {
    "binary": (dump(b"\xf1\xfe"), b"\xf1\xfe"),
    "latin1": (dump(b"\xe9", b"Zo\xeb", b"latin1") + b"SELECT name, '\xe9' FROM t;\n", b"\xe9"),
    "cp850": (dump(b"%s %", b"Zo\x89", b"cp850"), b"%s %"),
    "crlf": (dump(b"a\nb\rc\\r\\n").replace(b"\n", b"\r\n"), b"a\nb\rc\r\n"),
    "sql_in_a_value": (dump(b"\xff;\n-- a\n#b\ndelimiter c\n"), b"\xff;\n-- a\n#b\ndelimiter c\n"),
    "nul": (dump(EVERY_BYTE.replace(b"\\", b"\\\\").replace(b"'", b"\\'")), EVERY_BYTE),
}
MARKED = {
    "utf8_mark": (codecs.BOM_UTF8 + dump(b"\xf1"), b"\xf1"),
    "utf16_le": (codecs.BOM_UTF16_LE + dump(b"a\r\n").decode().encode("utf-16-le"), b"a\n"),
    "utf16_be_once_latin1": (codecs.BOM_UTF16_BE + dump(b"a", names=b"latin1").decode().encode("utf-16-be"), b"a"),
}
DUMPS = AS_THE_CLIENT | MARKED


@pytest.fixture(scope="module", params=["mysql-5.5", "mysql-8.4", "mariadb"])
def running(request):
    with started(request.param) as server:
        yield server


@pytest.fixture
def server(running):
    for sql in ("DROP DATABASE", "CREATE DATABASE", "USE"):
        running.control.rows(f"{sql} {DATABASE}")
    return running


@pytest.fixture
def data(tmp_path):
    def written(*contents):
        files = [tmp_path / f"{number}.sql" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
        return lab.sql_data(*files)

    return written


def load(server, data):
    """As on an existing server, where each statement is checked first."""
    with Connection(server.address("socket")) as session:
        snapshots.load(session, confine.checked(data, ["mysql", "café"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", DUMPS)
def test_a_dump_stores_its_values(server, data, name):
    content, raw = DUMPS[name]
    load(server, data(content))
    assert server.control.rows(STORED) == stored(raw)


@pytest.mark.slow
@pytest.mark.parametrize("name", AS_THE_CLIENT)
def test_the_client_stores_the_same(server, name):
    content, raw = DUMPS[name]
    client("mariadb", server, *(["--binary-mode"] if b"\0" in content else []), DATABASE, input=content)
    assert server.control.rows(STORED) == stored(raw)


@pytest.mark.slow
def test_a_two_byte_character_set_loads_where_nothing_is_ambiguous(server, data):
    load(server, data(dump(b"a", "東京".encode("sjis"), b"sjis")))
    assert server.control.rows("SELECT name FROM t") == [("東京",)]


@pytest.mark.slow
def test_a_files_character_set_ends_with_it(server, data):
    first = dump(b"a", b"Zo\xeb", b"latin1") + b"CREATE TABLE `caf\xe9` (id INT);"
    insert = "INSERT INTO t VALUES ('a', 'Zoë')"
    load(server, data(first, insert.encode(), b"SET NAMES latin1;").then(insert))
    assert server.control.rows(STORED) == stored(b"a") * 3
    assert ("café",) in server.control.rows("SHOW TABLES")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"SET NAMES latin1;\nDELETE FROM caf\xe9.t;", "line 2: café is another schema"),
        (b"SET NAMES latin1;\nSELECT caf\xe9;", "line 2: .*1054"),
        (gzip.compress(TABLE)[:-9], "cut off"),
        (codecs.BOM_UTF16_LE + b"S\0E", "damaged at byte"),
        (TABLE + b"source rows.sql\n", "line 2: `source` is a command of the mysql client"),
        (dump(b"a", "表".encode("sjis"), b"sjis"), "line 1: the file is in sjis"),
        (dump(b"a", "功".encode("big5"), b"big5"), "line 1: the file is in big5"),
    ],
    ids=range(7),
)
def test_a_mistake_is_explained(server, data, content, words):
    with pytest.raises(lab.LabError, match=words):
        load(server, data(content))


@pytest.mark.slow
def test_a_sandbox_holds_the_same_bytes(data):
    with lab.sandbox("mysql-8.4", data(dump(b"\xf1\xfe"))) as server:
        assert list(server.sql(STORED).itertuples(index=False)) == stored(b"\xf1\xfe")


def test_files_that_differ_in_one_byte_are_cached_apart(data):
    assert len({data(dump(raw)).fingerprint for raw in (b"\x81", b"\x8d", b"\r", b"\n")}) == 4
