"""A Celery worker on one node and its caller on another, with Celery's default settings.

The worker knows all three nodes, and carries on when its own is killed.
"""

import os
import signal
import subprocess
import sys
import time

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


def expect(name, expected, found):
    if expected != found:
        sys.exit(f"{name}: expected {expected!r}, found {found!r}")
    print("  ok ", name, flush=True)


def call_tasks():
    expect("task and result", 5, add.delay(2, 3).get(TIMEOUT_S))
    expect("retry", 2, flaky.delay().get(TIMEOUT_S))

    began = time.time()
    expect("countdown", True, clock.apply_async(countdown=1).get(TIMEOUT_S) >= began + 1)

    # A worker holds a task unacknowledged until it is due, and raises its prefetch to make up for each.
    for _ in range(20):
        clock.apply_async(countdown=3600)
    expect("tasks pass those that are not due", 2, add.delay(1, 1).get(TIMEOUT_S))

    expect("remote control", PONG, app.control.ping(timeout=TIMEOUT_S, limit=1))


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
    worker_urls = f"{worker_url};{spare_url};{caller_url}"
    celery = [sys.executable, "-B", "-m", "celery", "--quiet", "--app", "celery_tasks", "--broker", worker_urls]
    options = ["--hostname", "interop@warren", "--concurrency", "1", "--loglevel", "error"]
    environment = os.environ | {"C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}
    with subprocess.Popen([*celery, "worker", *options], env=environment) as worker:
        try:
            call_tasks()
            kill_the_workers_node(worker)
        finally:
            worker.terminate()
    expect("shutdown", 0, worker.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
