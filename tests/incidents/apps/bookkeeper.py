"""usage: bookkeeper.py LEDGER. A job without clients, which appends to a file under its lock."""

import fcntl
import sys
import time


def post_entry(path: str) -> None:
    with open(path, "a") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        ledger.write("paid\n")


if __name__ == "__main__":
    while True:
        post_entry(sys.argv[1])
        time.sleep(0.2)
