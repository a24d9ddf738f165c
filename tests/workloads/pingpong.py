"""usage: pingpong.py CPU. As pingpong.c, but 20 Python frames deep."""

import os
import sys
import threading

DEPTH = 20
ping, pong = os.pipe(), os.pipe()


def serve():
    while os.write(ping[1], b"x"):
        os.read(pong[0], 1)


def answer():
    while os.read(ping[0], 1):
        os.write(pong[1], b"x")


def descend(depth, play):
    return descend(depth - 1, play) if depth > 1 else play()


os.sched_setaffinity(0, [int(sys.argv[1])])
partner = threading.Thread(target=descend, args=(DEPTH, answer))
partner.start()
print("ready", flush=True)
sys.stdin.read(1)
descend(DEPTH, serve)
