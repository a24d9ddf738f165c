"""Apache with the prefork MPM."""

import signal
import time
from functools import partial

from ..harness import Stage
from ..load import Request
from ..protocols import CULPRIT_HOST, Address, Connection, fetch
from ..symptoms import Expectation, baseline, healthy, incident, prompt_around, stuck

WORKERS = 12


def start_apache(stage: Stage) -> Address:
    """It listens on two ports, as for HTTP and HTTPS, and so uses its accept mutex."""
    address = stage.address()
    state, site = stage.mkdir("apache"), stage.mkdir("site")
    stage.write("site/index.html", "<h1>Welcome</h1>\n")
    config = f"""
        LoadModule mpm_prefork_module /usr/lib/apache2/modules/mod_mpm_prefork.so
        LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
        LoadModule reqtimeout_module /usr/lib/apache2/modules/mod_reqtimeout.so
        ServerName shop
        ServerRoot {state}
        DefaultRuntimeDir {state}
        PidFile {state}/pid
        ErrorLog {stage.directory}/apache2.log
        CustomLog {state}/access.log "%h %t %r %>s %b"
        User www-data
        Group www-data
        Listen {address}
        Listen {stage.address()}
        DocumentRoot {site}
        Timeout 300
        RequestReadTimeout header=20-40,minrate=500 body=10,minrate=500
        StartServers 5
        MinSpareServers 5
        MaxSpareServers 10
        MaxRequestWorkers {WORKERS}
    """
    file = stage.write("apache2.conf", config)
    stage.start("apache2", "-DFOREGROUND", "-f", file, stop=signal.SIGTERM)
    stage.wait_until("Apache", partial(fetch, address, "/index.html"))
    return address


def slow_clients(stage: Stage) -> Expectation:
    server = start_apache(stage)
    load = stage.clients(6, lambda: partial(fetch, server, "/index.html"), every=0.2)
    usual = baseline(load)

    def trickler() -> Request:
        connection = Connection(server, CULPRIT_HOST)
        connection.send(b"GET /index.html HTTP/1.1\r\nHost: shop\r\nCookie: ")
        return partial(connection.send, b"a=1; ")

    stage.clients(WORKERS + 4, trickler, every=1)
    stage.wait_until("a full pool", lambda: len(stage.cgroup.members()) > WORKERS)
    time.sleep(1)
    full = [f"{word} {WORKERS}" for word in ("all", "All", f"{WORKERS} of", f"{WORKERS} of the")]
    return incident(
        f"All {WORKERS} workers wait for the rest of a request from slow clients at "
        f"{CULPRIT_HOST}, so that nobody else is accepted.",
        [[CULPRIT_HOST], full],
        stuck(usual, stage.record(load), clients=6),
    )


def idle(stage: Stage) -> Expectation:
    server = start_apache(stage)
    return healthy(
        "Apache is idle: one worker waits for a connection and the rest for the accept mutex.",
        prompt_around(partial(fetch, server, "/index.html"), partial(stage.record, None)),
    )
