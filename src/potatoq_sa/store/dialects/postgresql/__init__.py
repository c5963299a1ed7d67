"""PostgreSQL."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import ARRAY, URL, ColumnElement, Connection, Engine, Text, any_, bindparam, cast, text
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.claims import MAX_CLAIM_BYTES, Claimant, Delivery, Head, Order, Position, Receipt
from potatoq_sa.model.job import Ending, Job, NewJob, Route, State, Stream
from potatoq_sa.store.dialects.connecting import has_hung_up
from potatoq_sa.store.dialects.portable import Dialect, Listener
from potatoq_sa.store.dialects.postgresql import connecting, direct, inserting, listener
from potatoq_sa.store.dialects.postgresql.statements import Statements
from potatoq_sa.store.errors import sqlstate
from potatoq_sa.store.rows import Row, stream_from, stream_values

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_POOLED = _BEGIN + "".join(f"; SET LOCAL {name} = '{to}'" for name, to in connecting.SETTINGS.items())
_TAG = text("SELECT set_config('application_name', :tag, true)")
_COPY_FROM = 50  # jobs
_CONFLICTS = ("40001", "40P01")  # serialization failure, deadlock

_Unusual = tuple[int, int, int, int, str | None, str | None, bool]
_decode_claimed = msgspec.json.Decoder(tuple[list[int], list[str], list[_Unusual] | None]).decode


class PostgreSQL(Dialect):
    name = "postgresql"
    drivers = ("psycopg", "psycopg")
    has_infinity = True
    poll_interval = 1.0

    def __init__(self, schema: str | None) -> None:
        schema = schema or "public"
        super().__init__(schema)
        self._sql = Statements('"{}"'.format(schema.replace('"', '""')))
        self._channel = f"potatoq_{schema}".encode()[:63].decode(errors="ignore")

    def create_engine(self, url: URL, model: Engine | None) -> Engine:
        return connecting.own_engine(url, model)

    def prepare(self, connection: Connection) -> None:
        if has_hung_up(self.socket_of(connection)):
            connection.invalidate()
            self.prepare(connection)

    def socket_of(self, connection: Connection) -> int:
        return int(connection.connection.fileno())

    def listen(self, engine: Engine) -> Listener | None:
        return listener.listen(engine, self._channel)

    def identity(self, connection: Connection) -> object:
        probe = "SELECT date_part('epoch', pg_postmaster_start_time()), CAST(current_database() AS text)"
        return tuple(connection.exec_driver_sql(probe).one())

    def is_missing_table(self, error: DBAPIError) -> bool:
        return sqlstate(error) in ("42P01", "3F000")

    def is_conflict(self, error: DBAPIError) -> bool:
        return sqlstate(error) in _CONFLICTS

    def _begin(self, connection: Connection) -> None:
        connection.exec_driver_sql(_BEGIN_POOLED if connecting.POOLED in connection.info else _BEGIN)

    def _steer_planner(self, connection: Connection) -> None:
        """Behind a pooler, our settings hold only inside a transaction."""
        if connecting.POOLED in connection.info:
            self.begin(connection)

    def lock(self, connection: Connection, name: str, *, wait: bool = True) -> bool:
        self.begin(connection)
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        taken = connection.scalar(text(f"SELECT {function}(:key)"), {"key": _lock_key(self._channel, name)})
        return wait or bool(taken)

    def tag(self, connection: Connection, job: Job) -> None:
        connection.execute(_TAG, {"tag": _tag(job)})

    def end_transactions(self, connection: Connection, lost: Iterable[Job]) -> None:
        connection.execute(
            text(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
                " AND application_name = ANY(:tags) AND pg_has_role(usesysid, 'USAGE')"
            ),
            {"tags": [_tag(job) for job in lost]},
        )

    def wake(self, connection: Connection, streams: Collection[Stream] | None = None) -> None:
        if streams is None:
            connection.execute(text("SELECT pg_notify(:channel, '')"), {"channel": self._channel})
        elif streams:
            self._sql.wake.rows(connection, self._wakes(streams))

    def _wakes(self, streams: Collection[Stream]) -> dict[str, str]:
        one_per_queue = dict(_notice(self._channel, stream) for stream in streams)
        wakes = [{"key": key, "stream": notice} for key, notice in one_per_queue.items()]
        return {"channel": self._channel, "wakes": _json(wakes)}

    def listed(self, values: Collection[Any]) -> str:
        return _array(values)

    def _among(self, column: ColumnElement[Any], name: str | None, listed: object) -> ColumnElement[bool]:
        given = cast(bindparam(name, listed, Text), Text)
        return column == any_(cast(given, ARRAY(Text if column.type.python_type is str else column.type)))

    def insert(self, connection: Connection, new: Sequence[NewJob], *, wake: bool) -> None:
        stream, own = new[0].stream, connecting.OWN in connection.info
        bare = wake and all(job.stream is stream and job.is_bare for job in new)
        if bare and len(new) == 1:
            self._insert_bare(connection, new[0])
        # A job for intake may come from another program, whose JSON may have line breaks.
        elif bare and own and len(new) >= _COPY_FROM and stream.route is not Route.INTAKE:
            self.begin(connection)
            direct.copy(connection, self._sql.copy_bare, stream, new)
            self.wake(connection, [stream])
        else:
            self._insert_any(connection, new, wake)

    def _insert_bare(self, connection: Connection, job: NewJob) -> None:
        key, notice = _notice(self._channel, job.stream)
        values = stream_values(job.stream)
        values.update(id=job.id, payload=job.payload, key=key, channel=self._channel, notice=notice)
        self._sql.insert_bare.rows(connection, values)

    def _insert_any(self, connection: Connection, new: Sequence[NewJob], wake: bool) -> None:
        *earlier, last = inserting.chunks(new)
        streams = {job.stream for job in new if job.state is State.READY} if wake else ()
        for chunk in earlier:
            self.begin(connection)
            self._sql.insert.rows(connection, inserting.parameters(chunk) | self._wakes(()))
        self._sql.insert.rows(connection, inserting.parameters(last) | self._wakes(streams))

    def heads(self, connection: Connection, apps: Sequence[str]) -> list[Head]:
        self._steer_planner(connection)
        rows = self._sql.heads.rows(connection, {"apps": _json(apps)})
        return [Head(stream_from(row), Position(row[5].astimezone(UTC), row[6]), row[7]) for row in rows]

    def claim(self, connection: Connection, claimant: Claimant, orders: Sequence[Order]) -> Receipt:
        self._steer_planner(connection)
        asked = [{**stream._asdict(), "size": size, **start._asdict()} for stream, size, start in orders]
        rows = self._sql.claim.rows(
            connection, {**claimant._asdict(), "orders": _json(asked), "room": MAX_CLAIM_BYTES}
        )
        deliveries = {}
        total = 0
        for row in rows:
            stream = stream_from(row)
            run_at, seq, size, payloads, reply = row[5:]
            seqs, ids, unusual = _decode_claimed(reply)
            taken = list(map(Job, seqs, ids, payloads, repeat(stream), repeat(claimant.claim)))
            if unusual:
                by_seq = dict(zip(seqs, taken, strict=True))
                for details in unusual:
                    job = by_seq[details[0]]
                    _, job.retries, job.crashes, job.losses, job.meta, job.input, job.expired = details
            deliveries[stream] = Delivery(taken, Position(run_at.astimezone(UTC), seq))
            total += size
        return Receipt(deliveries, cut_short=total >= MAX_CLAIM_BYTES)

    def lanes(self, connection: Connection, stream: Stream, after: str, limit: int) -> list[str]:
        return list(
            connection.scalars(self._sql.lanes, {**stream_values(stream), "after": after, "limit": limit})
        )

    def lane_fronts(self, connection: Connection, stream: Stream, sizes: Mapping[str, int]) -> list[Row]:
        return list(
            connection.execute(self._sql.lane_fronts, {**stream_values(stream), "sizes": _json(sizes)})
        )

    def remove(
        self,
        connection: Connection,
        leaving: Sequence[Job],
        ending: Ending | None,
        results: Mapping[int, str],
    ) -> Collection[int]:
        self._steer_planner(connection)
        # Of two attempts at one job, the later claim must come last.
        ordered = sorted(sorted(leaving, key=attrgetter("claim")), key=attrgetter("seq"))
        values = {
            "seqs": _array([job.seq for job in ordered]),
            "claims": _array([job.claim for job in ordered]),
            "ending": ending and ending.value,
            "results": _json(results),
        }
        [(left,)] = (self._sql.archive if ending else self._sql.delete).rows(connection, values)
        return msgspec.json.decode(left or "[]", type=set[int])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _array(values: Collection[Any]) -> str:
    """An array literal. psycopg's own adapter spends longer on a list than the server does."""
    if isinstance(next(iter(values), None), str):
        escaped = (value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
        return '{"' + '","'.join(escaped) + '"}'
    return "{" + _json(list(values))[1:-1] + "}"


@lru_cache(maxsize=1024)
def _notice(channel: str, stream: Stream) -> tuple[int, str]:
    """The lock that lets a transaction notify for the stream's queue, and what it says."""
    return _lock_key(channel, "wake", stream.app, stream.queue), _json(stream)


@lru_cache(maxsize=1024)
def _lock_key(*parts: str) -> int:
    return int.from_bytes(blake2b(_json(parts).encode(), digest_size=8).digest(), signed=True)


def _tag(job: Job) -> str:
    return f"potatoq job {job.seq} claim {job.claim}"
