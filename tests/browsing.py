"""Headless Chromium, watched for console errors and for requests that leave the page's own origin."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

LAPTOP, PHONE = {"width": 1366, "height": 850}, {"width": 390, "height": 844}
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; on Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def visit(browser, url, viewport=LAPTOP, refusals=0):
    """`refusals` is how many bad requests the visit makes on purpose; Chromium logs each."""
    faults, page = [], browser.new_page(viewport=viewport)
    home = url if url.startswith("file:") else "/".join(url.split("/")[:3]) + "/"

    def only_home(route):
        if route.request.url.startswith(home):
            return route.continue_()
        faults.append(f"outside request: {route.request.url}")
        return route.abort()

    page.set_default_timeout(20_000)
    page.route("**/*", only_home)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.goto(url)
    yield page
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
    page.close()
    assert [fault for fault in faults if "status of 422" not in fault] == []
    assert len(faults) == refusals


@contextmanager
def served(*arguments):
    """`evopolicy serve` on a free port, stopped as Ctrl-C stops it."""
    command = [sys.executable, "-m", "evopolicy", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            process.send_signal(signal.SIGINT)
            try:
                complaints = process.communicate(timeout=20)[1]
            finally:
                process.kill()
    assert "Traceback" not in complaints
    assert process.returncode == 0


def click_point(page, plot, trace, index):
    """With the mouse, on one point of a named trace."""
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    spot = page.evaluate(
        """([id, name, index]) => {
            const plot = document.getElementById(id), { xaxis, yaxis } = plot._fullLayout;
            const { x, y } = plot.data.find((each) => each.name === name), box = plot.getBoundingClientRect();
            return [box.x + xaxis._offset + xaxis.d2p(x.at(index)), box.y + yaxis._offset + yaxis.d2p(y.at(index))];
        }""",
        [plot, trace, index],
    )
    page.mouse.move(*spot)
    page.wait_for_selector(f"#{plot} .hovertext")
    page.mouse.click(*spot)
