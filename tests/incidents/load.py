"""Clients that time their own requests."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .errors import SceneError

Request = Callable[[], object]
# Sets up one client, and returns the function that makes each of its requests.
Client = Callable[[], Request]


@dataclass(frozen=True)
class Window:
    """What clients saw in a span of time, in seconds."""

    # The latency of each request that was answered in it.
    answered: list[float]
    # The age of each request that was still open at its end.
    unanswered: list[float]


@dataclass
class Timing:
    sent: float
    answered: float = float("inf")


class Load:
    """Clients with one request open at a time, in threads of this process."""

    def __init__(self, count: int, client: Client, every: float) -> None:
        # Every client asks so many times as often.
        self.pace = 1.0
        self._timings: list[Timing] = []
        self._failure: Exception | None = None
        self._stopped = threading.Event()
        for _ in range(count):
            threading.Thread(target=self._run, args=(client, every), daemon=True).start()

    def watch(self, seconds: float) -> Window:
        start = time.monotonic()
        time.sleep(seconds)
        return self.between(start, time.monotonic())

    def between(self, start: float, end: float) -> Window:
        if self._failure:
            raise SceneError(f"a client failed: {self._failure!r}")
        timings = self._timings[:]
        return Window(
            [each.answered - each.sent for each in timings if start <= each.answered <= end],
            [end - each.sent for each in timings if each.sent <= end < each.answered],
        )

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, client: Client, every: float) -> None:
        try:
            request = client()
            due = time.monotonic() + random.uniform(0, every)
            while not self._stopped.wait(due - time.monotonic()):
                timing = Timing(time.monotonic())
                self._timings.append(timing)
                request()
                timing.answered = time.monotonic()
                due = timing.sent + every / self.pace * random.uniform(0.5, 1.5)
        except Exception as error:
            self._failure = error
