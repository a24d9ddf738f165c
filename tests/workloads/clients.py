"""Servers, their clients and their locks. The first argument names a scene, which prints `ready`."""

import ctypes
import fcntl
import select
import socket
import sys
import threading
import time

PR_SET_NAME = 15


def start(name, work, *arguments):
    def named():
        ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode())
        work(*arguments)

    threading.Thread(target=named, daemon=True).start()


def connected(listener):
    client = socket.create_connection(listener.getsockname())
    return client, listener.accept()[0]


def by_poll(sock, wakeup):
    poller = select.poll()
    poller.register(wakeup, select.POLLIN)
    poller.register(sock, select.POLLIN)
    poller.poll()


def by_epoll(sock, wakeup):
    with select.epoll() as poller:
        poller.register(wakeup, select.EPOLLIN)
        poller.register(sock, select.EPOLLIN)
        poller.poll()


WAYS = {
    "recv": lambda sock, wakeup: sock.recv(1, socket.MSG_PEEK),
    "poll": by_poll,
    "select": lambda sock, wakeup: select.select([wakeup, sock], [], []),
    "epoll": by_epoll,
}


def turns():
    """Threads named END-TURN-WAY wait for ever, and those named with a + again and again."""
    listener, wakeup, kept = socket.create_server(("127.0.0.1", 0)), socket.socketpair(), []

    def take_turns(sock, wait, speaks):
        while True:
            if speaks:
                sock.send(b"x")
            wait(sock, wakeup[0])
            sock.recv(1)

    def answer(sock, listens):
        while not listens or sock.recv(1):
            time.sleep(0.15)
            sock.send(b"x")

    for way, wait in WAYS.items():
        for end in "ca":
            for turn in "sr":
                for again in ("", "+"):
                    own, other = connected(listener)[:: 1 if end == "c" else -1]
                    kept.append((own, other))
                    for sender, receiver in [(own, other), (other, own)]:
                        sender.send(b"x")
                        receiver.recv(1)
                    start(f"{end}{turn}-{way}{again}", take_turns, own, wait, turn == "s")
                    if again:
                        start("peer", answer, other, turn == "s")
    time.sleep(0.3)
    print("ready", listener.getsockname()[1], flush=True)
    threading.Event().wait()


def slow_query():
    time.sleep(0.3)


def server():
    """Two workers, each of which takes 0.3 s for a request."""
    listener = socket.create_server(("127.0.0.1", 0))

    def work():
        while True:
            with listener.accept()[0] as connection:
                connection.recv(1)
                slow_query()
                connection.send(b"x")

    for _ in range(2):
        start("worker", work)
    print("ready", listener.getsockname()[1], flush=True)
    threading.Event().wait()


def titled_server(title):
    """The same, with a title in place of its arguments."""
    with open("/proc/self/stat") as stat:
        first, end = map(int, stat.read().rpartition(")")[2].split()[45:47])
    ctypes.memmove(first, title.encode().ljust(end - first, b"\0"), end - first)
    server()


def client(port):
    """Six clients, each of which asks again as soon as it has an answer."""

    asked = threading.Semaphore(0)

    def ask():
        while True:
            with socket.create_connection(("127.0.0.1", int(port))) as connection:
                connection.send(b"x")
                asked.release()
                connection.recv(1)

    for _ in range(6):
        start("client", ask)
    # By then each has had its turn, and the queue is as it will stay.
    for _ in range(12):
        asked.acquire()
    print("ready", flush=True)
    threading.Event().wait()


def copy_ledger():
    time.sleep(3600)


def hold(path):
    with open(path, "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        print("ready", flush=True)
        copy_ledger()


def retry(path):
    with open(path, "w") as file:
        print("ready", flush=True)
        while True:
            try:
                return fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                time.sleep(0.02)


def block(path):
    with open(path, "w") as file:
        print("ready", flush=True)
        fcntl.lockf(file, fcntl.LOCK_EX)


def crowd(count):
    """So many sockets, all of connections that have had their answer."""
    listener, kept = socket.create_server(("127.0.0.1", 0)), []
    for _ in range(int(count) // 2):
        kept.append(connected(listener))
        for sender, receiver in [kept[-1], kept[-1][::-1]]:
            sender.send(b"x")
            receiver.recv(1)
    print("ready", flush=True)
    listener.accept()


globals()[sys.argv[1]](*sys.argv[2:])
