"""usage: web.py COUNT. Four threads each make COUNT requests of their own process, 0 for no end."""

import itertools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(sorted(map(str, range(2000)))).encode())


def fetch(port: int, count: int) -> None:
    for _ in range(count) if count else itertools.count():
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/")
        assert len(json.load(connection.getresponse())) == 2000


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(fetch, [server.server_port] * 4, [int(sys.argv[1])] * 4))
