"""Lists, clients, settings and the cluster."""

import json
import re

import pika
import pytest
from playwright.sync_api import expect


def test_every_page_fits_a_narrow_screen(console):
    page = console.page
    paths = [link.get_attribute("data-section") for link in page.locator("#sidebar a").all()]
    assert len(paths) == 15
    page.set_viewport_size({"width": 360, "height": 720})
    for path in [*paths, "exchanges/%2F/amq.default"]:
        console.open(path)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        expect(page.get_by_text("This cannot be shown")).to_have_count(0)
        assert page.locator("#page").evaluate("it => it.scrollWidth <= it.clientWidth"), path


def test_a_list_is_searched_sorted_and_paged_by_its_address_and_the_keyboard(console, api):
    page = console.page
    exchanges = [{"vhost": "/", "name": f"many-{number:02}", "type": "direct"} for number in range(60)]
    api("POST", "definitions", {"exchanges": exchanges})
    console.open("exchanges")
    page.keyboard.press("/")
    page.keyboard.type("many")
    expect(page.locator(".pager")).to_contain_text("60 of")
    page.locator("th button").first.focus()
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort=ascending]")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("tbody a").first).to_have_text("many-59")
    console.button("Next").click()
    page.reload()
    expect(page.locator("tbody a")).to_have_text([f"many-{number:02}" for number in range(9, -1, -1)])


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_a_client_shows_on_every_list_and_can_be_closed(console, nodes):
    connection = pika.BlockingConnection(pika.URLParameters(nodes[1].amqp_url + "?heartbeat=0"))
    channel = connection.channel()
    channel.queue_declare("inbox")
    channel.basic_consume("inbox", print, consumer_tag="worker")
    channel.basic_publish("amq.direct", "nowhere", b"")
    channel.queue_declare("inbox", passive=True)

    console.open("overview")
    expect(console.region("Needs attention")).to_contain_text("1 unroutable message was dropped")
    console.open("consumers")
    console.row("worker").get_by_role("link", name="(1)").click()
    expect(console.region("Consumers")).to_contain_text("inbox")
    console.page.locator(".heading a").last.click()
    expect(console.region("Client properties")).to_contain_text("Pika")
    console.expect_error("404.*connections/")
    console.act("Close", {"Reason": "tidying up"})
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="tidying up"):
        channel.start_consuming()


def test_a_connection_is_found_by_the_name_that_its_client_gave_it(console, nodes):
    def connect(name):
        parameters = pika.URLParameters(nodes[2].amqp_url + "?heartbeat=0")
        parameters.client_properties = {"connection_name": name}
        return pika.BlockingConnection(parameters)

    with connect("billing"), connect("shipping"):
        console.open("connections")
        expect(console.row("shipping")).to_be_visible()
        console.page.get_by_role("searchbox").fill("bill")
        expect(console.row("shipping")).to_have_count(0)
        expect(console.row("billing")).to_be_visible()


def test_a_policy_and_a_limit_come_back_from_exported_definitions(console, api):
    page = console.page
    console.open("policies")
    fields = {"Name": "short", "Pattern": "^none$", "Add to definition": ["max-length"], "Max length": "5"}
    console.act("Add a policy", fields)
    console.open("limits")
    console.act("Limit a virtual host", {"Limit": ["max-queues"], "Value": "900"})
    console.open("definitions")
    with page.expect_download() as download:
        console.button("Download").click()
    exported = json.loads(download.value.path().read_text())
    assert exported["policies"][0]["definition"] == {"max-length": 5}

    for path, row in (("policies", "short"), ("limits", "900")):
        console.open(path)
        console.act(console.row(row).get_by_role("button", name="Delete"))
        expect(console.row(row)).to_have_count(0)
    console.open("definitions")
    page.get_by_label("File").set_input_files(download.value.path())
    console.act("Import")
    assert api("GET", "policies") == exported["policies"]
    assert api("GET", "vhost-limits/%2F")[0]["value"] == {"max-queues": 900}


def test_a_node_can_be_drained_and_undrained_and_the_cluster_rebalanced(console):
    console.open("cluster")
    node = console.row("n2")
    console.act(node.get_by_role("button", name="Drain"))
    expect(node).to_contain_text("drained")
    console.act(node.get_by_role("button", name="Undrain"))
    expect(node).not_to_contain_text("drained")
    console.act("Rebalance")


def test_the_console_shows_that_a_node_is_down_and_that_it_is_back(console, api, nodes):
    page, attention = console.page, console.region("Needs attention")
    api("PUT", "queues/%2F/replicated")
    console.open("overview")
    page_on_n3 = page.context.new_page()
    page_on_n3.goto(nodes[2].url)
    expect(page_on_n3.get_by_text("on n3")).to_be_visible()

    nodes[2].kill()
    expect(attention).to_contain_text(re.compile("n3 is down.*under-replicated"))
    expect(page.locator("#banner")).to_contain_text("n3 is out of reach")
    expect(page_on_n3.locator("#banner")).to_contain_text("n3 is not answering")

    nodes[2].spawn()
    nodes[2].await_ready()
    expect(console.row("n3")).to_contain_text("running")
    expect(attention).not_to_contain_text("under-replicated")
    expect(page_on_n3.locator("#banner")).not_to_contain_text("not answering")
    expect(page_on_n3.get_by_text("on n3")).to_be_visible()
    page_on_n3.close()
