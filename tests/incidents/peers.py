"""Services on other machines."""

from .harness import Stage
from .protocols import CULPRIT_HOST, fetch


class HttpPeer:
    """An HTTP API outside the recording, which takes `delay` seconds to answer."""

    def __init__(self, stage: Stage, delay: float = 0) -> None:
        self.address = stage.address(CULPRIT_HOST)
        stage.start("python3", stage.install("remote_api.py"), *self.address, delay, remote=True)
        stage.wait_for_listener(self.address)

    def slow_down(self, delay: float) -> None:
        fetch(self.address, f"/delay/{delay}")

    def hang(self) -> None:
        """From now on it reads requests and answers none."""
        self.slow_down(86_400)
