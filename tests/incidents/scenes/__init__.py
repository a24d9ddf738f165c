"""Every scene, by name."""

from collections.abc import Callable

from ..harness import Stage
from ..symptoms import Expectation
from . import (
    apache,
    gunicorn,
    haproxy,
    mariadb,
    memcached,
    nginx,
    node,
    php,
    postgres,
    puma,
    redis,
    tomcat,
    uvloop,
)

SCENES: dict[str, Callable[[Stage], Expectation]] = {
    "mariadb-idle-transaction": mariadb.idle_transaction,
    "php-redis-keys": redis.keys_behind_php,
    "apache-slow-clients": apache.slow_clients,
    "postgres-alter-ended": postgres.alter_ended,
    "postgres-alter-stuck": postgres.alter_stuck,
    "postgres-memory-limit": postgres.memory_limit,
    "memcached-beside-xz": memcached.beside_xz,
    "haproxy-cpu-quota": haproxy.cpu_quota,
    "gunicorn-pool-held": gunicorn.pool_held,
    "slow-peer-timeout": gunicorn.slow_peer_with_timeout,
    "slow-peer-no-timeout": gunicorn.slow_peer_without_timeout,
    "slow-peer-never-answers": gunicorn.peer_never_answers,
    "nginx-slow-upstream": nginx.slow_upstream,
    "uvloop-blocking-call": uvloop.blocking_call,
    "puma-gvl-hog": puma.gvl_hog,
    "php-slow-peer": php.slow_peer,
    "node-pool-hashing": node.hashing_fills_pool,
    "tomcat-small-heap": tomcat.small_heap,
    "tomcat-log-pipe": tomcat.full_log_pipe,
    "tomcat-deadlock": tomcat.deadlock,
    "healthy-apache-idle": apache.idle,
    "healthy-redis-subscriber": redis.subscriber,
    "healthy-postgres-standby": postgres.standby,
    "healthy-mariadb-writes": mariadb.steady_writes,
    "healthy-gunicorn-threads": gunicorn.quick_threads,
    "healthy-gunicorn-short-call": gunicorn.short_call,
    "healthy-puma": puma.light_load,
    "healthy-php": php.light_load,
    "healthy-node": node.light_load,
    "healthy-tomcat": tomcat.light_load,
    "healthy-tomcat-idle": tomcat.idle,
}
