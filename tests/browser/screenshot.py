"""Retakes `docs/dashboard.png` from a running `make demo ARGS=--stay`. Its argument is the demo's link to log in."""

import shutil
import sys
from urllib.parse import urljoin

from playwright.sync_api import sync_playwright

from tests import ROOT

from .conftest import OFFLINE, PROGRAMS


def main(login_link):
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        tab = browser.new_page(viewport={"width": 1400, "height": 900})
        tab.goto(login_link)
        tab.goto(urljoin(login_link, "/admin/django_resicache/dashboard/"))
        tab.screenshot(path=ROOT / "docs" / "dashboard.png", full_page=True)


if __name__ == "__main__":
    main(sys.argv[1])
