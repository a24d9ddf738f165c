"""What a scene expects of a diagnosis, and the checks that its symptom occurred."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, median

from .errors import SceneError
from .load import Load, Request, Window


@dataclass(frozen=True)
class Expectation:
    healthy: bool
    answer: str
    # The first finding must hold one string from each list.
    mentions: list[list[str]]
    symptom: str


def incident(answer: str, mentions: list[list[str]], symptom: str) -> Expectation:
    return Expectation(False, answer, mentions, symptom)


def healthy(answer: str, symptom: str) -> Expectation:
    return Expectation(True, answer, [], symptom)


def baseline(load: Load) -> float:
    """The median latency of a service that is well. It first lets the service warm up."""
    latencies: list[float] = []
    for _ in range(60):
        if load.watch(0.5).answered:
            break
    for _ in range(60):
        latencies += load.watch(0.5).answered
        if len(latencies) >= 10:
            return median(latencies)
    raise SceneError("the service hardly answered even before the incident")


def slowed(usual: float, seen: Window, at_least: float) -> str:
    """Checks that the mean latency was five times the usual, and `at_least` so many seconds."""
    if not seen.answered:
        raise SceneError(f"requests should be slow but answered: {describe(seen)}")
    needed = max(5 * usual, at_least)
    if mean(seen.answered) < needed:
        raise SceneError(f"no symptom: expected a mean of {ms(needed)} or more: {describe(seen)}")
    return f"{describe(seen)}; the median was {ms(usual)} before"


def stuck(usual: float, seen: Window, clients: int) -> str:
    """Checks that so many clients were left without an answer."""
    if sum(age > max(5 * usual, 1.5) for age in seen.unanswered) < clients:
        raise SceneError(f"no symptom: expected {clients} clients to hang: {describe(seen)}")
    return f"{describe(seen)}; the median was {ms(usual)} before"


def none_left_waiting(seen: Window) -> None:
    if max(seen.unanswered, default=0) > 1:
        raise SceneError(f"requests were left waiting: {describe(seen)}")


def prompt(seen: Window, within: float = 0.05) -> str:
    """Checks that requests were answered: half of them `within` so many seconds, all in one."""
    none_left_waiting(seen)
    if not seen.answered or median(seen.answered) > within or max(seen.answered) > 1:
        raise SceneError(f"not healthy: expected a median under {ms(within)}: {describe(seen)}")
    return describe(seen)


def prompt_around(request: Request, record: Callable[[], object]) -> str:
    """Checks that an idle service answers promptly before and after its recording."""

    def visit() -> float:
        start = time.monotonic()
        request()
        return time.monotonic() - start

    latencies = [visit() for _ in range(10)]
    time.sleep(1)
    record()
    latencies += [visit() for _ in range(10)]
    return f"No requests during the recording; around it, {prompt(Window(latencies, []))}"


def describe(seen: Window) -> str:
    text = f"{len(seen.answered)} requests answered"
    if seen.answered:
        text += f" (median {ms(median(seen.answered))}, mean {ms(mean(seen.answered))}"
        text += f", longest {ms(max(seen.answered))})"
    if seen.unanswered:
        text += f", {len(seen.unanswered)} still open after up to {ms(max(seen.unanswered))}"
    return text


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
