"""MariaDB."""

import random
import time
from collections.abc import Callable

from ..harness import Stage
from ..load import Client, Request
from ..protocols import CLIENT_HOST, CULPRIT_HOST, Address, MariaDb
from ..symptoms import Expectation, baseline, healthy, incident, prompt, stuck


def start_mariadb(stage: Stage) -> Address:
    address = stage.address()
    data = stage.mkdir("mariadb", "mysql")
    options = ["--no-defaults", f"--datadir={data}", f"--tmpdir={data}", "--skip-name-resolve"]
    stage.run("mariadb-install-db", *options, "--skip-test-db", user="mysql")
    schema = """
        CREATE DATABASE shop;
        CREATE USER shop;
        GRANT ALL ON shop.* TO shop;
        USE shop;
        CREATE TABLE stock (id int PRIMARY KEY, units int) SELECT seq AS id, 1000000 AS units
            FROM seq_1_to_10000;
    """
    options += [f"--bind-address={address.host}", f"--port={address.port}"]
    options += [f"--socket={data}/socket", f"--init-file={stage.write('schema.sql', schema)}"]
    stage.start("mariadbd", *options, user="mysql")
    stage.wait_until("MariaDB", lambda: MariaDb(address))
    return address


def buyer(server: Address, product: Callable[[], int]) -> Client:
    def connect() -> Request:
        session = MariaDb(server)
        return lambda: session.execute(f"UPDATE stock SET units = units - 1 WHERE id = {product()}")

    return connect


def idle_transaction(stage: Stage) -> Expectation:
    server = start_mariadb(stage)
    # A pool has connections that are idle outside any transaction.
    spare = [MariaDb(server, CLIENT_HOST) for _ in range(6)]
    time.sleep(1)
    load = stage.clients(8, buyer(server, lambda: random.randint(1, 20)), every=0.1)
    usual = baseline(load)
    holder = MariaDb(server, CULPRIT_HOST)
    holder.execute("BEGIN")
    holder.execute("UPDATE stock SET units = units + 100 WHERE id <= 50")
    time.sleep(1)
    seen = stage.record(load)
    for session in spare:
        session.close()
    return incident(
        "Updates wait for rows held by a session that idles in a transaction, waiting for its "
        f"client at {CULPRIT_HOST}.",
        [[CULPRIT_HOST]],
        stuck(usual, seen, clients=8),
    )


def steady_writes(stage: Stage) -> Expectation:
    server = start_mariadb(stage)
    load = stage.clients(12, buyer(server, lambda: random.randint(1, 10_000)), every=0.1)
    baseline(load)
    return healthy("MariaDB commits 120 writes a second with ease.", prompt(stage.record(load)))
