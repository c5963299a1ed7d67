"""The dashboard as `serve` runs it, in Chromium, beside a real worker."""

import re
import subprocess
import sys
import threading

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from potatoq_sa.dashboard import serve
from potatoq_sa.exceptions import ConfigurationError
from tests.conftest import skip_if_missing
from tests.project import working
from tests.servers.server import find_program
from tests.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")

SERVE = """
import sys
from potatoq_sa import Potatoq, dashboard
dashboard.serve(Potatoq("shop", database=sys.argv[1]), port=0)
"""
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def link(app, settings):
    with subprocess.Popen(
        [sys.executable, "-c", SERVE, settings["database"]], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@pytest.fixture
def page():
    with skip_if_missing():
        chromium = find_program("chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser,
    ):
        page = browser.new_page()
        complaints = []  # a breach of the content security policy is one
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        yield page
        assert complaints == []


def test_serve_answers_only_to_its_link_on_loopback(app, link):
    address = httpx.URL(link)
    assert address.host == "127.0.0.1"
    with httpx.Client(trust_env=False, timeout=30) as client:
        assert client.get(link).status_code == 200
        assert client.get(link, headers={"Host": "localhost:9000"}).status_code == 200  # through a tunnel
        for host in ("elsewhere.test", "localhost.elsewhere.test"):
            assert client.get(link, headers={"Host": host}).status_code == 403
        for path in ("/", "/jobs", "/é/", address.path[:-2]):
            assert client.get(address.copy_with(path=path)).status_code == 403
    with pytest.raises(ConfigurationError, match=f"can't use port {address.port}"):
        serve(app, address.port)


def test_a_bad_night_is_repaired_in_the_browser(app, link, page):
    mended = threading.Event()

    @app.task(name="shop.send_receipt")
    def send_receipt(order):
        if not mended.is_set():
            raise ConnectionError("<b>the mail server</b> is down " + "x" * 200)

    with working(app):
        page.goto(link)
        results = [send_receipt.delay(order) for order in range(2)]
        wait_until(lambda: app.jobs.count(state="dead").value == 2)
        page.get_by_role("link", name="ConnectionError: <b>the mail server</b>").click()  # arrives by itself
        expect(page.get_by_role("heading", name="2 dead")).to_be_visible()

        # An update keeps the focus and what was typed.
        page.get_by_label("Error contains").fill("half-typed")
        page.get_by_role("heading", name="Jobs").click()
        page.keyboard.press("j")
        focused = page.locator(":focus").get_attribute("href")
        results.append(send_receipt.delay(2))
        expect(page.get_by_role("heading", name="3 dead")).to_be_visible()
        expect(page.locator(":focus")).to_have_attribute("href", focused)
        expect(page.get_by_label("Error contains")).to_have_value("half-typed")

        page.keyboard.press("x")
        expect(page.locator("#live")).to_have_text("Held")
        mended.set()
        page.get_by_role("button", name="Retry selected").click()
        expect(page.get_by_role("status")).to_have_text("Queued 1 job.")
        wait_until(lambda: app.jobs.count(state="succeeded").value == 1)
        assert app.jobs.list(state="succeeded").jobs[0].id in focused

        [dead, _] = app.jobs.list(state="dead").jobs
        page.set_viewport_size({"width": 360, "height": 740})
        for path in ("", "jobs", "errors", "queues", "schedules", "workers", f"job?id={dead.id}"):
            page.goto(link + path)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, path

        page.get_by_role("button", name="Switch between light and dark").click()
        page.get_by_role("link", name="Errors").click()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        page.get_by_role("button", name=re.compile("^Retry")).click()
        page.get_by_role("button", name="Yes, retry").click()
        expect(page.get_by_text("No dead jobs.")).to_be_visible()
        wait_until(lambda: all(result.state == "SUCCESS" for result in results))
