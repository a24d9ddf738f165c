"""Node's HTTP server."""

import time
from functools import partial

from ..harness import Stage
from ..load import Load
from ..protocols import Address, Http, fetch
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed


def start_node(stage: Stage) -> Address:
    """libuv's pool has its default of four threads."""
    address = stage.address()
    page = stage.write("index.html", "<h1>Welcome</h1>\n")
    stage.start("node", stage.install("members.mjs"), *address, page, user="www-data")
    stage.wait_for_listener(address)
    return address


def start_readers(stage: Stage, server: Address) -> Load:
    return stage.clients(6, lambda: partial(Http(server).get, "/index.html"), every=0.15)


def hashing_fills_pool(stage: Stage) -> Expectation:
    """The clients that are timed ask for a file."""
    server = start_node(stage)
    load = start_readers(stage, server)
    usual = baseline(load)
    stage.clients(6, lambda: partial(fetch, server, "/login"), every=0.05)
    time.sleep(1.5)
    return incident(
        "hashPassword fills libuv's pool with PBKDF2, and file reads queue behind it.",
        [["hashPassword", "pbkdf2", "PBKDF2"]],
        slowed(usual, stage.record(load), at_least=0.1),
    )


def light_load(stage: Stage) -> Expectation:
    load = start_readers(stage, start_node(stage))
    baseline(load)
    return healthy("Node reads and serves 40 small files a second.", prompt(stage.record(load)))
