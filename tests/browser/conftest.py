"""Chromium, and the example shop on a real server. Nothing here skips: without a browser, the tests fail."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import HOST

from .shop import DEADLINE_S, running_shop

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")  # The Makefile looks for the same.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]
REPORT_VIOLATIONS = """
document.addEventListener("securitypolicyviolation", event => reportProblem(`CSP: ${event.effectiveDirective}`));
"""


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        pytest.fail("No Chromium on PATH. Run `make chromium`, or set CHROMIUM to its program.", pytrace=False)
    expect.set_options(timeout=DEADLINE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def problems():
    """The script errors and CSP violations of all tabs. A test that provokes one must take it out."""
    found = []
    yield found
    assert not found


@pytest.fixture
def new_tab(browser, problems):
    """Each has cookies and an HTTP cache of its own. Don't `route` its requests: that turns the cache off."""

    def open_tab(shop, **options):
        context = stack.enter_context(browser.new_context(base_url=shop.url, **options))
        context.set_default_timeout(DEADLINE_S * 1000)
        context.expose_function("reportProblem", lambda problem: problems.append(problem))
        context.add_init_script(REPORT_VIOLATIONS)
        context.on("weberror", lambda failure: problems.append(str(failure.error)))
        return context.new_page()

    with ExitStack() as stack:
        yield open_tab


@pytest.fixture(scope="module")
def start_shop():
    """Takes the name of a settings module that builds on `tests.browser.settings`."""
    with ExitStack() as stack:
        yield lambda settings_module: stack.enter_context(running_shop(settings_module))


@pytest.fixture(scope="module", params=["settings", "swapped_settings"], ids=["shop", "swapped"])
def shop(request, start_shop):
    """A module's tests share it, so none may count on the prices or sales that another has left."""
    return start_shop(f"{__package__}.{request.param}")
