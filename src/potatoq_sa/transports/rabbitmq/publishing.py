"""Publishing with confirms. Threads share one channel, and none waits for another's confirms."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pika

from potatoq_sa.transports.rabbitmq.link import Channel, Link

_PERSISTENT = pika.BasicProperties(delivery_mode=2)


@dataclass(slots=True)
class _Batch:
    unconfirmed: int
    refused: bool = False


class Publisher(Channel):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._sent = 0
        self._awaited: dict[int, _Batch] = {}
        self._returned: set[tuple[str, bytes]] = set()
        self.tell(lambda: self.raw.add_on_return_callback(self._on_return))
        self.ask("confirm_delivery", self._on_confirm)

    def publish(self, name: str, bodies: Sequence[bytes]) -> list[bytes]:
        """Returns the bodies that found no queue of that name."""
        batch = _Batch(len(bodies))

        def send() -> None:
            for body in bodies:
                self.raw.basic_publish("", name, body, _PERSISTENT, mandatory=True)
                self._sent += 1
                self._awaited[self._sent] = batch

        self.tell(send)
        self.expect(lambda: not batch.unconfirmed)
        unrouted = [body for body in bodies if (name, body) in self._returned] if self._returned else []
        self._returned.difference_update([(name, body) for body in unrouted])
        if batch.refused:
            raise self.failure(f"the queue {name!r} refused a message. Is it at its length limit?")
        return unrouted

    def _on_return(self, _: object, method: Any, __: object, body: bytes) -> None:
        """It comes before the message's confirm."""
        self._returned.add((method.routing_key, body))

    def _on_confirm(self, frame: Any) -> None:
        last, refused = frame.method.delivery_tag, isinstance(frame.method, pika.spec.Basic.Nack)
        tags = list(takewhile(last.__ge__, self._awaited)) if frame.method.multiple else [last]
        for tag in tags:
            if batch := self._awaited.pop(tag, None):
                batch.refused |= refused
                batch.unconfirmed -= 1
                if not batch.unconfirmed:
                    self.link.notify()
