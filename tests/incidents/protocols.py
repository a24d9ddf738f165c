"""As much of each server's wire protocol as the clients need."""

import socket
import struct
from contextlib import closing
from typing import NamedTuple

from .errors import SceneError

# Loopback addresses stand in for machines: ordinary clients, and whoever causes the incident.
CLIENT_HOST = "127.0.0.2"
CULPRIT_HOST = "127.0.0.9"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Connection:
    def __init__(self, server: Address, source: str = CLIENT_HOST) -> None:
        self._socket = socket.create_connection(server, source_address=(source, 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._greet()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def _greet(self) -> None:
        """The protocol's handshake, if it has one."""

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise ConnectionError("the server hung up")
        return data

    def _line(self) -> bytes:
        line = self._input.readline()
        if not line:
            raise ConnectionError("the server hung up")
        return line.rstrip(b"\r\n")


class Http(Connection):
    def get(self, path: str, connection: str = "keep-alive") -> bytes:
        """The body of the response, which must be a 200 that states its length."""
        head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: {connection}\r\n\r\n"
        self.send(head.encode())
        status = self._line().decode()
        headers = dict(line.lower().partition(b":")[::2] for line in iter(self._line, b""))
        if status.split()[1] != "200":
            raise SceneError(f"GET {path}: {status}")
        return self._read(int(headers[b"content-length"]))


def fetch(server: Address, path: str) -> bytes:
    """One HTTP request on a connection of its own."""
    with closing(Http(server)) as connection:
        return connection.get(path, "close")


class Redis(Connection):
    def call(self, *words: str) -> list[bytes]:
        parts = "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        self.send(f"*{len(words)}\r\n{parts}".encode())
        return self.reply()

    def reply(self) -> list[bytes]:
        """The next reply, flattened."""
        line = self._line()
        kind, rest = line[:1], line[1:]
        if kind == b"-":
            raise SceneError(f"Redis: {rest.decode()}")
        if kind == b"*":
            return [item for _ in range(int(rest)) for item in self.reply()]
        if kind == b"$":
            return [] if int(rest) < 0 else [self._read(int(rest) + 2)[:-2]]
        return [rest]


class Memcached(Connection):
    def set(self, key: str, value: str) -> None:
        self.send(f"set {key} 0 0 {len(value)}\r\n{value}\r\n".encode())
        if (reply := self._line()) != b"STORED":
            raise SceneError(f"memcached: {reply.decode()}")

    def get(self, keys: list[str]) -> None:
        """Fetches keys that must exist. Parsing the reply would take longer than serving it."""
        self.send(f"get {' '.join(keys)}\r\n".encode())
        reply = b""
        while not reply.endswith(b"END\r\n"):
            reply += self._input.read1(1 << 18) or self._read(1)
        if (found := reply.count(b"VALUE ")) != len(keys):
            raise SceneError(f"memcached has {found} of {len(keys)} keys")


class Postgres(Connection):
    """A session of the user postgres, whom the server must trust."""

    def submit(self, sql: str) -> None:
        """Sends statements without waiting for their result."""
        body = sql.encode() + b"\0"
        self.send(b"Q" + struct.pack("!I", len(body) + 4) + body)

    def query(self, sql: str) -> list[str]:
        self.submit(sql)
        return self.result()

    def result(self) -> list[str]:
        """The first column of each row."""
        rows: list[str] = []
        while True:
            kind, size = struct.unpack("!cI", self._read(5))
            body = self._read(size - 4)
            if kind == b"Z":
                return rows
            if kind == b"D":
                rows.append(body[6 : 6 + struct.unpack_from("!i", body, 2)[0]].decode())
            if kind == b"E":
                fields = {field[:1]: field[1:] for field in body.decode().split("\0")}
                starting_up = fields["C"] == "57P03"
                raise (ConnectionError if starting_up else SceneError)(f"PostgreSQL: {fields['M']}")

    def _greet(self) -> None:
        body = struct.pack("!HH", 3, 0) + b"user\0postgres\0\0"
        self.send(struct.pack("!I", len(body) + 4) + body)
        self.result()


class MariaDb(Connection):
    """A session of the user shop, who has no password, in the database shop."""

    def execute(self, sql: str) -> None:
        """Runs a statement that returns no rows."""
        self._exchange(0, b"\x03" + sql.encode())

    def _greet(self) -> None:
        self._packet()
        with_database, protocol_41, secure_connection, utf8mb4 = 0x8, 0x200, 0x8000, 45
        flags = with_database | protocol_41 | secure_connection
        self._exchange(1, struct.pack("<IIB23x", flags, 1 << 24, utf8mb4) + b"shop\0\0shop\0")

    def _exchange(self, sequence: int, body: bytes) -> None:
        self.send(len(body).to_bytes(3, "little") + bytes([sequence]) + body)
        if (reply := self._packet())[0] != 0:
            raise SceneError(f"MariaDB: {reply[3:]!r}")

    def _packet(self) -> bytes:
        return self._read(int.from_bytes(self._read(4)[:3], "little"))
