"""INSERT for any number of jobs, on a connection whose character set, zone and `sql_mode` may be anything."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache

from sqlalchemy import Connection

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import NewJob, Stream
from potatoq_sa.store.rows import KEY_NAMES, key_values

_PACKET = "potatoq_packet"
_HEADROOM = 1024  # for a statement's fixed text
_BARE = "app, queue, task, route, priority, id, payload"
_FULL = f"{_BARE}, meta, state, run_at, expires_at, pending, workflow, after_id, {', '.join(KEY_NAMES)}"
_NOW = "UTC_TIMESTAMP(6)"


def statements(
    connection: Connection, table: str, new: Sequence[NewJob]
) -> list[tuple[str, tuple[str, ...]]]:
    """As few as the server allows. Every job is known to fit before any is written."""
    columns, spell = (_BARE, _bare) if all(job.is_bare for job in new) else (_FULL, _full)
    rows = [(spell(job), as_base64(job.payload)) for job in new]
    return [
        (f"INSERT INTO {table} ({columns}) VALUES ({'),('.join(texts)})", payloads)
        for packet in in_packets(connection, ((row, len(row[0]) + len(row[1]) + 3) for row in rows))
        for texts, payloads in [zip(*packet, strict=True)]
    ]


def in_packets[T](connection: Connection, sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    limit = _packet_size(connection)
    packet: list[T] = []
    used = _HEADROOM
    for item, size in sized:
        if _HEADROOM + size > limit:
            raise ConfigurationError(
                f"A job needs a statement of {_HEADROOM + size:,} bytes, and the server's max_allowed_packet "
                f"is {limit:,}. Raise that, or pass an id in place of the data."
            )
        if used + size > limit:
            yield packet
            packet, used = [], _HEADROOM
        packet.append(item)
        used += size
    if packet:
        yield packet


def max_text_bytes(connection: Connection) -> int:
    """Escaping may double it."""
    return _packet_size(connection) // 2 - _HEADROOM


def _packet_size(connection: Connection) -> int:
    """`max_allowed_packet` caps a whole statement, and the server hangs up on a longer one."""
    if _PACKET not in connection.info:
        connection.info[_PACKET] = connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one()
    return int(connection.info[_PACKET])


def as_base64(text: str) -> str:
    """A third longer, where escaping may double it."""
    return b64encode(text.encode()).decode()


def _bare(job: NewJob) -> str:
    return f"{_stream(job.stream)},X'{job.id.encode().hex()}',FROM_BASE64(%s)"


def _full(job: NewJob) -> str:
    # Never earlier than now: a job in the past would lie behind the workers' cursors.
    run_at = f"GREATEST({_NOW}, {_time(job.run_at)})" if job.run_at else _NOW
    pending = "NULL" if job.pending is None else f"{job.pending:d}"
    names = map(_text, (job.workflow, job.after_id, *key_values(job.keys).values()))
    return ",".join(
        [_bare(job), _text(job.meta), _text(job.state), run_at, _time(job.expires_at), pending, *names]
    )


@lru_cache(maxsize=1024)
def _stream(stream: Stream) -> str:
    return (
        f"{_text(stream.app)},{_text(stream.queue)},{_text(stream.task)},{stream.route:d},{stream.priority:d}"
    )


def _text(value: str | None) -> str:
    """Bytes reach a column as they are, where a quoted string would pass through the connection's charset."""
    return "NULL" if value is None else f"X'{value.encode().hex()}'"


def _time(time: float | datetime | None) -> str:
    if isinstance(time, datetime):
        return f"TIMESTAMP '{time.astimezone(UTC).replace(tzinfo=None)}'"
    return "NULL" if time is None else f"{_NOW} + INTERVAL {round(time * 1e6)} MICROSECOND"
