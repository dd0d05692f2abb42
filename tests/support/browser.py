"""Fixtures and helpers for tests in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.harness import TIMEOUT_S

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP *.local 127.0.0.1",
]
DESKTOP = {"viewport": {"width": 1000, "height": 640}}
PHONE = {"viewport": {"width": 360, "height": 720}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_tab(browser, register_cleanup):
    """Opens browser pages. An uncaught exception or a Content-Security-Policy violation fails the test."""
    errors = []

    def open_tab(**options):
        tab = register_cleanup(browser.new_page(reduced_motion="reduce", **options))
        tab.set_default_timeout(TIMEOUT_S * 1000)
        tab.on("pageerror", lambda error: errors.append(error.stack))
        tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        return tab

    yield open_tab
    assert not errors


@pytest.fixture
def tab(open_tab):
    return open_tab(**DESKTOP)


def wait_for_frame(tab):
    """Wait until the page has drawn the changes so far."""
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def to_canvas_position(tab, x, y):
    return measure_canvas_transform(tab)(x, y)


def measure_canvas_transform(tab):
    """Return a function from site coordinates to canvas pixels, from the pointer readout, which resolves 0.1 m."""

    def read_pointer(left, top):
        tab.locator("#map").hover(position={"x": left, "y": top})
        return [float(n.replace("\N{MINUS SIGN}", "-")) for n in re.findall(r"\S+\d", tab.inner_text("#pointer"))[-2:]]

    wait_for_frame(tab)
    width = tab.locator("#map").bounding_box()["width"] - 10
    (x0, y0), (x1, _) = read_pointer(5, 5), read_pointer(5 + width, 5)
    scale = width / (x1 - x0)
    return lambda x, y: {"x": 5 + (x - x0) * scale, "y": 5 - (y - y0) * scale}


def get_pixel_colour(tab, x, y):
    """Return the map's RGBA at site coordinates."""
    pixel = "(map, {x, y}) => [...map.getContext('2d').getImageData(x, y, 1, 1).data]"
    return tab.locator("#map").evaluate(pixel, to_canvas_position(tab, x, y))
