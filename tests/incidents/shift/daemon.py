"""The daemon under test, with its default settings."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass

from ..cgroups import Cgroup
from ..errors import SceneError
from ..harness import Stage, end
from ..protocols import fetch


@dataclass
class Incident:
    cgroup: str
    words: str
    cause: str
    state: str
    # When it was first listed, and first listed as closed.
    opened: float
    closed: float | None = None


class Daemon:
    def __init__(self, cleanup: ExitStack, stage: Stage, offcpud: str, scope: Cgroup) -> None:
        self.incidents: dict[str, Incident] = {}
        self._address = stage.address()
        command = [offcpud, "serve", "--config", str(stage.write("offcpud.toml", ""))]
        command += ["--listen", str(self._address), "--state-dir", str(stage.directory / "state")]
        with (stage.directory / "offcpud.log").open("wb") as log:
            process = subprocess.Popen([*command, "--cgroup", str(scope.directory)], stderr=log)
        cleanup.callback(end, process, signal.SIGKILL)
        cleanup.callback(end, process, signal.SIGTERM)
        self._process = process
        stage.wait_until("the daemon", self.poll)

    def poll(self) -> bool:
        """Takes note of what it lists."""
        if self._process.poll() is not None:
            raise SceneError(f"offcpud exited with status {self._process.returncode}")
        listed = json.loads(fetch(self._address, "/incidents"))["incidents"]
        now = time.monotonic()
        for each in listed:
            words = f"{each['service']}: {each['symptom']} {each['cause']}"
            new = Incident(each["cgroup"], words, each["cause"], each["state"], now)
            incident = self.incidents.setdefault(each["id"], new)
            incident.state = each["state"]
            if incident.state != "open" and incident.closed is None:
                incident.closed = now
        return True
