"""The throwaway servers, started when first needed, and a clean place on each for every trial."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pika
import redis

from tests.servers import MariaDB, Postgres, RabbitMQ, Redis, find_program

BROKERS = ("redis", "rabbitmq")

_postgres = partial(Postgres, shared_buffers="1GB", max_wal_size="4GB")
_KINDS: dict[str, Any] = {
    "postgresql": _postgres,
    "postgresql-traced": partial(_postgres, shared_preload_libraries="pg_stat_statements"),
    "mysql": partial(MariaDB, innodb_buffer_pool_size="1G"),
    "redis": Redis,
    "rabbitmq": RabbitMQ,
}


class Servers(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._running: dict[str, Any] = {}

    @contextmanager
    def clean_url(self, kind: str, folder: Path, must_empty: bool) -> Iterator[str]:
        if kind == "sqlite":
            yield f"sqlite:///{folder}/jobs.sqlite3"
            return
        if kind not in self._running:
            self._running[kind] = self.enter_context(_KINDS[kind]())
        server = self._running[kind]
        if kind == "redis":
            with redis.Redis.from_url(server.url) as client:
                client.flushall()
            yield server.url
        elif kind == "rabbitmq":
            try:
                yield server.url
            finally:
                left = _delete_queues(server)
            if left and must_empty:
                raise RuntimeError(f"messages were never acknowledged: {left}")
        else:
            with server.database() as url:
                yield url


def _delete_queues(server: Any) -> dict[str, int]:
    """Returns how many jobs each still held. With its consumers gone, that includes the unacknowledged."""
    control = find_program("rabbitmqctl", "/usr/lib/rabbitmq/bin")
    names = subprocess.check_output(
        [control, "list_queues", "--silent", "name"],
        env={"PATH": os.environ["PATH"], "HOME": str(server.folder), **server.environment()},
        text=True,
        timeout=60,
    ).split()
    with pika.BlockingConnection(pika.URLParameters(server.url)) as connection:
        channel = connection.channel()
        held = {name: channel.queue_delete(name).method.message_count for name in names}
    # potatoq elects its scheduler with a message that stays queued.
    return {name: count for name, count in held.items() if count and "leader" not in name}
