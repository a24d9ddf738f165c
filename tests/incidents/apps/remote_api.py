"""usage: remote_api.py HOST PORT DELAY. Answers after a delay, which GET /delay/SECONDS changes."""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self) -> None:
        """Binds without HTTPServer's reverse lookup of the address."""
        TCPServer.server_bind(self)


class Handler(BaseHTTPRequestHandler):
    delay = 0.0
    wbufsize = -1

    def do_GET(self) -> None:
        if self.path.startswith("/delay/"):
            Handler.delay = float(self.path.removeprefix("/delay/"))
        else:
            time.sleep(Handler.delay)
        body = b'{"id": "ch_1042", "rate": 1.08}'
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    Handler.delay = float(sys.argv[3])
    Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
