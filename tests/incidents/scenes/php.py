"""PHP-FPM."""

import time
from functools import partial
from pathlib import Path

from ..harness import Stage
from ..load import Load
from ..peers import HttpPeer
from ..protocols import Address, Http
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed
from .nginx import start_nginx


def start_php(stage: Stage, script: str, parameter: str) -> Address:
    """PHP-FPM with Debian's pool settings, behind nginx. `parameter` is a name and a value."""
    socket = stage.mkdir("php", "www-data") / "fpm.sock"
    config = f"""
        [global]
        error_log = {stage.directory}/fpm.log
        [www]
        user = www-data
        listen = {socket}
        listen.owner = www-data
        pm = dynamic
        pm.max_children = 5
        pm.start_servers = 2
        pm.min_spare_servers = 1
        pm.max_spare_servers = 3
    """
    fpm = max(Path("/usr/sbin").glob("php-fpm*"), default=Path("php-fpm"))
    stage.start(fpm, "--nodaemonize", "--fpm-config", stage.write("fpm.conf", config))
    stage.wait_until("PHP-FPM", socket.exists)
    front = stage.address()
    location = f"""
        include /etc/nginx/fastcgi_params;
        fastcgi_param SCRIPT_FILENAME {stage.install(script)};
        fastcgi_param {parameter};
        fastcgi_pass unix:{socket};
    """
    start_nginx(stage, front, location)
    return front


def start_checkouts(stage: Stage, peer: HttpPeer, clients: int) -> Load:
    front = start_php(stage, "checkout.php", f"PAYMENTS_URL http://{peer.address}")
    return stage.clients(clients, lambda: partial(Http(front).get, "/checkout"), every=0.4)


def slow_peer(stage: Stage) -> Expectation:
    peer = HttpPeer(stage)
    load = start_checkouts(stage, peer, clients=10)
    usual = baseline(load)
    peer.slow_down(0.8)
    time.sleep(3)
    return incident(
        f"Every worker is in charge_card, waiting for {peer.address}, which takes 0.8 s to answer.",
        [["charge_card"], [str(peer.address)]],
        slowed(usual, stage.record(load), at_least=0.8),
    )


def light_load(stage: Stage) -> Expectation:
    load = start_checkouts(stage, HttpPeer(stage, delay=0.01), clients=4)
    baseline(load)
    return healthy(
        "PHP-FPM answers 10 requests a second, each with a call that takes 10 ms.",
        prompt(stage.record(load), within=0.08),
    )
