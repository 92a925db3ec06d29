"""Text reads the same in every encoding that editors and shells save it in."""

import pytest

from innolab import textfile
from innolab.errors import LabError

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("word", ["plain", "café", "Zoë", "Größe", "año", "à", "it’s"])
@pytest.mark.parametrize(
    "text", ["[mysqld]\n# {}\nport=1\n", "SELECT '{}';", "SELECT '{}';\n", "# charset=latin1 {}\n"]
)
def test_a_short_file_with_one_accent(text, word, encoding):
    assert textfile.decode(text.format(word).encode(encoding)) == text.format(word)


@pytest.mark.parametrize("word", ["€", "£", "½", "©"])
def test_valid_utf_8_is_never_taken_for_a_code_page(word):
    assert textfile.decode(f"SELECT '{word}';".encode()) == f"SELECT '{word}';"


def test_any_bytes_give_text():
    assert textfile.decode(b"") == ""
    assert textfile.decode(b"SELECT 1; -- \x81\x98 \n").startswith("SELECT 1;")


def test_a_binary_file_is_refused(tmp_path):
    (path := tmp_path / "ibdata1").write_bytes(bytes(range(256)) + bytes(256))
    with pytest.raises(LabError, match="ibdata1 is not a text file"):
        textfile.read(path)
