"""Redis: a stream for each queue, read through one consumer group, and a set that lists the queues."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import redis

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.transports.address import Address
from potatoq_sa.transports.pool import Pool
from potatoq_sa.transports.seam import CONNECT_SECONDS, REPLY_SECONDS, Delivery

# Entries are reclaimed by their age, so all workers share one consumer name, and none is ever left behind.
_GROUP = _CONSUMER = b"workers"
_FIELD = b"job"
_PIPELINE = 1000
_RECLAIM_INTERVAL = 1.0

Command = tuple[Any, ...]


class Broker:
    def __init__(self, address: Address) -> None:
        self.name = address.name
        self.address = address
        defaults = {"socket_connect_timeout": CONNECT_SECONDS, "protocol": 2}
        model: Any = redis.ConnectionPool.from_url(address.url, **defaults)
        # The URL can't change these. A short timeout would cut off every blocking read.
        fixed = {"protocol": 2, "decode_responses": False, "socket_timeout": REPLY_SECONDS}
        options = {**model.connection_kwargs, **fixed}
        # Bare connections: the client's own layers cost more than the round trip.
        self._new_connection: Callable[[], Any] = partial(model.connection_class, **options)
        self._pool: Pool[Any] = Pool(lambda connection: connection.disconnect())
        self._pool.put(self._new_connection())  # so that a wrong option is refused now

    def publish(self, queue: str, bodies: Sequence[bytes]) -> None:
        key = self.address.of(queue)
        for start in range(0, len(bodies), _PIPELINE):
            chunk = bodies[start : start + _PIPELINE]
            ids = self.run([(b"XADD", key, b"NOMKSTREAM", b"*", _FIELD, body) for body in chunk])
            if None in ids:  # a new queue, or Redis has been emptied
                self.declare(queue)
                missed = [body for body, id in zip(chunk, ids, strict=True) if id is None]
                self.run([(b"XADD", key, b"*", _FIELD, body) for body in missed])

    def declare(self, queue: str) -> None:
        self.run([(b"SADD", self.address.directory, queue)])
        # From 0, since a bare client may have written to the stream already.
        create = (b"XGROUP", b"CREATE", self.address.of(queue), _GROUP, 0, b"MKSTREAM")
        self.run([create], tolerate=("BUSYGROUP",))

    def receiver(self, lost_after: float) -> Reader:
        return Reader(self, lost_after)

    def warnings(self) -> list[str]:
        try:
            memory, persistence = self.run([(b"INFO", b"memory"), (b"INFO", b"persistence")])
        except OperationalError as error:
            if isinstance(error.__cause__, redis.exceptions.NoPermissionError):
                return []  # INFO is among the @dangerous commands, which many users are denied
            raise
        info = dict(line.split(":", 1) for line in (memory + persistence).decode().split() if ":" in line)
        found = []
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            found.append(
                f"{self.name} may evict waiting jobs when it is full (maxmemory-policy {policy}). "
                "Set `maxmemory-policy noeviction`."
            )
        if info.get("aof_enabled") == "0":
            found.append(
                f"{self.name} keeps no log on disk, so a crash loses the waiting jobs that have no row. "
                "Set `appendonly yes`."
            )
        return found

    def close(self) -> None:
        self._pool.close()

    def run(self, commands: Sequence[Command], tolerate: tuple[str, ...] = ()) -> list[Any]:
        """One round trip. An error that begins with one of `tolerate` gives None."""
        try:
            if connection := self._pool.take():
                try:
                    return self._exchange(connection, commands, tolerate)
                except redis.ConnectionError:
                    pass  # Redis may have restarted while the connection was idle
            return self._exchange(self._new_connection(), commands, tolerate)
        except (redis.RedisError, OSError) as error:
            raise self.address.failure(error) from error

    def _exchange(self, connection: Any, commands: Sequence[Command], tolerate: tuple[str, ...]) -> list[Any]:
        replies = []
        try:
            connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                try:
                    replies.append(connection.read_response())
                except redis.ResponseError as error:
                    if not str(error).startswith(tolerate):
                        raise
                    replies.append(None)
        except BaseException:
            connection.disconnect()  # unread replies would answer the next caller
            raise
        self._pool.put(connection)
        return replies


class Reader:
    def __init__(self, broker: Broker, lost_after: float) -> None:
        self._broker = broker
        self._run = broker.run
        self._key = broker.address.of
        self._lost_after = int(lost_after * 1000)
        self._abandoned: set[str] = set()  # queues with entries whose worker has gone silent
        self._reclaim_at = 0.0

    def queues(self) -> list[str]:
        [names] = self._run([(b"SMEMBERS", self._broker.address.directory)])
        return [name.decode(errors="replace") for name in names]

    def wait(self, queues: Collection[str], seconds: float) -> set[str]:
        if not queues:
            time.sleep(seconds)
            return set()
        by_key = {self._key(queue).encode(): queue for queue in queues}
        replies = self._run([(b"XINFO", b"GROUPS", key) for key in by_key], tolerate=("no such key",))
        cursors = [self._cursor(queue, groups) for queue, groups in zip(queues, replies, strict=True)]
        self._find_abandoned(queues)
        abandoned = self._abandoned.intersection(queues)
        block = (b"BLOCK", int(seconds * 1000)) if seconds and not abandoned else ()
        [fresh] = self._run([(b"XREAD", b"COUNT", 1, *block, b"STREAMS", *by_key, *cursors)])
        return abandoned | {by_key[key] for key, _ in fresh or ()}

    def _cursor(self, queue: str, groups: list[list[Any]] | None) -> Any:
        for group in map(_pairs, groups or ()):
            if group[b"name"] == _GROUP:
                return group[b"last-delivered-id"]
        self._broker.declare(queue)
        return 0

    def _find_abandoned(self, queues: Collection[str]) -> None:
        if time.monotonic() >= self._reclaim_at:
            self._reclaim_at = time.monotonic() + _RECLAIM_INTERVAL
            self._abandoned = {q for q, found in zip(queues, self._idle(queues, 1), strict=True) if found}

    def _idle(self, queues: Collection[str], most: int) -> list[Any]:
        oldest = (_GROUP, b"IDLE", self._lost_after, b"-", b"+", most)
        return self._run([(b"XPENDING", self._key(q), *oldest) for q in queues], tolerate=("NOGROUP",))

    def _reclaim(self, queue: str, most: int) -> list[Any]:
        """Not XAUTOCLAIM: it gives up after a few entries, and Redis 6.2 won't say which were deleted."""
        [idle] = self._idle([queue], most)
        if not idle:
            self._abandoned.discard(queue)
            return []
        ids = [entry[0] for entry in idle]
        claim = (b"XCLAIM", self._key(queue), _GROUP, _CONSUMER, self._lost_after)
        replies = self._run([(*claim, id) for id in ids], tolerate=("NOGROUP",))
        if deleted := [id for id, reply in zip(ids, replies, strict=True) if reply == [None]]:
            self.acknowledge(queue, deleted)
        return [entry for reply in replies for entry in reply or () if entry]

    def receive(self, queue: str, most: int) -> list[Delivery]:
        if queue in self._abandoned and (entries := self._reclaim(queue, most)):
            return _deliveries(entries, again=True)
        key = self._key(queue)
        read = (b"XREADGROUP", b"GROUP", _GROUP, _CONSUMER, b"COUNT", most, b"STREAMS", key, b">")
        [reply] = self._run([read], tolerate=("NOGROUP",))
        return _deliveries(reply[0][1], again=False) if reply else []

    def acknowledge(self, queue: str, tags: Sequence[bytes]) -> None:
        # XACK frees nothing, and trimming by length would destroy jobs. Deleting comes first, since an
        # entry that was only acknowledged would stay for ever.
        key = self._key(queue)
        self._run([(b"XDEL", key, *tags), (b"XACK", key, _GROUP, *tags)])

    def has_backlog(self, queues: Collection[str]) -> bool:
        return any(self._run([(b"XLEN", self._key(queue)) for queue in queues]))

    def close(self) -> None:
        """Its connections are the broker's."""


def _deliveries(entries: list[Any], *, again: bool) -> list[Delivery]:
    """An entry of any other shape is passed on whole, to be kept as a malformed message."""
    return [
        (id, fields[1] if len(fields) == 2 and fields[0] == _FIELD else b" ".join(fields), again)
        for id, fields in entries
    ]


def _pairs(flat: list[Any]) -> dict[bytes, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
