"""Sends the same requests to RabbitMQ's management API and to Warren's, and lists what differs.

    compare.py RABBITMQ_HTTP_PORT RABBITMQ_AMQP_PORT WARREN_HTTP_PORT WARREN_AMQP_PORT

Both brokers must be new, and on this machine. A difference is a status code, or a field of RabbitMQ's that Warren lacks
or gives another type. The exit status is 1 if the manual does not list every difference.
"""

import http.client
import json
import re
import sys
import time
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pika

HERE = Path(__file__).parent
MANUAL = HERE / "../../docs/migrate/http-api.md"
HOST = "127.0.0.1"
TIMEOUT_S = 30
# RabbitMQ collects its statistics every five seconds, and needs two samples for a rate.
STATISTICS_WAIT_S = 12
# The keys of these objects are data, and not part of the API.
FREE_FORM = {
    "arguments",
    "client_properties",
    "cluster_state",
    "definition",
    "effective_policy_definition",
    "limits",
    "properties",
    "sample_retention_policies",
    "value",
}

Json = Any


@dataclass
class Broker:
    http_port: int
    amqp_port: int
    names: dict[str, str] = field(default_factory=dict)
    connection: pika.Connection | None = None

    def request(self, user: str, method: str, path: str, body: str = "") -> tuple[int, Json]:
        for placeholder, name in self.names.items():
            path = path.replace(placeholder, quote(name, safe=""))
            body = body.replace(placeholder, name)
        login = b64encode(f"{user}:{'guest' if user == 'guest' else 'secret'}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        client = http.client.HTTPConnection(HOST, self.http_port, timeout=TIMEOUT_S)
        client.request(method, f"/api/{path}", body or None, headers)
        response = client.getresponse()
        text = response.read()
        client.close()
        return response.status, json.loads(text) if text else None

    def connect(self) -> None:
        """Leaves a client with an exclusive queue, and a consumer that holds a delivery."""
        self.connection = pika.Connection(pika.ConnectionParameters(HOST, self.amqp_port, "shop", heartbeat=0))
        channel = self.connection.channel()
        channel.confirm_delivery(lambda _: None)
        channel.queue_declare("private", exclusive=True)
        channel.basic_consume("private", lambda *_: None, exclusive=True)
        channel.basic_consume("orders", lambda *_: None)
        channel.basic_publish("sales", "eu.paid", b"order")

    def learn_names(self) -> None:
        self.names["{node}"] = self.request("guest", "GET", "overview")[1]["node"]
        self.names["{channel}"] = self.request("guest", "GET", "vhosts/shop/channels")[1][0]["name"]
        self.names["{connection}"] = self.request("guest", "GET", "vhosts/shop/connections")[1][0]["name"]


def kinds_of(values: list[Json]) -> set[str]:
    return {"number" if type(it) in (int, float) else type(it).__name__ for it in values if it is not None}


def shape_of(value: Json) -> dict[str, list[Json]]:
    """The values of each field, over all objects of an answer."""
    shape: dict[str, list[Json]] = {}
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list):
            for name, values in shape_of(item).items():
                shape.setdefault(name, []).extend(values)
        elif isinstance(item, dict):
            for name, inner in item.items():
                shape.setdefault(name, []).append(inner)
    return shape


def differing_fields(theirs: Json, ours: Json) -> Iterator[tuple[str, str]]:
    """Each field's name, and how it differs. Nothing inside a missing field is listed."""
    our_shape = shape_of(ours)
    for name, their_values in shape_of(theirs).items():
        if name not in our_shape:
            yield name, "is missing"
            continue
        their_kinds, our_kinds = kinds_of(their_values), kinds_of(our_shape[name])
        if their_kinds and not their_kinds & our_kinds:
            yield name, f"is {'/'.join(sorted(our_kinds)) or 'null'}, not {'/'.join(sorted(their_kinds))}"
        elif any(their_values) and not any(our_shape[name]) and their_kinds & {"list", "dict"}:
            yield name, "is empty"
        elif name not in FREE_FORM:
            yield from ((inner, f"{how} in {name}") for inner, how in differing_fields(their_values, our_shape[name]))


def differences(line: str, rabbitmq: Broker, warren: Broker) -> Iterator[tuple[str, str]]:
    """For each difference, the code span by which the manual must list it, and a description."""
    user, method, path, *body = line.split(" ", 3)
    their_status, theirs = rabbitmq.request(user, method, path, *body)
    our_status, ours = warren.request(user, method, path, *body)
    if their_status != our_status:
        yield f"{method} /{path}", f"{our_status}, not {their_status}, for {user} {''.join(body)}"
    elif theirs and ours == []:
        yield f"{method} /{path}", f"is empty for {user}"
    elif their_status < http.HTTPStatus.BAD_REQUEST:
        yield from ((name, f"{how} at /{path}") for name, how in differing_fields(theirs, ours))


def covers(span: str, subject: str) -> bool:
    """Whether a code span names a field, the count that a rate belongs to, or the route of a request."""
    pattern = "[^/]+".join(map(re.escape, re.split(r"\{\w+\}", span)))
    return re.fullmatch(f"{pattern}(_details)?", subject) is not None


def main(rabbitmq: Broker, warren: Broker) -> int:
    listed = re.findall("`([^`]+)`", MANUAL.read_text())
    found: dict[str, list[str]] = {}
    for line in (HERE / "requests.txt").read_text().splitlines():
        if line == "connect":
            rabbitmq.connect()
            warren.connect()
            time.sleep(STATISTICS_WAIT_S)
            rabbitmq.learn_names()
            warren.learn_names()
        elif line and not line.startswith("#"):
            for subject, description in differences(line, rabbitmq, warren):
                found.setdefault(subject, []).append(description)
    unlisted = [subject for subject in found if not any(covers(span, subject) for span in listed)]
    for subject in unlisted:
        print(f"{subject}: {'; '.join(found[subject])}")
    print(f"{len(found)} differences, of which the manual lists {len(found) - len(unlisted)}.")
    return 1 if unlisted else 0


if __name__ == "__main__":
    ports = [int(port) for port in sys.argv[1:]]
    sys.exit(main(Broker(ports[0], ports[1]), Broker(ports[2], ports[3])))
