"""Two threads wait in first() until a line of input comes, then in second() until the next.

The two functions are alike, so the machine's frames cannot tell them apart. One thread waits once
in each, and the other takes many short naps.
"""

import sys
import threading
import time


def first(wait, over):
    wait(over)


def second(wait, over):
    wait(over)


def once(over):
    over.wait()


def in_naps(over):
    while not over.is_set():
        time.sleep(0.02)


def live(wait, ends):
    for phase, over in zip([first, second], ends):
        phase(wait, over)


def main():
    ends = [threading.Event(), threading.Event()]
    for wait in [once, in_naps]:
        threading.Thread(target=live, args=(wait, ends)).start()
    print("ready", flush=True)
    for over in ends:
        sys.stdin.readline()
        over.set()


main()
