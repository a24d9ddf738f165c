"""nginx."""

import time
from functools import partial

from ..harness import Stage
from ..peers import HttpPeer
from ..protocols import Address, Http
from ..symptoms import Expectation, baseline, incident, slowed


def start_nginx(stage: Stage, address: Address, location: str, remote: bool = False) -> None:
    """`location` holds the directives for every path."""
    state = stage.mkdir("nginx", "www-data")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporaries = " ".join(f"{kind}_temp_path {state}/{kind};" for kind in kinds)
    config = f"""
        daemon off;
        worker_processes 2;
        pid {state}/pid;
        events {{ worker_connections 768; }}
        http {{
            access_log {state}/access.log;
            # The clients never connect again, and would be closed after 1,000 requests.
            keepalive_requests 1000000;
            {temporaries}
            server {{
                listen {address};
                location / {{ {location} }}
            }}
        }}
    """
    file = stage.write("nginx.conf", config)
    stage.start("nginx", "-e", "stderr", "-c", file, user="www-data", remote=remote)
    stage.wait_for_listener(address)


def slow_upstream(stage: Stage) -> Expectation:
    peer = HttpPeer(stage)
    front = stage.address()
    start_nginx(stage, front, f"proxy_pass http://{peer.address};")
    load = stage.clients(12, lambda: partial(Http(front).get, "/api/cart"), every=0.25)
    usual = baseline(load)
    peer.slow_down(0.8)
    time.sleep(1)
    return incident(
        f"nginx waits for its upstream {peer.address}, which takes 0.8 s to answer.",
        [[str(peer.address)]],
        slowed(usual, stage.record(load), at_least=0.7),
    )
