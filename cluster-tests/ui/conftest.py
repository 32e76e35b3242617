"""Three nodes and one browser for all the tests. A test fails if its page logs an error.

WARREN names the program, and CHROMIUM the browser. With UI_FILES, the console's files come from that directory, so a
change to them can be tried without a build.
"""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from nodes import start_cluster
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 60_000


class Console:
    """A browser's page, and what a user does there."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.errors, self.expected_errors = [], []
        page.on("console", lambda entry: entry.type == "error" and self.errors.append(f"{entry.text} {entry.location}"))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("dialog", lambda dialog: (self.errors.append(f"a script ran: {dialog.message}"), dialog.dismiss()))

    def expect_error(self, pattern):
        """The browser itself logs each request that is refused or unanswered, so a test names those that it causes."""
        self.expected_errors.append(f"^Failed to load resource: .*{pattern}")

    def check_errors(self):
        errors, self.errors = self.errors, []
        assert [error for error in errors if not any(re.search(it, error) for it in self.expected_errors)] == []

    def log_in(self, name="guest", password="guest"):
        self.page.get_by_label("User name").fill(name)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")
        expect(self.button("Log out")).to_be_visible()

    def open(self, path):
        """Opens a page, and returns once it has replaced the previous one."""
        self.page.evaluate("history.replaceState(null, '', '#'); document.querySelector('#page').replaceChildren()")
        self.page.goto(f"{self.url}/#/{path}")
        expect(self.page.locator("#page > *").first).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    def fill(self, fields):
        """Sets fields of the dialog, by label: a list is the choice in a menu, and True ticks a box."""
        for label, value in fields.items():
            field = self.dialog.get_by_label(label, exact=True)
            if isinstance(value, list):
                field.select_option(value)
            elif value is True:
                field.check()
            else:
                field.fill(value)

    def submit(self, fields=None):
        self.fill(fields or {})
        self.dialog.locator("[type=submit]").click()

    def act(self, button, fields=None):
        """Opens a dialog by a button or by its name, fills it in, and submits it."""
        (self.button(button) if isinstance(button, str) else button).click()
        self.submit(fields)
        expect(self.dialog).to_have_count(0)


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    nodes = start_cluster(os.environ["WARREN"], tmp_path_factory.mktemp("nodes"))
    yield nodes
    for node in nodes:
        node.kill()


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        program = os.environ.get("CHROMIUM", "/usr/bin/chromium")
        with playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]) as browser:
            yield browser


@pytest.fixture
def api(nodes):
    return nodes[0].api


@contextmanager
def visit(browser, url):
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        if files := os.environ.get("UI_FILES"):
            context.route("**/ui/**", lambda route: route.fulfill(path=Path(files, route.request.url.split("/ui/")[1])))
        console = Console(context.new_page(), url)
        console.page.goto(url)
        yield console


@pytest.fixture
def visitor(browser, nodes):
    """A page of the test's own, at the login form."""
    with visit(browser, nodes[0].url) as console:
        yield console
        console.check_errors()


@pytest.fixture(scope="session")
def shared_console(browser, nodes):
    with visit(browser, nodes[0].url) as console:
        console.log_in()
        yield console


@pytest.fixture
def console(shared_console):
    """Logged in as guest. Tests share the page, since to open one takes longer than most of them do."""
    shared_console.page.set_viewport_size({"width": 1280, "height": 720})
    yield shared_console
    shared_console.check_errors()
