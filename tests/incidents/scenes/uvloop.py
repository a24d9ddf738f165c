"""aiohttp under uvloop."""

import time
from functools import partial

from ..harness import Stage
from ..peers import HttpPeer
from ..protocols import Http
from ..symptoms import Expectation, baseline, incident, slowed


def blocking_call(stage: Stage) -> Expectation:
    """The clients that are timed ask for a page that makes no call."""
    peer = HttpPeer(stage, delay=0.3)
    server = stage.address()
    app = stage.install("quotes.py")
    stage.start("python3", app, *server, f"http://{peer.address}", user="www-data")
    stage.wait_for_listener(server)
    load = stage.clients(10, lambda: partial(Http(server).get, "/price"), every=0.1)
    usual = baseline(load)
    stage.clients(1, lambda: partial(Http(server).get, "/quote?currency=EUR"), every=0.4)
    time.sleep(1)
    return incident(
        "The coroutine convert_price blocks the event loop: fetch_exchange_rate calls "
        f"{peer.address} synchronously.",
        [["fetch_exchange_rate"]],
        slowed(usual, stage.record(load), at_least=0.03),
    )
