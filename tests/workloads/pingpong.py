"""usage: pingpong.py MILLISECONDS CPU. As pingpong.c, but 20 Python frames deep."""

import os
import resource
import sys
import threading
import time

DEPTH = 20
ping, pong = os.pipe(), os.pipe()


def switches():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_nvcsw + usage.ru_nivcsw


def serve():
    end = time.monotonic() + int(sys.argv[1]) / 1000
    while time.monotonic() < end:
        for _ in range(256):
            os.write(ping[1], b"x")
            os.read(pong[0], 1)
    os.close(ping[1])


def answer():
    while os.read(ping[0], 1):
        os.write(pong[1], b"x")


def descend(depth, play):
    return descend(depth - 1, play) if depth > 1 else play()


os.sched_setaffinity(0, [int(sys.argv[2])])
partner = threading.Thread(target=descend, args=(DEPTH, answer))
partner.start()
print("ready", flush=True)
sys.stdin.read(1)
cpu, switched = time.process_time_ns(), switches()
descend(DEPTH, serve)
partner.join()
print("cost", time.process_time_ns() - cpu, switches() - switched, flush=True)
sys.stdin.read()
