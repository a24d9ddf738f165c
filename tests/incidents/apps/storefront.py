"""A Flask shop whose checkout calls a payment service."""

import os

import requests
from flask import Flask

PAYMENTS = os.environ.get("PAYMENTS_URL")
TIMEOUT = float(os.environ["PAYMENTS_TIMEOUT"]) if "PAYMENTS_TIMEOUT" in os.environ else None
PRICES = {f"sku-{number}": 199 + number * 37 % 5000 for number in range(2000)}

app = Flask(__name__)


def charge_card(cents: int) -> str:
    response = requests.post(f"{PAYMENTS}/charges", json={"cents": cents}, timeout=TIMEOUT)
    response.raise_for_status()
    return str(response.json()["id"])


def place_order(basket: list[str]) -> str:
    return charge_card(sum(PRICES[sku] for sku in basket))


def find_bargains(count: int) -> list[str]:
    return sorted(PRICES, key=lambda sku: PRICES[sku])[:count]


@app.route("/checkout")
def checkout() -> dict[str, str]:
    return {"charge": place_order(["sku-7", "sku-12"])}


@app.route("/products")
def list_products() -> dict[str, int]:
    return {sku: PRICES[sku] for sku in find_bargains(50)}
