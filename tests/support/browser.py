"""Fixtures for testing the dashboard and the report in Chromium."""

import shutil
from pathlib import Path

import pytest

from bitmill.report.dashboard.server import serving

# Even without a window, Chromium spends seconds on each page's own toolbar.
_UNUSED_FEATURES = ["InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"]
# The list replaces Playwright's, so it repeats those that would use the network.
_UNUSED_FEATURES += ["HttpsUpgrades", "MediaRouter", "OptimizationHints", "Translate"]


@pytest.fixture
def url():
    """Of a dashboard over `runs`, which need not exist yet."""
    with serving(Path("runs"), "127.0.0.1", 0) as addresses:
        yield addresses["url"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if (program := next(filter(None, programs), None)) is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", f"--disable-features={','.join(_UNUSED_FEATURES)}"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def page(browser):
    """It must end without a script error, an injected script, or a request to anywhere else."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on(
        "request",
        lambda each: each.url.startswith(("http://127.0.0.1:", "file:")) or problems.append(each.url),
    )
    yield page
    assert page.evaluate("window.hacked") is None and not problems
    page.close()


def refresh(page):
    """As the page does by itself every two seconds."""
    page.evaluate("() => Promise.all([...server.shown].map((answer) => server.load(answer)))")


def column(page, title, table=0):
    return page.locator("table.data").nth(table).locator(f"td[data-title='{title}']").all_inner_texts()
