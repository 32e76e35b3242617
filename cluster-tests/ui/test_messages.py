"""Declaring and binding, and what can be done with messages."""

import base64
import re
from urllib.parse import quote

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def publish(api, exchange, key, payload, **more):
    assert api("POST", f"exchanges/%2F/{exchange}/publish", {"routing_key": key, "payload": payload, **more})["routed"]


def test_a_queue_can_be_declared_bound_filled_browsed_purged_and_deleted(console, api):
    page = console.page
    console.open("exchanges")
    console.act("Declare an exchange", {"Name": "shop", "Type": ["topic"]})

    console.link("Queues").click()
    console.button("Declare a queue").click()
    console.expect_error("400.*queues/%2F/paid")
    console.submit({"Name": "paid", "Add to arguments": ["x-max-length"], "Max length": "-1"})
    expect(console.dialog.get_by_label("Max length")).to_have_accessible_error_message(re.compile("x-max-length"))
    console.submit({"Max length": "10"})
    expect(console.region("Features")).to_contain_text("At most 10 messages may be ready")
    expect(console.region("Replicas").get_by_role("row")).to_have_count(4)

    console.link("Bindings").click()
    console.act("Bind from an exchange", {"From the exchange": "shop", "Routing key": "*.paid"})
    console.link("shop").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop")
    console.act("Publish", {"Routing key": "eu.paid", "Body": '{"id":9007199254740993}'})
    binary = base64.b64encode(b"\xff\x00" * 30_000).decode()
    publish(api, "shop", "us.paid", binary, payload_encoding="base64", properties={"headers": {"id": 2**63 - 1}})

    console.link("Show on the map").click()
    page.get_by_label("Routing key").fill("eu.paid")
    expect(page.locator(".node.lit")).to_contain_text(["shop", "paid"])
    page.get_by_label("Routing key").fill("eu.new")
    expect(page.get_by_text("It would reach no queue")).to_be_visible()

    console.link("queue paid").click()
    console.link("Messages").click()
    page.get_by_text("eu.paid").click()
    expect(page.locator("pre")).to_have_text('{\n  "id": 9007199254740993\n}')
    page.get_by_text("us.paid").click()
    expect(page.locator("pre").last).to_contain_text("000000  ff 00 ff 00")
    expect(page.get_by_text(str(2**63 - 1))).to_be_visible()
    with page.expect_download() as download:
        console.button("Download").last.click()
    assert download.value.path().read_bytes() == base64.b64decode(binary)
    assert [it["redelivered"] for it in api("GET", "queues/%2F/paid/messages")["items"]] == [False, False]

    console.button("Purge").click()
    page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    assert api("GET", "queues/%2F/paid")["messages"] == 2, "a stray Enter purged the queue"
    console.act("Purge")
    expect(page.get_by_text("No ready messages")).to_be_visible()
    console.expect_error("404.*queues/%2F/paid")
    console.act("Delete")
    assert "paid" not in [queue["name"] for queue in api("GET", "queues")]


def test_one_dead_letter_can_be_replayed_and_the_rest_moved(console, api):
    api("PUT", "queues/%2F/dead")
    api("PUT", "queues/%2F/jobs", {"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}})
    api("PUT", "queues/%2F/parked")
    for payload in ("first", "second"):
        publish(api, "amq.default", "jobs", payload)
    api("POST", "queues/%2F/jobs/get", {"count": 2, "ackmode": "reject_requeue_false"})

    def browse(queue, count):
        console.open(f"queues/%2F/{queue}?tab=messages")
        expect(console.page.locator(".stats dd").first).to_have_text(str(count))
        console.button("Refresh").click()
        expect(console.page.locator("summary")).to_have_count(count)

    console.open("queues/%2F/dead")
    expect(console.page.locator(".stats dd").first).to_have_text("2")
    console.link("Messages").click()
    console.page.get_by_text("second").click()
    expect(console.row("jobs")).to_contain_text("A consumer rejected it")
    console.page.get_by_role("checkbox").last.check()
    console.act("Replay 1 selected")
    console.act("Move all", {"To the queue": "parked"})
    for queue, payload in (("jobs", "second"), ("parked", "first")):
        browse(queue, 1)
        expect(console.page.locator("summary")).to_contain_text(payload)


def test_a_message_can_be_found_and_deleted(console, api):
    api("PUT", "queues/%2F/haystack")
    for payload in ("hay", "a needle", "straw"):
        publish(api, "amq.default", "haystack", payload)
    console.open("queues/%2F/haystack?tab=messages")
    expect(console.page.locator("summary")).to_have_count(3)
    console.page.get_by_label("Search messages").fill("NEEDLE")
    console.page.keyboard.press("Enter")
    expect(console.page.locator("summary")).to_have_count(1)
    expect(console.button("Move all")).to_have_count(0)
    console.page.get_by_role("checkbox").last.check()
    console.act("Delete 1 selected")
    expect(console.page.get_by_text("No message matches")).to_be_visible()
    assert [it["payload"] for it in api("GET", "queues/%2F/haystack/messages")["items"]] == ["hay", "straw"]


def test_a_delayed_message_can_be_cancelled(console, api):
    api("PUT", "exchanges/%2F/later", {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}})
    console.open("exchanges/%2F/later?tab=messages")
    console.act("Publish", {"Body": "unwanted", "Add to headers": ["x-delay"], "Delay": "3600000"})
    publish(api, "later", "", "wanted", properties={"headers": {"x-delay": 7_200_000}})
    console.page.get_by_role("listitem").filter(has_text="unwanted").get_by_role("checkbox").check()
    console.act("Cancel 1 selected")
    assert [it["payload"] for it in api("GET", "exchanges/%2F/later/messages")["items"]] == ["wanted"]


def test_a_trace_shows_what_matches_its_filter(console, api, nodes):
    api("PUT", "queues/%2F/traced")
    console.open("trace?filter=needle")
    console.button("Start").click()
    expect(console.region("Events")).to_contain_text("Tracing")
    for payload in ("hay", f"needle {MARKUP}"):
        publish(nodes[1].api, "amq.default", "traced", payload)
    expect(console.region("Events")).to_contain_text("2 events, of which 1 matched")
    expect(console.page.locator("summary")).to_contain_text(MARKUP)


def test_markup_in_a_name_a_header_and_a_body_stays_text(console, api):
    page, name = console.page, f"{MARKUP} #?/%"
    api("PUT", f"queues/%2F/{quote(name, safe='')}", {"arguments": {MARKUP: MARKUP}})
    api("POST", f"bindings/%2F/e/amq.direct/q/{quote(name, safe='')}", {"routing_key": MARKUP})
    publish(api, "amq.direct", MARKUP, MARKUP, properties={"headers": {MARKUP: MARKUP, "x-death": MARKUP}})

    console.open("routing?exchange=amq.direct&key=" + quote(MARKUP))
    expect(console.link(name)).to_be_visible()
    console.open("queues?q=onerror")
    console.row(name).get_by_text("Args").hover()
    expect(page.get_by_role("tooltip")).to_have_text(f"{MARKUP}: {MARKUP}")
    console.link(name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    console.link("Messages").click()
    page.locator("summary").click()
    expect(page.locator("pre")).to_have_text(MARKUP)
    expect(page.locator(".facts dt").filter(has_text=MARKUP)).to_have_count(1)
    expect(page.locator("#page img, #page script")).to_have_count(0)
