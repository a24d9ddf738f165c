"""Scratch cgroups, on hosts with v2 alone or with v1 controllers beside it."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .errors import SceneError


def mount_point(kind: str, option: str) -> Path | None:
    """Where a file system of this type and with this option is mounted."""
    for line in Path("/proc/mounts").read_text().splitlines():
        fields = line.split(" ")
        if fields[2] == kind and option in fields[3].split(","):
            return Path(fields[1])
    return None


class Cgroup:
    """A cgroup in the unified hierarchy, with a namesake in each v1 hierarchy that it needs."""

    def __init__(self, name: str) -> None:
        root = mount_point("cgroup2", "rw")
        if root is None:
            raise SceneError("cgroup v2 is not mounted")
        self.name = name
        self.directory = root / name
        self.directory.mkdir()
        self._directories = [self.directory]

    def enable(self, controller: str) -> Path:
        """The directory with the controller's files. Call it first before adding processes."""
        root = mount_point("cgroup", controller)
        if root is None:
            (self.directory.parent / "cgroup.subtree_control").write_text(f"+{controller}")
            return self.directory
        directory = root / self.name
        if directory not in self._directories:
            directory.mkdir()
            self._directories.append(directory)
        return directory

    def limit_cpu(self, quota_ms: int, period_ms: int) -> None:
        directory = self.enable("cpu")
        if directory == self.directory:
            (directory / "cpu.max").write_text(f"{quota_ms * 1000} {period_ms * 1000}")
        else:
            (directory / "cpu.cfs_period_us").write_text(str(period_ms * 1000))
            (directory / "cpu.cfs_quota_us").write_text(str(quota_ms * 1000))

    def limit_memory(self, mebibytes: int) -> None:
        directory = self.enable("memory")
        file = "memory.max" if directory == self.directory else "memory.limit_in_bytes"
        (directory / file).write_text(f"{mebibytes}M")

    def counter(self, controller: str, key: str) -> int:
        """A figure from the controller's `stat` file."""
        lines = (self.enable(controller) / f"{controller}.stat").read_text().splitlines()
        return {name: int(value) for name, value in map(str.split, lines)}[key]

    def members(self) -> list[int]:
        pids = map(int, (self.directory / "cgroup.procs").read_text().split())
        # A member outside this PID namespace reads as 0, which to kill(2) is our own group.
        return [pid for pid in pids if pid]

    def enclose(self, command: list[str]) -> list[str]:
        """`command`, in this cgroup from before its exec."""
        script = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
        for directory in self._directories:
            command = ["sh", "-c", script, str(directory), *command]
        return command

    def remove(self) -> None:
        """Kills the members and removes the directories."""
        deadline = time.monotonic() + 20
        while self._directories:
            for pid in self.members():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            try:
                self._directories[-1].rmdir()
                self._directories.pop()
            except OSError as error:
                if time.monotonic() > deadline:
                    print(f"could not remove a cgroup: {error}", file=sys.stderr)
                    return
                time.sleep(0.02)
