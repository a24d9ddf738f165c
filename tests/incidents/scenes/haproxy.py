"""HAProxy."""

import time
from functools import partial

from ..errors import SceneError
from ..harness import Stage
from ..protocols import CULPRIT_HOST, fetch
from ..symptoms import Expectation, baseline, incident, slowed
from .nginx import start_nginx

QUOTA_MS = 3


def cpu_quota(stage: Stage) -> Expectation:
    stage.cgroup.enable("cpu")
    backend, front = stage.address(CULPRIT_HOST), stage.address()
    start_nginx(stage, backend, "return 200 ok;", remote=True)
    config = f"""
        global
            maxconn 1000
        defaults
            mode http
            timeout connect 5s
            timeout client 50s
            timeout server 50s
        frontend www
            bind {front}
            default_backend shop
        backend shop
            server shop1 {backend}
    """
    stage.start("haproxy", "-db", "-f", stage.write("haproxy.cfg", config), user="haproxy")
    stage.wait_for_listener(front)
    load = stage.clients(16, lambda: partial(fetch, front, "/"), every=0.03)
    usual = baseline(load)
    stage.cgroup.limit_cpu(QUOTA_MS, 100)
    time.sleep(1)
    seen = stage.record(load)
    if (periods := stage.cgroup.counter("cpu", "nr_throttled")) < 5:
        raise SceneError(f"HAProxy was throttled in only {periods} periods")
    quota = [f" {QUOTA_MS}{unit}" for unit in (" ms", "ms", ".0 ms", ".00 ms", "% of")]
    return incident(
        f"HAProxy is throttled: the cgroup {stage.cgroup.name} gets {QUOTA_MS} ms of CPU time "
        "in every 100 ms.",
        [[stage.cgroup.name], [*quota, f"{QUOTA_MS / 100} CPU"]],
        slowed(usual, seen, at_least=0.01),
    )
