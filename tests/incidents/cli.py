"""The command line."""

import argparse
import dataclasses
import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from .errors import SceneError
from .harness import Recorder, Stage
from .scenes import SCENES

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Stages a scene and writes DIR/NAME.data and DIR/NAME.expect.json."
    )
    parser.add_argument("name", nargs="?", metavar="NAME", choices=list(SCENES))
    parser.add_argument("--list", action="store_true", help="print the scenes' names")
    parser.add_argument("--offcpud", metavar="BIN", help="the binary to record with")
    parser.add_argument("--out", metavar="DIR", type=Path)
    parser.add_argument("--seconds", type=int, default=4, help="how long to record [default: 4]")
    args = parser.parse_args()
    if args.list:
        print("\n".join(SCENES))
        return 0
    if not (args.name and args.offcpud and args.out):
        parser.error("NAME, --offcpud and --out are required")
    if args.seconds < 2:
        parser.error("--seconds must be 2 or more")
    if os.geteuid() != 0:
        parser.error("staging takes root")
    try:
        play(args.name, args.offcpud, args.out, args.seconds)
    except (SceneError, OSError) as error:
        print(f"{args.name}: {error}", file=sys.stderr)
        return 1
    return 0


def play(name: str, offcpud: str, out: Path, seconds: int) -> None:
    """Runs a scene. Its expectation is written only if its symptom occurred."""
    out.mkdir(parents=True, exist_ok=True)
    recording, answer = out / f"{name}.data", out / f"{name}.expect.json"
    recording.unlink(missing_ok=True)
    answer.unlink(missing_ok=True)
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    with ExitStack() as cleanup:
        try:
            stage = Stage(cleanup, Recorder(offcpud, recording, seconds))
            try:
                expectation = SCENES[name](stage)
            except (SceneError, OSError) as error:
                raise SceneError(f"{error}{stage.log_tails()}") from error
        finally:
            shield_teardown()
    answer.write_text(json.dumps(dataclasses.asdict(expectation), indent=2) + "\n")
    print(f"{name}: {expectation.symptom}")


def stop(number: int, _frame: object) -> None:
    shield_teardown()
    sys.exit(128 + number)


def shield_teardown() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
