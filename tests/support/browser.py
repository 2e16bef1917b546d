"""Headless Chromium from PATH, for pages on disk."""

import shutil
from contextlib import contextmanager

from tests.support.environment import need

# Without these, Chromium calls home when it starts.
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE, timeout=300_000)
        try:
            yield browser
        finally:
            browser.close()


def settled(page):
    """Wait until the row browser has answered, and return what it says."""
    page.wait_for_selector("#row-list[aria-busy=false]", state="attached", timeout=120_000)
    return page.inner_text("#row-status")
