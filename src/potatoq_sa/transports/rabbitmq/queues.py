"""Declaring queues. AMQP can't list them, so each one's name is first written to a stream, the directory."""

import hashlib
from contextlib import closing

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.rabbitmq.link import Channel, Link
from potatoq_sa.transports.rabbitmq.publishing import Publisher

# RabbitMQ 4 drops a message after 20 deliveries by default, and 3.10 takes "no limit", -1, as "at once".
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
_STREAM = {"x-queue-type": "stream"}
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


def declare(link: Link, queue: str) -> None:
    """Only for a queue that is missing, or the directory would grow for ever."""
    with closing(Publisher(link)) as channel:
        channel.publish(declare_directory(channel), [queue.encode()])
        channel.ask("queue_declare", fitted(link.address.of(queue)), durable=True, arguments=_QUORUM)
