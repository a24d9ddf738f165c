"""Redis, alone and behind PHP."""

import time
from functools import partial

from ..harness import Stage
from ..load import Request
from ..protocols import CULPRIT_HOST, Address, Http, Redis
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed
from .php import start_php


def start_redis(stage: Stage) -> Address:
    address = stage.address()
    options = ["--bind", address.host, "--port", address.port, "--protected-mode", "no"]
    stage.start("redis-server", *options, "--dir", stage.mkdir("redis", "redis"), user="redis")
    stage.wait_for_listener(address)
    return address


def keys_behind_php(stage: Stage) -> Expectation:
    redis = start_redis(stage)
    fill = "for id = 1, 700000 do redis.call('SET', 'session:' .. id, 'user' .. id) end"
    Redis(redis).call("EVAL", fill, "0")
    front = start_php(stage, "account.php", f"REDIS_PORT {redis.port}")
    load = stage.clients(10, lambda: partial(Http(front).get, "/account"), every=0.15)
    usual = baseline(load)
    stage.clients(1, lambda: partial(Redis(redis, CULPRIT_HOST).call, "KEYS", "*:cart:*"), 0.2)
    time.sleep(2)
    return incident(
        "PHP's workers wait for Redis, which is busy running KEYS in keysCommand.",
        [["redis", "Redis"], ["keysCommand"]],
        slowed(usual, stage.record(load), at_least=0.03),
    )


def subscriber(stage: Stage) -> Expectation:
    """A subscriber on the same machine, and a message now and then."""
    redis = start_redis(stage)
    stage.start("redis-cli", "-h", redis.host, "-p", redis.port, "SUBSCRIBE", "orders")
    admin = Redis(redis)
    stage.wait_until("the subscriber", lambda: admin.call("PUBSUB", "CHANNELS"))

    def publisher() -> Request:
        return partial(Redis(redis).call, "PUBLISH", "orders", "paid")

    load = stage.clients(1, publisher, every=1)
    time.sleep(1)
    return healthy(
        "Redis is idle, and its subscriber waits for the next message.",
        prompt(stage.record(load)),
    )
