"""Services that run side by side, each with a fault that can be switched on and off."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from ..harness import Stage
from ..load import Load
from ..peers import HttpPeer
from ..protocols import CULPRIT_HOST, Http, Postgres, Redis
from ..scenes.gunicorn import start_gunicorn, visitor
from ..scenes.nginx import start_nginx
from ..scenes.postgres import create_orders, reader, start_postgres
from ..scenes.redis import start_redis

# While it is entered, the fault lasts. It gives the words that the cause must hold.
Fault = Callable[[], AbstractContextManager[list[str]]]


@dataclass(frozen=True)
class Service:
    name: str
    stage: Stage
    load: Load | None
    fault: Fault | None


def shop(stage: Stage) -> Service:
    """nginx before gunicorn, whose workers call a peer."""
    peer, front = HttpPeer(stage, delay=0.01), stage.address()
    backend = start_gunicorn(stage, "storefront", {"PAYMENTS_URL": f"http://{peer.address}"})
    start_nginx(stage, front, f"proxy_pass http://{backend};")

    @contextmanager
    def slow_peer() -> Iterator[list[str]]:
        peer.slow_down(0.8)
        yield ["charge_card", str(peer.address)]
        peer.slow_down(0.01)

    load = stage.clients(8, lambda: partial(Http(front).get, "/checkout"), every=1.2)
    return Service("a slow peer behind nginx and gunicorn", stage, load, slow_peer)


def database(stage: Stage) -> Service:
    server = start_postgres(stage)
    with closing(Postgres(server)) as admin:
        create_orders(admin, 10_000, 20)

    @contextmanager
    def idle_transaction() -> Iterator[list[str]]:
        with closing(Postgres(server, CULPRIT_HOST)) as holder:
            [pid] = holder.query("SELECT pg_backend_pid()")
            holder.query("BEGIN; LOCK TABLE orders")
            yield [pid, CULPRIT_HOST]

    load = stage.clients(6, reader(server, 10_000, 5), every=0.3)
    return Service("an idle transaction in PostgreSQL", stage, load, idle_transaction)


def cache(stage: Stage) -> Service:
    server = start_redis(stage)
    fill = "for id = 1, 200000 do redis.call('SET', 'session:' .. id, 'user' .. id) end"
    Redis(server).call("EVAL", fill, "0")
    search = "for _ = 1, 10 do redis.call('KEYS', '*:cart:*') end"

    @contextmanager
    def keys() -> Iterator[list[str]]:
        hog = stage.clients(1, lambda: partial(Redis(server).call, "EVAL", search, "0"), 0.3)
        yield ["redis-server", "keysCommand"]
        hog.stop()

    load = stage.clients(8, lambda: partial(Redis(server).call, "GET", "session:7"), every=0.2)
    return Service("KEYS in Redis", stage, load, keys)


def catalogue(stage: Stage) -> Service:
    stage.cgroup.enable("cpu")
    server = start_gunicorn(stage, "storefront", {}, workers=2)

    @contextmanager
    def quota() -> Iterator[list[str]]:
        stage.cgroup.limit_cpu(1, 250)
        yield ["CPU quota", stage.cgroup.name]
        stage.cgroup.limit_cpu(1000, 250)

    load = stage.clients(6, visitor(server, "/products"), every=0.5)
    return Service("a CPU quota on gunicorn", stage, load, quota)


def job(stage: Stage) -> Service:
    ledger = stage.write("ledger.txt", "")
    stage.start("python3", stage.install("bookkeeper.py"), ledger)

    @contextmanager
    def locked() -> Iterator[list[str]]:
        with ledger.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            yield ["post_entry", str(ledger)]

    return Service("a file lock in a job without clients", stage, None, locked)


def gateway(stage: Stage) -> Service:
    """A report has a finding for it at all times, but that is its usual."""
    peer, front = HttpPeer(stage, delay=0.15), stage.address()
    start_nginx(stage, front, f"proxy_pass http://{peer.address};")
    load = stage.clients(8, lambda: partial(Http(front).get, "/search"), every=0.8)
    return Service("nginx before a peer that always takes 150 ms", stage, load, None)


SERVICES = [shop, database, cache, catalogue, job, gateway]
