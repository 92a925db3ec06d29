import functools
import http.server
import io
import tarfile
import threading

import pytest

import innolab as lab
from helpers import BRIEF
from innolab import files
from innolab.servers import engines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = tmp_path_factory.mktemp("served") / "mysql-5.5.9-linux.tar.gz"
    basedir = engines.resolve("mysql-5.5").basedir
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for part in ("bin", "share"):
            tar.add(basedir / part, f"mysql-5.5.9-linux/{part}")
    return archive


@pytest.fixture(scope="module")
def served(release):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=release.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(release, tmp_path, monkeypatch):
    monkeypatch.setenv("INNOLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


def test_a_release_by_url_runs_and_is_the_same_engine_as_by_path(release, served, tmp_path):
    url = f"{served}/{release.name}#sha256={files.digest(release).upper()}"
    study = lab.Study("test", {"run_dir": tmp_path / "run", "engines": url})
    trials = study.measure("load", [{}], **BRIEF).trials
    assert trials.engine.item() == "mysql-5.5.9" and trials.tps.item() > 0
    assert not any("127.0.0.1" in path.read_text() for path in (tmp_path / "run").glob("*.*"))
    assert engines.resolve(str(release)).binary == engines.resolve(url).binary


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("mysql-5.5.9-linux.tar.gz", "needs its checksum"),
        ("mysql-5.5.9-linux.tar.gz#md5=12", "needs its checksum"),
        (f"mysql-5.5.9-linux.tar.gz#sha256={'0' * 64}", "its SHA-256 is [0-9a-f]{64}, not 0000"),
        (f"other.tar.gz#sha256={'0' * 64}", "other.tar.gz: HTTP Error 404"),
    ],
)
def test_a_bad_address_is_explained_and_leaves_nothing(served, cache, ending, words):
    with pytest.raises(lab.LabError, match=words):
        engines.resolve(f"{served}/{ending}")
    assert not list(cache.glob("engines/tarball*/"))


@pytest.mark.parametrize(
    ("member", "words"),
    [("mysql/README", "not a binary release"), ("../outside", "cannot be unpacked"), (None, "cannot be unpacked")],
)
def test_an_archive_that_is_no_release_is_refused(tmp_path, cache, member, words):
    archive = tmp_path / "source.tgz"
    archive.write_text("<html>Please sign in</html>")
    if member:
        with tarfile.open(archive, "w:gz") as tar:
            tar.addfile(tarfile.TarInfo(member), io.BytesIO())
    with pytest.raises(lab.LabError, match=words):
        engines.resolve(str(archive))
    assert not list(cache.glob("engines/tarball*/")) and not list(cache.rglob("outside"))
