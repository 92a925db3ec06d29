"""Text reads the same in every encoding that editors and shells save it in."""

import base64
from random import Random

import pytest

from innolab import textfile
from innolab.errors import LabError

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("word", ["plain", "café", "Zoë", "Größe", "año", "à", "it’s", "Łódź"])
@pytest.mark.parametrize(
    "text", ["[mysqld]\n# {}\nport=1\n", "SELECT '{}';", "SELECT '{}';\n", "# charset=latin1 {}\n"]
)
def test_a_short_file_with_one_accent(text, word, encoding):
    assert textfile.decode(text.format(word).encode(encoding)) == text.format(word)


@pytest.mark.parametrize("word", ["€", "£", "½", "©"])
def test_valid_utf_8_is_never_taken_for_a_code_page(word):
    assert textfile.decode(f"SELECT '{word}';".encode()) == f"SELECT '{word}';"


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Łódź", "cp1250"), ("réglé", "cp1252"), ("Größe München", "cp1252"), ("настроенный сервер", "cp1251")],
)
@pytest.mark.parametrize("text", ["SELECT id FROM shops WHERE city = '{}';\n", "city\n{}\nWarszawa\n"])
def test_a_windows_code_page(text, word, encoding):
    assert textfile.decode(text.format(word).encode(encoding)) == text.format(word)


def test_a_long_file_is_judged_by_all_of_it():
    text = "SELECT 1;\n" * 50_000 + "SELECT 'Łódź';"
    assert textfile.decode(text.encode()) == text


def test_tokens_in_plain_ascii_stay_as_they_are():
    for seed in range(300):
        text = f"token\n'{base64.b64encode(Random(seed).randbytes(30)).decode()}-x'\n"
        assert textfile.decode(text.encode()) == text


def test_a_binary_file_is_refused(tmp_path):
    (path := tmp_path / "ibdata1").write_bytes(bytes(range(256)) + bytes(256))
    with pytest.raises(LabError, match="ibdata1 is not a text file"):
        textfile.read(path)
