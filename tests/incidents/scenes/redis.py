"""Redis, alone and behind PHP."""

import time
from functools import partial
from pathlib import Path

from ..harness import Stage
from ..load import Request
from ..protocols import CULPRIT_HOST, Address, Http, Redis
from ..symptoms import Expectation, baseline, healthy, incident, prompt, slowed
from .nginx import start_nginx


def start_redis(stage: Stage) -> Address:
    address = stage.address()
    options = ["--bind", address.host, "--port", address.port, "--protected-mode", "no"]
    stage.start("redis-server", *options, "--dir", stage.mkdir("redis", "redis"), user="redis")
    stage.wait_for_listener(address)
    return address


def start_php(stage: Stage, script: str, redis: Address) -> Address:
    """PHP-FPM with Debian's pool settings, behind nginx."""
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
        fastcgi_param REDIS_PORT {redis.port};
        fastcgi_pass unix:{socket};
    """
    start_nginx(stage, front, location)
    return front


def keys_behind_php(stage: Stage) -> Expectation:
    redis = start_redis(stage)
    fill = "for id = 1, 400000 do redis.call('SET', 'session:' .. id, 'user' .. id) end"
    Redis(redis).call("EVAL", fill, "0")
    front = start_php(stage, "account.php", redis)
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
