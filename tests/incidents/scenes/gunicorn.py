"""Flask applications under gunicorn."""

import time
from functools import partial

from ..harness import Stage
from ..load import Client, Load
from ..peers import HttpPeer
from ..protocols import Address, Http, Postgres, fetch
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed, stuck
from .postgres import start_postgres

WORKERS = 4


def start_gunicorn(
    stage: Stage, app: str, env: dict[str, str], workers: int = WORKERS, threads: int = 1
) -> Address:
    address = stage.address()
    stage.install(f"{app}.py")
    # The hook tells when a worker has imported the application.
    booted = stage.mkdir("booted", "www-data")
    config = f"""
        bind = "{address}"
        workers = {workers}
        threads = {threads}
        keepalive = 30

        def post_worker_init(worker):
            open(f"{booted}/{{worker.pid}}", "w").close()
    """
    stage.write("gunicorn.conf.py", config)
    stage.start("gunicorn", f"{app}:app", user="www-data", env=env)
    stage.wait_until("gunicorn's workers", lambda: len(list(booted.iterdir())) >= workers)
    return address


def visitor(server: Address, path: str) -> Client:
    """A client that connects anew for each request."""
    return lambda: partial(fetch, server, path)


def start_checkouts(stage: Stage, peer: HttpPeer, env: dict[str, str]) -> Load:
    shop = start_gunicorn(stage, "storefront", {"PAYMENTS_URL": f"http://{peer.address}", **env})
    return stage.clients(10, visitor(shop, "/checkout"), every=0.4)


def slow_peer(stage: Stage, env: dict[str, str]) -> Expectation:
    peer = HttpPeer(stage)
    load = start_checkouts(stage, peer, env)
    usual = baseline(load)
    peer.slow_down(0.8)
    time.sleep(1.5)
    return incident(
        f"Every worker is in charge_card, waiting for {peer.address}, which takes 0.8 s to answer.",
        [[str(peer.address)]],
        slowed(usual, stage.record(load), at_least=0.8),
    )


def slow_peer_with_timeout(stage: Stage) -> Expectation:
    return slow_peer(stage, {"PAYMENTS_TIMEOUT": "5"})


def slow_peer_without_timeout(stage: Stage) -> Expectation:
    return slow_peer(stage, {})


def peer_never_answers(stage: Stage) -> Expectation:
    peer = HttpPeer(stage)
    load = start_checkouts(stage, peer, {})
    usual = baseline(load)
    peer.hang()
    time.sleep(1)
    return incident(
        f"Every worker is in charge_card, waiting for {peer.address}, which never answers.",
        [[str(peer.address)]],
        stuck(usual, stage.record(load), clients=10),
    )


def pool_held(stage: Stage) -> Expectation:
    peer = HttpPeer(stage)
    database = start_postgres(stage)
    Postgres(database).query("CREATE TABLE orders (id serial PRIMARY KEY, cents int, charge text)")
    env = {
        "PAYMENTS_URL": f"http://{peer.address}",
        "DATABASE_URL": f"postgresql://postgres@{database}/postgres",
    }
    shop = start_gunicorn(stage, "orders", env, workers=1, threads=16)
    buyers = stage.clients(5, visitor(shop, "/checkout"), every=0.4)
    readers = stage.clients(8, visitor(shop, "/orders"), every=0.25)
    usual = baseline(readers)
    peer.slow_down(0.8)
    time.sleep(1.5)
    seen = stage.record(readers)
    slowed(usual, buyers.watch(1), at_least=0.8)
    return incident(
        "Requests queue for the 3 pooled database connections, which place_order holds while "
        f"charge_card waits for {peer.address}.",
        [["place_order", "charge_card"], [str(peer.address)]],
        slowed(usual, seen, at_least=0.1),
    )


def quick_threads(stage: Stage) -> Expectation:
    shop = start_gunicorn(stage, "storefront", {}, workers=2, threads=4)
    load = stage.clients(6, lambda: partial(Http(shop).get, "/products"), every=0.1)
    baseline(load)
    return healthy(
        "Threaded gunicorn answers 60 requests a second in about 2 ms each.",
        prompt(stage.record(load)),
    )


def short_call(stage: Stage) -> Expectation:
    peer = HttpPeer(stage, delay=0.01)
    env = {"PAYMENTS_URL": f"http://{peer.address}", "PAYMENTS_TIMEOUT": "5"}
    shop = start_gunicorn(stage, "storefront", env)
    load = stage.clients(4, visitor(shop, "/checkout"), every=0.28)
    baseline(load)
    return healthy(
        "The workers are 95% idle, and each request makes a call that takes 10 ms.",
        prompt(stage.record(load), within=0.08),
    )
