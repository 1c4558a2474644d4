"""One real server for all of these tests. Each test has its own agents and runs."""

import shutil

import pytest

from runlatch import Guard
from tests.console.scenes import CONFIG
from tests.server.serving import serving
from tests.support import missing


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("console"), CONFIG) as server:
        yield server


@pytest.fixture
def guard(server):
    with server.engine() as engine:
        yield Guard(engine)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (path := shutil.which("chromium")) is None:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, server):
    """Fails the test on a script's error, a breach of the content security policy or an outside request."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    faults, page = [], browser.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    yield page
    page.context.close()
    assert not faults
