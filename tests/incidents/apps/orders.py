"""A Flask service that calls a payment service in the middle of a database transaction."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import requests
from flask import Flask
from psycopg2.extensions import cursor
from psycopg2.pool import ThreadedConnectionPool

POOL_SIZE = 3

app = Flask(__name__)
pool = ThreadedConnectionPool(POOL_SIZE, POOL_SIZE, os.environ["DATABASE_URL"])
# psycopg2's pool raises when it is empty, and does not wait.
pool_slots = threading.BoundedSemaphore(POOL_SIZE)


@contextmanager
def transaction() -> Iterator[cursor]:
    with pool_slots:
        connection = pool.getconn()
        try:
            with connection, connection.cursor() as database:
                yield database
        finally:
            pool.putconn(connection)


def charge_card(cents: int) -> str:
    url = os.environ["PAYMENTS_URL"] + "/charges"
    return str(requests.post(url, json={"cents": cents}, timeout=10).json()["id"])


def place_order(cents: int) -> str:
    with transaction() as database:
        database.execute("INSERT INTO orders (cents) VALUES (%s)", (cents,))
        charge = charge_card(cents)
        database.execute("UPDATE orders SET charge = %s WHERE id = lastval()", (charge,))
    return charge


def load_recent_orders() -> list[int]:
    with transaction() as database:
        database.execute("SELECT id FROM orders ORDER BY id DESC LIMIT 10")
        return [row[0] for row in database.fetchall()]


@app.route("/checkout")
def checkout() -> dict[str, str]:
    return {"charge": place_order(1999)}


@app.route("/orders")
def list_orders() -> dict[str, list[int]]:
    return {"orders": load_recent_orders()}
