"""A Rack application under puma."""

import time
from functools import partial

from ..harness import Stage
from ..load import Load
from ..protocols import Address, fetch
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed


def start_puma(stage: Stage) -> Address:
    """One process with five threads."""
    address = stage.address()
    options = ["--environment", "production", "--threads", "5:5", "--bind", f"tcp://{address}"]
    stage.start("puma", *options, stage.install("sales.ru"), user="www-data")
    stage.wait_until("puma", partial(fetch, address, "/products"))
    return address


def start_visitors(stage: Stage, server: Address) -> Load:
    return stage.clients(4, lambda: partial(fetch, server, "/products"), every=0.15)


def gvl_hog(stage: Stage) -> Expectation:
    """The clients that are timed ask for the quick page."""
    server = start_puma(stage)
    load = start_visitors(stage, server)
    usual = baseline(load)
    stage.clients(1, lambda: partial(fetch, server, "/report"), every=0.1)
    time.sleep(1)
    return incident(
        "One thread computes in sum_revenue and holds the GVL, for which the others wait.",
        [["sum_revenue"]],
        slowed(usual, stage.record(load), at_least=0.1),
    )


def light_load(stage: Stage) -> Expectation:
    load = start_visitors(stage, start_puma(stage))
    baseline(load)
    return healthy("puma answers 27 quick requests a second.", prompt(stage.record(load)))
