"""Logging in and out, and what users see."""

from playwright.sync_api import expect


def test_a_login_holds_on_every_node_until_the_logout(visitor, nodes):
    page = visitor.page
    visitor.expect_error("401.*api/")
    page.get_by_label("User name").fill("guest")
    page.get_by_label("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Password")).to_have_accessible_error_message("The user name or the password is wrong.")

    visitor.log_in()
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    page.goto(nodes[1].url)
    visitor.button("Log out").click()
    expect(visitor.button("Log in")).to_be_visible()
    assert page.context.cookies() == []

    page.context.add_cookies([cookie])
    page.goto(nodes[2].url)
    expect(visitor.button("Log in")).to_be_visible()


def test_a_primary_button_keeps_its_background_under_the_pointer(visitor):
    visitor.page.emulate_media(color_scheme="light")
    button = visitor.button("Log in")
    background = button.evaluate("button => getComputedStyle(button).backgroundColor")
    button.hover()
    expect(button).to_have_css("background-color", background)


def test_a_user_with_narrow_rights_sees_less(visitor, api):
    console, page = visitor, visitor.page
    console.log_in()
    console.open("vhosts")
    console.act("Add a virtual host", {"Name": "team"})
    for queue in ("team/reports", "team/salaries", "%2F/elsewhere"):
        api("PUT", f"queues/{queue}")
    console.open("users")
    console.act("Add a user", {"Name": "ann", "Password": "sécret"})
    console.act(console.row("ann").get_by_role("button", name="Edit"), {"management": True})
    console.row("ann").get_by_role("link", name="Permissions").click()
    console.act("Set a permission", {"Virtual host": ["team"], "Configure": "", "Write": "", "Read": "^reports$"})

    console.expect_error("401.*api/")
    console.button("Log out").click()
    console.log_in("ann", "sécret")
    expect(page.get_by_text("This page is not open to you")).to_be_visible()
    sections = "Overview,Queues,Exchanges,Routing map,Connections,Channels,Consumers,Policies,Limits"
    expect(page.get_by_role("navigation", name="Sections").get_by_role("link")).to_have_text(sections.split(","))

    console.link("Queues").click()
    expect(page.locator("tbody a")).to_have_text(["reports", "salaries"])
    expect(console.button("Declare a queue")).to_have_count(0)
    for queue, views, actions in (("reports", 3, ["Purge"]), ("salaries", 2, [])):
        console.open(f"queues/team/{queue}")
        expect(page.get_by_role("navigation", name="Views").get_by_role("link")).to_have_count(views)
        expect(page.locator(".heading button")).to_have_text(actions)

    api("PUT", "users/ann", {"password": "another"})
    expect(console.button("Log in")).to_be_visible()
