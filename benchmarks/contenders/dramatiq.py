"""dramatiq with a deep prefetch and no middleware. On RabbitMQ: quorum queues and publisher confirms."""

import os
from typing import Any

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker

from benchmarks import starts
from benchmarks.trial import current


class QuorumBroker(RabbitmqBroker):
    def _build_queue_arguments(self, queue_name: str) -> dict[str, Any]:
        return {**super()._build_queue_arguments(queue_name), "x-queue-type": "quorum"}


url = current().broker
if url.startswith("redis"):
    dramatiq.set_broker(RedisBroker(url=url, middleware=[]))
else:
    dramatiq.set_broker(QuorumBroker(url=url, middleware=[], confirm_delivery=True))


@dramatiq.actor
def noop(number: int) -> None:
    starts.record(number)


def install() -> None:
    os.environ["dramatiq_queue_prefetch"] = "1000"  # noqa: SIM112


def workers(task: str) -> list[list[str]]:
    return [["-m", "dramatiq", __name__, "--processes", "2", "--threads", "1"]]


def enqueue_each(task: str, numbers: range) -> None:
    for number in numbers:
        noop.send(number)


enqueue_many = enqueue_each


def unfinished_in_redis(client: Any) -> bool:
    return bool(client.exists("dramatiq:default.msgs"))
