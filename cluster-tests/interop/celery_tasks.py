"""A Celery worker on one node and its caller on another, with Celery's default settings.

The worker knows all three nodes, and carries on when its own is killed. A second worker takes the tasks that a busy one
has no room for.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from celery import Celery

TIMEOUT_S = 30
PONG = [{"interop@warren": {"ok": "pong"}}]

app = Celery("celery_tasks", backend="rpc://")


@app.task(name="add")
def add(left, right):
    return left + right


@app.task(name="clock")
def clock():
    return time.time()


@app.task(name="flaky", bind=True, acks_late=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(name="block")
def block(directory):
    Path(directory, "started").touch()
    wait_for(Path(directory, "released").exists)


@app.task(name="worker_name", bind=True)
def worker_name(self):
    return self.request.hostname


def wait_for(condition):
    deadline = time.monotonic() + 2 * TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.05)


@contextmanager
def running_worker(name, urls, queues):
    celery = [sys.executable, "-B", "-m", "celery", "--quiet", "--app", "celery_tasks", "--broker", ";".join(urls)]
    options = ["--hostname", name, "--queues", ",".join(queues), "--concurrency", "1", "--loglevel", "error"]
    environment = os.environ | {"C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}
    with subprocess.Popen([*celery, "worker", *options], env=environment) as worker:
        try:
            yield worker
        finally:
            worker.terminate()
    expect(f"shutdown of {name}", 0, worker.returncode)


def expect(name, expected, found):
    if expected != found:
        sys.exit(f"{name}: expected {expected!r}, found {found!r}")
    print("  ok ", name, flush=True)


def call_tasks():
    expect("task and result", 5, add.delay(2, 3).get(TIMEOUT_S))
    expect("retry", 2, flaky.delay().get(TIMEOUT_S))

    began = time.time()
    expect("countdown", True, clock.apply_async(countdown=1).get(TIMEOUT_S) >= began + 1)

    # A worker holds a task unacknowledged until it is due. As on RabbitMQ 4, each takes one of its four places.
    for _ in range(2):
        clock.apply_async(countdown=3600)
    expect("tasks pass those that are not due", 2, add.delay(1, 1).get(TIMEOUT_S))

    expect("remote control", PONG, app.control.ping(timeout=TIMEOUT_S, limit=1))


def keep_one_worker_busy(busy_url, idle_url):
    queues = ["slow", "unused"]
    with tempfile.TemporaryDirectory() as directory, running_worker("busy@warren", [busy_url], queues):
        # The worker runs the first task, and fills its prefetch of four with the others.
        blocking = [block.apply_async((directory,), queue="slow") for _ in range(5)]
        wait_for(Path(directory, "started").exists)
        with app.connection() as connection:
            wait_for(lambda: connection.default_channel.queue_declare("slow", passive=True).message_count == 0)
        waiting = worker_name.apply_async(queue="slow")
        try:
            with running_worker("idle@warren", [idle_url], queues):
                expect("an idle worker gets a task while another is busy", "idle@warren", waiting.get(TIMEOUT_S))
        finally:
            Path(directory, "released").touch()
        expect("the busy worker finishes", [None] * 5, [task.get(TIMEOUT_S) for task in blocking])


def kill_the_workers_node(worker):
    # The worker holds this task unacknowledged, so it must come back from the queue.
    held = add.apply_async((3, 4), countdown=3)
    add.delay(0, 0).get(TIMEOUT_S)
    os.kill(int(os.environ["NODE_PIDS"].split()[0]), signal.SIGKILL)

    expect("a task after kill -9", 9, add.delay(4, 5).get(TIMEOUT_S))
    expect("a task from before kill -9", 7, held.get(TIMEOUT_S))
    expect("remote control after kill -9", PONG, app.control.ping(timeout=TIMEOUT_S, limit=1))
    expect("the worker still runs", None, worker.poll())


def main(worker_url, caller_url, spare_url):
    app.conf.broker_url = caller_url
    keep_one_worker_busy(worker_url, spare_url)
    with running_worker("interop@warren", [worker_url, spare_url, caller_url], ["celery"]) as worker:
        call_tasks()
        kill_the_workers_node(worker)


if __name__ == "__main__":
    main(*sys.argv[1:])
