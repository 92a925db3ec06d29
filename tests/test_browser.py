"""What a reader sees, in a real browser."""

import os
import shutil
import subprocess
from contextlib import closing
from urllib.request import urlopen

import pytest
from playwright.sync_api import sync_playwright

from helpers import INNOLAB, ROOT, innolab, require, wait_until
from innolab.servers.sandbox import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def browser():
    require(not shutil.which("chromium") and "Chromium is not installed")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
    options = {"executable_path": shutil.which("chromium"), "args": offline}
    with sync_playwright() as tool, closing(tool.chromium.launch(**options)) as opened:
        yield opened


@pytest.fixture
def home(tmp_path):
    for part in ("notebooks", "runbooks", "data/articles", "data/reference/socket_vs_tcp"):
        shutil.copytree(ROOT / part, tmp_path / "home" / part)
    return tmp_path / "home"


def test_a_report_that_was_sent_away_opens_with_its_answer_and_has_no_dead_link(tmp_path, home, browser):
    done = innolab("run", "socket_vs_tcp", "-p", "mode", "replay", env=os.environ | {"INNOLAB_HOME": str(home)})
    assert done.returncode == 0, done.stderr
    shutil.move(next(home.glob("data/runs/*/*/report.html")), tmp_path)
    for width, height in ((1280, 720), (390, 664)):
        page, fetched = browser.new_page(viewport={"width": width, "height": height}), []
        page.on("request", lambda request, fetched=fetched: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        answer = page.locator("#answer")
        assert "socket in place of TCP" in answer.inner_text()
        assert "REPRODUCED" in page.locator("figcaption").first.inner_text()
        assert answer.bounding_box()["y"] + answer.bounding_box()["height"] <= height
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
        (picture := page.locator("figure img").first).click()
        assert picture.evaluate("image => image.width == image.naturalWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert fetched == [page.url] and page.locator("a[href]").count() >= 4
        for link in page.locator("a[href]:not([href^='https://'])").all():
            link.click()
            assert page.locator(":target").inner_text() == link.inner_text()


def test_jupyter_opens_on_a_rendered_start_page_that_leads_to_the_tour(tmp_path, home, browser):
    port = free_port()
    env = os.environ | {"INNOLAB_HOME": str(home), "HOME": str(tmp_path)}
    command = [INNOLAB, "jupyter", "--no-browser", f"--port={port}", "--IdentityProvider.token=test"]

    def answers():
        try:
            return urlopen(f"http://127.0.0.1:{port}/api", timeout=60).close() or True
        except OSError:
            return False

    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as jupyter:
        try:
            wait_until(answers)
            page = browser.new_page()
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}/?token=test")
            page.locator(".jp-MarkdownViewer").get_by_role("link", name="the tour").click()
            assert "change a row" in page.locator(".jp-Notebook h1").inner_text()
        finally:
            jupyter.kill()  # when asked to stop while a page is loading, Jupyter may wait for an idle thread for ever
