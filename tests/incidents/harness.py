"""The stage: a scene's files, ports, processes and recording, and their teardown."""

import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from .cgroups import Cgroup
from .errors import SceneError
from .load import Client, Load, Window
from .protocols import Address

APPS = Path(__file__).parent / "apps"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# How long a step of the setup may take on a loaded machine, in seconds.
PATIENCE = 90

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Recorder:
    offcpud: str
    output: Path
    seconds: int


class Stage:
    """What a scene builds on. `cleanup` undoes all of it."""

    def __init__(
        self, cleanup: ExitStack, recorder: Recorder, parent: Cgroup | None = None
    ) -> None:
        self._cleanup = cleanup
        self._recorder = recorder
        self._processes: list[tuple[str, Process]] = []
        # The name turns up in reports, so it must not give away any scene's answer.
        name = "scene-" + "".join(secrets.choice("bdfghknpqrtvw") for _ in range(8))
        # /tmp may be a tmpfs, and databases belong on a disk.
        self.directory = Path("/var/tmp") / name
        self.directory.mkdir()
        cleanup.callback(shutil.rmtree, self.directory)
        self.directory.chmod(0o755)
        self.cgroup = Cgroup(f"{parent.name}/{name}" if parent else name)
        cleanup.callback(self.cgroup.remove)
        self._elsewhere = Cgroup(f"{name}-remote")
        cleanup.callback(self._elsewhere.remove)

    def address(self, host: str = "127.0.0.1") -> Address:
        """A free address, reserved for a server that sets SO_REUSEADDR."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.bind((host, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return Address(*holder.getsockname())

    def mkdir(self, name: str, owner: str = "root") -> Path:
        path = self.directory / name
        path.mkdir()
        path.chmod(0o755)
        shutil.chown(path, owner)
        return path

    def write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.write_text(dedent(text))
        path.chmod(0o644)
        return path

    def install(self, app: str) -> Path:
        """Copies a file from `apps` to where any user can read it."""
        return self.write(app, (APPS / app).read_text())

    def start(
        self,
        *command: object,
        user: str | None = None,
        env: dict[str, str] | None = None,
        remote: bool = False,
        stop: signal.Signals = signal.SIGKILL,
    ) -> Process:
        """Starts a server, which the recording includes unless it is `remote`.

        `stop` is for those that leave shared memory or semaphores behind when killed.
        """
        name, process = self._spawn(command, user, env or {}, remote, stop)
        self._processes.append((name, process))
        return process

    def run(self, *command: object, user: str | None = None) -> None:
        """Runs a step of the setup to its end."""
        name, process = self._spawn(command, user, {}, False, signal.SIGTERM)
        self.wait_until(f"{name} to finish", lambda: process.poll() is not None)
        if process.returncode != 0:
            raise SceneError(f"{name} failed with status {process.returncode}")

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        """Polls `condition`. A refused or dropped connection counts as not yet."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self._check_servers()
            with suppress(ConnectionError):
                if condition():
                    return
            time.sleep(0.05)
        raise SceneError(f"gave up waiting for {what}")

    def wait_for_listener(self, address: Address) -> None:
        def accepts() -> bool:
            with socket.create_connection(address, PATIENCE):
                return True

        self.wait_until(f"a listener on {address}", accepts)

    def clients(self, count: int, client: Client, every: float) -> Load:
        """Starts `count` clients, each sending a request about `every` so many seconds."""
        load = Load(count, client, every)
        self._cleanup.callback(load.stop)
        return load

    def record(self, load: Load | None, midway: Callable[[], object] | None = None) -> Window:
        """Records the cgroup, and returns what the clients saw meanwhile."""
        seconds = self._recorder.seconds
        command = [self._recorder.offcpud, "record", "--duration", f"{seconds}s"]
        command += ["-o", str(self._recorder.output), "--cgroup", str(self.cgroup.directory)]
        log = self.directory / "offcpud.log"
        with log.open("wb") as output:
            recorder = subprocess.Popen(command, stdout=output, stderr=output)
        self._cleanup.callback(end, recorder, signal.SIGKILL)

        def exited() -> bool:
            return recorder.poll() is not None

        self.wait_until("the recording", lambda: exited() or "Recording" in log.read_text())
        start = time.monotonic()
        if midway and not exited():
            time.sleep(seconds * 0.6)
            midway()
        with suppress(subprocess.TimeoutExpired):
            recorder.wait(start + seconds - time.monotonic())
        finish = time.monotonic()
        self.wait_until("offcpud to finish", exited)
        if recorder.returncode != 0:
            raise SceneError(f"offcpud failed with status {recorder.returncode}")
        return load.between(start, finish) if load else Window([], [])

    def log_tails(self) -> str:
        """The last lines that each program wrote."""
        text = ""
        for log in sorted(self.directory.glob("*.log")):
            for line in log.read_text(errors="replace").splitlines()[-6:]:
                text += f"\n  {log.stem}: {line}"
        return text

    def _spawn(
        self,
        command: tuple[object, ...],
        user: str | None,
        env: dict[str, str],
        remote: bool,
        stop: signal.Signals,
    ) -> tuple[str, Process]:
        words = [str(word) for word in command]
        name = Path(words[0]).name
        if not shutil.which(words[0], path=PATH):
            raise SceneError(f"{name} is missing: run tests/tools/install test-incidents")
        if user:
            words = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", *words]
        with (self.directory / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                (self._elsewhere if remote else self.cgroup).enclose(words),
                cwd=self.directory,
                env={"PATH": PATH, "LANG": "C.UTF-8", **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._cleanup.callback(end, process, stop)
        return name, process

    def _check_servers(self) -> None:
        for name, process in self._processes:
            if process.poll() is not None:
                raise SceneError(f"{name} exited with status {process.returncode}")


def end(process: Process, stop: signal.Signals) -> None:
    """Asks a process to end. Removing its cgroup deals with one that lingers."""
    process.send_signal(stop)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
