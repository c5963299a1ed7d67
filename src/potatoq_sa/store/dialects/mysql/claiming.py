"""Locking a stream's next jobs. Each comes as one JSON value, since PyMySQL spends long on every column."""

from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from potatoq_sa.model.claims import Order, Position
from potatoq_sa.model.job import Job, Stream
from potatoq_sa.store.clock import EPOCH, MICROSECOND
from potatoq_sa.store.rows import stream_values

_BYTES = "LENGTH(payload) + COALESCE(LENGTH(input), 0) + COALESCE(LENGTH(meta), 0)"

# The index gives the order. A sort would first lock every job of the stream.
_LOCK_NEXT = f"""
SELECT JSON_ARRAY(seq, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', run_at), {_BYTES}, id,
                  retries, crashes, losses, IF(expires_at < UTC_TIMESTAMP(6), 1, 0),
                  IF({_BYTES} <= 4096, JSON_ARRAY(payload, meta, input), JSON_ARRAY()))
FROM {{jobs}} FORCE INDEX (potatoq_jobs_ready)
WHERE state = 'ready' AND app = %(app)s AND queue = %(queue)s AND task = %(task)s AND route = %(route)s
AND priority = %(priority)s AND (run_at > %(run_at)s OR run_at = %(run_at)s AND seq >= %(seq)s)
AND run_at <= UTC_TIMESTAMP(6)
ORDER BY run_at, seq LIMIT %(size)s FOR UPDATE SKIP LOCKED
"""

_LANE_FRONT = """(
SELECT seq FROM {jobs} FORCE INDEX (potatoq_jobs_lanes) WHERE state = 'ready' AND app = %s AND queue = %s
AND task = %s AND route = %s AND priority = %s AND lane = %s AND run_at <= UTC_TIMESTAMP(6)
ORDER BY run_at, seq LIMIT %s)"""
_LANES_AT_ONCE = 50


class _Row(msgspec.Struct, array_like=True, gc=False):
    seq: int
    microsecond: int
    size: int
    id: str
    retries: int
    crashes: int
    losses: int
    expired: int
    texts: list[str | None]  # empty for a large job, which may not fit in this claim

    def job(self, stream: Stream) -> Job:
        payload, meta, input = self.texts
        counts = (self.retries, self.crashes, self.losses)
        return Job(self.seq, self.id, payload or "", stream, 0, *counts, meta, input, bool(self.expired))


class Locked(NamedTuple):
    jobs: list[Job]
    reached: Position
    size: int


_decode = msgspec.json.Decoder(list[_Row]).decode


def lane_fronts(connection: Connection, table: str, stream: Stream, sizes: Mapping[str, int]) -> list[int]:
    """The `seq` of the first due jobs of each lane. It locks nothing."""
    seqs: list[int] = []
    probe, shared = _LANE_FRONT.format(jobs=table), stream_values(stream).values()
    for lanes in batched(sizes.items(), _LANES_AT_ONCE, strict=False):
        values = tuple(value for lane in lanes for value in (*shared, *lane))
        seqs += connection.exec_driver_sql(" UNION ALL ".join([probe] * len(lanes)), values).scalars()
    return seqs


def lock_next(connection: Connection, table: str, order: Order, room: int) -> Locked:
    stream, count, start = order
    values = {**stream_values(stream), "size": count, "seq": start.seq}
    values["run_at"] = start.run_at.replace(tzinfo=None)
    found = connection.exec_driver_sql(_LOCK_NEXT.format(jobs=table), values).scalars().all()
    rows, size = [], 0
    for row in _decode(f"[{','.join(found)}]"):
        if size < room:
            rows.append(row)
            size += row.size
    if large := {row.seq: row for row in rows if not row.texts}:
        seqs = ",".join(map(str, large))
        query = f"SELECT seq, payload, meta, input FROM {table} FORCE INDEX (PRIMARY) WHERE seq IN ({seqs})"
        for seq, *texts in connection.exec_driver_sql(query, ()):
            large[seq].texts = texts
    reached = Position(EPOCH + rows[-1].microsecond * MICROSECOND, rows[-1].seq) if rows else start
    return Locked([row.job(stream) for row in rows], reached, size)
