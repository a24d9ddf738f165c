"""memcached."""

import os
import random
import time
from functools import partial

from ..harness import Stage
from ..protocols import Memcached
from ..symptoms import Expectation, baseline, incident, slowed


def beside_xz(stage: Stage) -> Expectation:
    """EEVDF lets a light server go first, so this one needs more than its share of the CPU."""
    # Autogrouping would give each of the two sessions half of the CPU. A cgroup overrides it.
    stage.cgroup.enable("cpu")
    pinned = ["taskset", "--cpu-list", str(random.choice(list(os.sched_getaffinity(0))))]
    server = stage.address()
    options = ["--listen", server.host, "--port", server.port, "--threads", 1]
    stage.start(*pinned, "memcached", *options, user="memcache")
    stage.wait_for_listener(server)
    keys = [f"product:{number}" for number in range(1000)]
    warmer = Memcached(server)
    for key in keys:
        warmer.set(key, "description " * 20)
    # Enough for a block in each of xz's threads, and repeating only beyond its dictionary.
    dump = stage.write("backup.sql", random.randbytes(3 << 20).hex("\n", 32) * 17)
    load = stage.clients(8, lambda: partial(Memcached(server).get, keys), every=0.02)
    usual = baseline(load)
    stage.start(*pinned, "xz", "-2", "--threads=16", "--keep", dump)
    time.sleep(1)
    return incident(
        "memcached waits for a CPU that xz is using.",
        [["memcached", "mc-worker"], ["xz"]],
        slowed(usual, stage.record(load), at_least=0.003),
    )
