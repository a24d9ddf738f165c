"""Runs a shift, and judges what the daemon has listed."""

import argparse
import os
import random
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..cgroups import Cgroup
from ..cli import STOP_SIGNALS, shield_teardown, stop
from ..errors import SceneError
from ..harness import Recorder, Stage
from ..symptoms import baseline, describe
from .daemon import Daemon, Incident
from .services import SERVICES, Service

# All in seconds.
OPENED_WITHIN = 15
CALM_START = 30
CALM_END = 30
SHORTEST_FAULT = 20
LONGEST_FAULT = 60
SHORTEST_SHIFT = 180
# Each load keeps one of these paces for such a time.
PACES = (0.4, 2.0)
PACE_LASTS = (5, 60)


@dataclass(frozen=True)
class Episode:
    service: Service
    start: float
    end: float
    mentions: list[str]


class Shift:
    def __init__(self, services: list[Service], daemon: Daemon, chance: random.Random) -> None:
        self._services, self._daemon, self._chance = services, daemon, chance
        self._changes = {service.load: 0.0 for service in services if service.load}
        self._start = time.monotonic()

    def play(self, length: float) -> list[Episode]:
        """Gives each fault an equal share of the time, and a random place in that."""
        faults = [(service, service.fault) for service in self._services if service.fault]
        self._chance.shuffle(faults)
        share = (length - CALM_START - CALM_END) / len(faults)
        lasts = min(max(share / 2, SHORTEST_FAULT), LONGEST_FAULT)
        episodes = []
        for turn, (service, fault) in enumerate(faults):
            offset = CALM_START + turn * share + self._chance.uniform(0, share - lasts)
            self._watch_until(self._start + offset)
            print(f"{offset:5.0f} s  {service.name}", flush=True)
            start = time.monotonic()
            with fault() as mentions:
                self._watch_until(start + lasts)
                if service.load:
                    print(f"{'':9}{describe(service.load.between(start, time.monotonic()))}")
            episodes.append(Episode(service, start, time.monotonic(), mentions))
        self._watch_until(self._start + length)
        return episodes

    def _watch_until(self, deadline: float) -> None:
        while (now := time.monotonic()) < deadline:
            for load, due in self._changes.items():
                if now >= due:
                    load.pace = self._chance.uniform(*PACES)
                    self._changes[load] = now + self._chance.uniform(*PACE_LASTS)
            self._daemon.poll()
            time.sleep(0.25)

    def judge(self, episodes: list[Episode]) -> bool:
        others, is_right = list(self._daemon.incidents.values()), True
        print(f"\n{'incident':40}{'opened after':>14}{'cause':>7}{'closed after':>14}")
        for episode in episodes:
            incident = next((each for each in others if is_of(each, episode)), None)
            if incident is None:
                print(f"{episode.service.name:40}{'MISSED':>14}")
                is_right = False
                continue
            others.remove(incident)
            delay = incident.opened - episode.start
            names_it = all(words in incident.cause for words in episode.mentions)
            has_recovered = incident.state == "recovered" and (incident.closed or 0) > episode.end
            closed = f"{(incident.closed or 0) - episode.end:.1f} s" if has_recovered else "WRONG"
            cause = "right" if names_it else "WRONG"
            print(f"{episode.service.name:40}{delay:12.1f} s{cause:>7}{closed:>14}")
            print(f"    {incident.words}")
            is_right &= names_it and has_recovered and delay <= OPENED_WITHIN
        print(f"\nOther incidents: {len(others)}")
        for other in others:
            self._show(other)
        return is_right and not others

    def _show(self, other: Incident) -> None:
        """On a busy machine it may be real, which the service's clients can tell."""
        print(f"{other.opened - self._start:5.0f} s  {other.words}")
        for service in self._services:
            if service.load and is_in(other, service):
                seen = describe(service.load.between(other.opened - 10, other.opened))
                print(f"{'':9}In the 10 s before: {seen}")


def is_in(incident: Incident, service: Service) -> bool:
    return incident.cgroup.endswith(service.stage.cgroup.name)


def is_of(incident: Incident, episode: Episode) -> bool:
    return is_in(incident, episode.service) and episode.start <= incident.opened <= episode.end


def run(cleanup: ExitStack, offcpud: str, length: int, seed: int) -> bool:
    scope = Cgroup(f"shift-{os.getpid()}")
    cleanup.callback(scope.remove)
    scope.enable("cpu")
    # Nothing is recorded here.
    stages = [Stage(cleanup, Recorder(offcpud, Path(), 0), scope) for _ in range(len(SERVICES) + 1)]
    try:
        services = [start(stage) for start, stage in zip(SERVICES, stages)]
        for load in (service.load for service in services if service.load):
            baseline(load)
        shift = Shift(services, Daemon(cleanup, stages[-1], offcpud, scope), random.Random(seed))
        return shift.judge(shift.play(length))
    except (SceneError, OSError) as error:
        raise SceneError(f"{error}{''.join(stage.log_tails() for stage in stages)}") from error


def main() -> int:
    parser = argparse.ArgumentParser(description="Stages five incidents before a daemon.")
    parser.add_argument("--offcpud", metavar="BIN", required=True, help="the binary to watch with")
    parser.add_argument("--seconds", type=int, required=True, help="the length of the shift")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    args = parser.parse_args()
    if args.seconds < SHORTEST_SHIFT:
        parser.error(f"a shift takes {SHORTEST_SHIFT} seconds or more")
    if os.geteuid() != 0:
        parser.error("staging takes root")
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    print(f"A shift of {args.seconds} s, with --seed {args.seed}", flush=True)
    is_right = False
    with ExitStack() as cleanup:
        try:
            is_right = run(cleanup, args.offcpud, args.seconds, args.seed)
        except (SceneError, OSError) as error:
            print(error, file=sys.stderr)
        finally:
            shield_teardown()
    return 0 if is_right else 1
