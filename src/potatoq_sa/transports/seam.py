"""What every broker does. Each call blocks, may come from any thread, and raises `OperationalError`."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

CONNECT_SECONDS = 1.0
REPLY_SECONDS = 5.0

Delivery = tuple[Any, bytes, bool]
"""The tag that acknowledges a message, its body, and whether it has been delivered before."""


class Receiver(Protocol):
    def queues(self) -> Collection[str]:
        """Every queue that the app has used."""

    def wait(self, queues: Collection[str], seconds: float) -> Collection[str]:
        """The queues that have something to receive, as soon as any has. It takes nothing."""

    def receive(self, queue: str, most: int) -> list[Delivery]:
        """What is there now. Unless it is acknowledged, it will be delivered again."""

    def acknowledge(self, queue: str, tags: Sequence[Any]) -> None: ...

    def has_backlog(self, queues: Collection[str]) -> bool: ...

    def close(self) -> None: ...


class Transport(Protocol):
    name: str  # the URL, without its password

    def publish(self, queue: str, bodies: Sequence[bytes]) -> None:
        """Returns once the broker has them all. After an error it may have some."""

    def receiver(self, lost_after: float) -> Receiver:
        """What it holds goes to others once it has been silent for about `lost_after` seconds."""

    def warnings(self) -> list[str]:
        """How the broker's settings could lose jobs, each with its fix."""

    def close(self) -> None: ...
