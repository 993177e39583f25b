"""Headless Chromium, on pages of the tests' own."""

import re
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect, sync_playwright

from processes import PATIENCE, program
from support import Net
from tensormill import targets

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
JOB_PAGE = re.compile(r"/jobs/([0-9a-f]{20})$")
TAG = '<img src=x onerror="window.harmed=1"></script><b id=harm>'
FORMULA = "=cmd|' /C calc'!A0"
# A browser would change its line end, and show the rest backwards.
UNSEEN = "two\nlines;=1+1 é\N{RIGHT-TO-LEFT OVERRIDE}txt"


@contextmanager
def chromium():
    path = program("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def tab(browser, home, **options):
    """A page that fails its test on a script's error, or on a request for anything elsewhere."""
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(base_url=home, **options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.route(lambda url: not url.startswith(home), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", logged)
        yield page
    assert faults == []


def assert_unharmed(page):
    assert page.evaluate("window.harmed") is None
    assert page.locator("#harm, main img").count() == 0
    assert "\N{RIGHT-TO-LEFT OVERRIDE}" not in page.locator("main").inner_text()


def hostile_net():
    """Each name in it means something to a browser or a spreadsheet. Gives samples too."""
    net = Net(seed=5)
    x = net.input(net.normal(1, 32), name=f"{TAG} in")
    for name in TAG, FORMULA, UNSEEN:
        x = net.op("Relu", net.op("MatMul", x, net.normal(32, 32), name=name))
    net.op("MatMul", x, net.normal(32, 8), name=f"{TAG} out")
    return net, {f"{TAG} in": np.stack([net.normal(1, 32) for _ in range(32)])}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_this_processor(page):
    """The form starts at a target that is compiled and checked for each level of x86."""
    page.locator("select[name=target]").select_option(targets.resolve("cpu").name)


def follow(page, name):
    page.locator("main").get_by_role("link", name=name, exact=True).click()
    page.wait_for_load_state()


def submitted(page, service, button="Submit job"):
    """The job that the button makes, once its page says that it has succeeded."""
    press(page, button)
    page.wait_for_url(JOB_PAGE)
    expect(page.locator("#state")).to_have_text(re.compile("succeeded|failed"))
    job = service.client.job(JOB_PAGE.search(page.url)[1])
    error = job.status()["error"]
    assert not error, error
    return job


def column(page, table, index):
    return page.locator(f"{table} tbody tr:visible > :nth-child({index})").all_inner_texts()


_CLIPPED = """() => [...document.querySelectorAll("body *")].filter((x) => {
    if (!x.checkVisibility() || x.closest("svg, .unseen, .skip, [hidden]")) return false;
    const box = x.getBoundingClientRect();
    if (x.matches("input[placeholder]") && !x.value) {
        const context = document.createElement("canvas").getContext("2d");
        context.font = getComputedStyle(x).font;
        return context.measureText(x.placeholder).width > x.clientWidth - 20;
    }
    const isCut = !x.matches("input, select") && x.clientWidth && x.scrollWidth > x.clientWidth + 1;
    return isCut || box.right > innerWidth + 1;
}).map((x) => x.outerHTML.slice(0, 150))"""
_UNREACHABLE = """() => [...document.querySelectorAll("main :is(a, button, input, select)")]
    .filter((x) => x.checkVisibility() && !x.closest(".listing, .chart") && x.tabIndex < 0)
    .map((x) => x.outerHTML.slice(0, 150))"""


def assert_whole(page):
    """Nothing is cut off or needs scrolling sideways, at a phone's width or at two others."""
    page.evaluate("document.querySelectorAll('details').forEach((x) => (x.open = true))")
    for width in 390, 901, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        clipped = page.evaluate(_CLIPPED)
        assert not clipped, (page.url, width, clipped)
    assert page.evaluate(_UNREACHABLE) == []
