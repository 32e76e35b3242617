"""Three nodes and one browser for all the tests, and a page for each.

WARREN names the program, and CHROMIUM the browser. With UI_FILES, the console's files come from that directory, so a
change to them can be tried without a build.
"""

import os
import re
from pathlib import Path

import pytest
from nodes import start_cluster
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000


class Console:
    """A browser's page, and what a user does there."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.errors, self.excuses = [], []
        page.on("console", lambda entry: entry.type == "error" and self.errors.append(f"{entry.text} {entry.location}"))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("dialog", lambda dialog: (self.errors.append(f"a script ran: {dialog.message}"), dialog.dismiss()))

    def excuse(self, pattern):
        """The browser itself logs each request that is refused or unanswered, so a test names those that it causes."""
        self.excuses.append(f"^Failed to load resource: .*{pattern}")

    def unexcused(self):
        return [error for error in self.errors if not any(re.search(excuse, error) for excuse in self.excuses)]

    def log_in(self, name="guest", password="guest"):
        self.page.get_by_label("User name").fill(name)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")
        expect(self.button("Log out")).to_be_visible()

    def open(self, path):
        """Returns when the page that was there has given way to the new one."""
        self.page.evaluate("document.querySelector('#page')?.replaceChildren()")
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
        """Opens a dialog by a button or by its name, and sees it through."""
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
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM", "/usr/bin/chromium"))


@pytest.fixture
def api(nodes):
    return nodes[0].api


@pytest.fixture
def visitor(browser, nodes):
    """At the login form. The test fails if the page logs an error."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        if files := os.environ.get("UI_FILES"):
            context.route("**/ui/**", lambda route: route.fulfill(path=Path(files, route.request.url.split("/ui/")[1])))
        console = Console(context.new_page(), nodes[0].url)
        console.page.goto(console.url)
        yield console
        assert console.unexcused() == []


@pytest.fixture
def console(visitor):
    visitor.log_in()
    return visitor
