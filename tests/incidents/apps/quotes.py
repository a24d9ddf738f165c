"""usage: quotes.py HOST PORT RATES_URL. An aiohttp service that uses a blocking HTTP client."""

import asyncio
import sys

import requests
import uvloop
from aiohttp import web


def fetch_exchange_rate(currency: str) -> float:
    return float(requests.get(f"{sys.argv[3]}/rates/{currency}", timeout=5).json()["rate"])


async def convert_price(cents: int, currency: str) -> int:
    return round(cents * fetch_exchange_rate(currency))


async def get_quote(request: web.Request) -> web.Response:
    return web.json_response({"cents": await convert_price(1999, request.query["currency"])})


async def get_price(request: web.Request) -> web.Response:
    return web.json_response({"cents": 1999})


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    app = web.Application()
    app.add_routes([web.get("/quote", get_quote), web.get("/price", get_price)])
    web.run_app(app, host=sys.argv[1], port=int(sys.argv[2]))
