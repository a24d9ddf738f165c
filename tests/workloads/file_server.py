"""Serves the working directory on loopback, and prints its URL.

--tls   uses the files "certificate" and "key"
--hold  answers nothing until a line of input comes
"""

import ssl
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    scheme = "http"
    if "--tls" in sys.argv:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("certificate", "key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        scheme = "https"
    print(f"{scheme}://127.0.0.1:{server.server_port}", flush=True)
    if "--hold" in sys.argv:
        sys.stdin.readline()
    server.serve_forever()


main()
