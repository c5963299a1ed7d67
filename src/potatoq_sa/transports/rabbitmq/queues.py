"""Declaring queues. AMQP can't list them, so each one's name is first written to a stream, the directory."""

import hashlib
import time
from contextlib import closing, suppress

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.rabbitmq.link import Channel, Link, parameters_of
from potatoq_sa.transports.rabbitmq.publishing import Publisher

# RabbitMQ 4 drops a message after 20 deliveries by default, and 3.10 takes "no limit", -1, as "at once".
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
_STREAM = {"x-queue-type": "stream"}
_PAUSES = (0.3, 1.0)
_NOT_FOUND = 404
_MAX_NAME_BYTES = 255


def fitted(name: str) -> str:
    if len(raw := name.encode()) <= _MAX_NAME_BYTES:
        return name
    return f"{raw[:190].decode(errors='ignore')}:{hashlib.sha256(raw).hexdigest()}"


def count_ready(channel: Channel, queue: str) -> int:
    name = fitted(channel.link.address.of(queue))
    return int(channel.ask("queue_declare", name, passive=True).message_count)


def look_up(link: Link, queue: str) -> int | None:
    """How many messages are ready, or None if there is no such queue."""
    with closing(Channel(link)) as channel:
        try:
            return count_ready(channel, queue)
        except OperationalError:
            if getattr(channel.ended, "reply_code", None) != _NOT_FOUND:
                raise
            return None


def declare_directory(channel: Channel) -> str:
    name = fitted(channel.link.address.directory)
    channel.ask("queue_declare", name, durable=True, arguments=_STREAM)
    return name


def declare(address: Address, queue: str) -> None:
    """Only for a queue that is missing, or the directory would grow for ever.

    RabbitMQ hangs up on those who use a stream that someone else is just creating. So this has a
    connection to itself, and tries again.
    """
    for pause in _PAUSES:
        with suppress(OperationalError):
            return _declare(address, queue)
        time.sleep(pause)
    return _declare(address, queue)


def _declare(address: Address, queue: str) -> None:
    with closing(Link(address, parameters_of(address))) as link:
        channel = Publisher(link)
        if channel.publish(declare_directory(channel), [queue.encode()]):
            raise address.failure("the list of queues is missing")
        channel.ask("queue_declare", fitted(address.of(queue)), durable=True, arguments=_QUORUM)
