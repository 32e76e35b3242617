"""Real nodes on loopback, and their API."""

import base64
import json
import os
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

NODES = 3
FIRST_PORT = int(os.environ.get("UI_PORT", "19800"))
SECRET = "shared-by-the-nodes-of-one-test"


def address(node: int, purpose: str) -> str:
    return f"127.0.0.1:{FIRST_PORT + NODES * ['amqp', 'http', 'cluster'].index(purpose) + node}"


class Node:
    """One node, through all its restarts."""

    def __init__(self, warren: str, directory: Path, index: int) -> None:
        self.name = f"n{index + 1}"
        self.url = f"http://{address(index, 'http')}"
        self.amqp_url = f"amqp://guest:guest@{address(index, 'amqp')}"
        self.process: subprocess.Popen[bytes] | None = None
        self.command = [warren, "serve", "--supervised", "--name", self.name, "--data-dir", str(directory / self.name)]
        self.command += [f"--{purpose}={address(index, purpose)}" for purpose in ("amqp", "http", "cluster")]
        self.command += ["--peers", ",".join(address(peer, "cluster") for peer in range(NODES))]

    def spawn(self) -> None:
        """A supervised node stops when its input closes, so it cannot outlive the tests."""
        environment = {**os.environ, "WARREN_CLUSTER_SECRET": SECRET}
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def await_ready(self) -> None:
        if not (self.process and self.process.stdout and self.process.stdout.readline()):
            raise RuntimeError(f"{self.name} did not start")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def api(self, method: str, path: str, body: object = None) -> Any:
        """A request as guest, which must succeed."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
        request = urllib.request.Request(f"{self.url}/api/{path}", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.loads(response.read() or "null")


def start_cluster(warren: str, directory: Path) -> list[Node]:
    nodes = [Node(warren, directory, index) for index in range(NODES)]
    for node in nodes:
        node.spawn()
    for node in nodes:
        node.await_ready()
    return nodes
