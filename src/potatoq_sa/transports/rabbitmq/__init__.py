"""RabbitMQ: a durable quorum queue for each queue, and a stream that lists them."""

import os
import threading
from collections.abc import Sequence
from contextlib import closing

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.rabbitmq import queues
from potatoq_sa.transports.rabbitmq.link import Channel, Link, parameters_of
from potatoq_sa.transports.rabbitmq.publishing import Publisher
from potatoq_sa.transports.rabbitmq.reading import Reader

_PIPELINE = 2000


class Broker:
    def __init__(self, address: Address) -> None:
        self.name = address.name
        self._address = address
        self._parameters = parameters_of(address)
        self._start_afresh()

    def publish(self, queue: str, bodies: Sequence[bytes]) -> None:
        for start in range(0, len(bodies), _PIPELINE):
            chunk, earlier = bodies[start : start + _PIPELINE], self._publisher
            publisher = self._connected()
            try:
                _publish(publisher, queue, chunk)
            except OperationalError:
                # The connection may have died while it was idle, without our hearing of it.
                if publisher is not earlier or publisher.link.timed_out or not publisher.link.ended:
                    raise
                _publish(self._connected(), queue, chunk)

    def receiver(self, lost_after: float) -> Reader:
        return Reader(self._address, lost_after)

    def warnings(self) -> list[str]:
        """Quorum queues are always on disk, so there is only the connection to try."""
        with closing(Link(self._address, self._parameters)) as link:
            Channel(link)
        return []

    def close(self) -> None:
        if self._link and self._pid == os.getpid():
            self._link.close()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._publisher: Publisher | None = None
        self._pid = os.getpid()

    def _connected(self) -> Publisher:
        if self._pid != os.getpid():  # a parent's connection is not ours to use, or to close
            self._start_afresh()
        with self._lock:
            if self._link is None or self._link.ended:
                self._link = Link(self._address, self._parameters)
            link, publisher = self._link, self._publisher
        if publisher and publisher.link is link and not publisher.ended:
            return publisher
        # Outside the lock, so that callers wait for a silent broker together, and not in turn.
        fresh = Publisher(link)
        with self._lock:
            if self._publisher is publisher or self._publisher is None or self._publisher.link is not link:
                self._publisher = fresh
            else:
                fresh.close()
            return self._publisher


def _publish(publisher: Publisher, queue: str, bodies: Sequence[bytes]) -> None:
    name = queues.fitted(publisher.link.address.of(queue))
    if unrouted := publisher.publish(name, bodies):
        queues.declare(publisher.link.address, queue)
        if publisher.publish(name, unrouted):
            raise publisher.failure(f"it could not route a message to the queue {name!r}")
