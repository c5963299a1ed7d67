"""Retrying, cancelling and deleting jobs, one batch to a transaction."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, func, select, update

from potatoq_sa.model.job import NO_APP, Meta, State
from potatoq_sa.store import browsing, cancelling
from potatoq_sa.store.clock import now
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, Row, job_from, stream_from
from potatoq_sa.store.shelves import STORED_STATES, Key, Shelf
from potatoq_sa.store.tables import history, jobs

BATCH = 2000

Repair = Callable[[Connection, Sequence[Row]], int]
"""Changes those of some locked rows that it applies to, and returns their number."""


class Batch(NamedTuple):
    changed: int
    rest: Key | None


def last_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(jobs.c.seq))) or 0


def next_batch(connection: Connection, repair: Repair, shelf: Shelf, after: Key | None, last: int) -> Batch:
    """Jobs past `last` came after the call, which a busy producer could otherwise keep going for ever."""
    keys, horizon = browsing.scan(connection, shelf, after, BATCH)
    rest = keys[-1] if len(keys) == BATCH else horizon
    if not keys:
        return Batch(0, rest)
    if shelf.table is history:
        return Batch(_forget(connection, shelf, keys), rest)
    rows = _lock(connection, [seq for _, seq in keys if seq <= last])
    # A job that has moved on since the scan no longer matches.
    return Batch(repair(connection, [row for row in rows if row.state in STORED_STATES[shelf.name]]), rest)


def by_id(connection: Connection, repair: Repair, app: str, ids: Collection[str]) -> int:
    among = dialect_of(connection).among
    named = connection.execute(select(jobs.c.seq, jobs.c.app).where(among(jobs.c.id, ids)))
    changed = repair(connection, _lock(connection, [seq for seq, owner in named if owner in (app, NO_APP)]))
    if repair is remove:
        ended = connection.execute(select(*history.primary_key).where(among(history.c.id, ids))).all()
        for row in (row for row in ended if row.app in (app, NO_APP)):
            this = (column == value for column, value in zip(history.primary_key, row, strict=True))
            changed += connection.execute(delete(history).where(*this)).rowcount
    return changed


def _lock(connection: Connection, seqs: Collection[int]) -> Sequence[Row]:
    columns = (*LIGHT_JOB_COLUMNS, jobs.c.state, (jobs.c.run_at > now()).label("early"))
    these = dialect_of(connection).among(jobs.c.seq, seqs)
    return connection.execute(select(*columns).where(these).order_by(jobs.c.seq).with_for_update()).all()


def retry(connection: Connection, rows: Sequence[Row]) -> int:
    """A dead job starts afresh, and keeps its record of attempts. A scheduled one is due now."""
    dialect = dialect_of(connection)
    dead = [row for row in rows if row.state == State.DEAD]
    early = [row for row in rows if row.state == State.READY and row.early]
    afresh = {"retries": 0, "crashes": 0, "losses": 0, "revoking": False, "terminating": False}
    for group, changes in ((dead, afresh), (early, {})):
        if group:
            these = dialect.among(jobs.c.seq, [row.seq for row in group])
            connection.execute(
                update(jobs).where(these).values(state=State.READY.value, run_at=now(), **changes)
            )
    for row in dead:
        if row.meta and "unknown_since" in row.meta:
            meta = msgspec.structs.replace(Meta.load(row.meta), unknown_since=None)
            connection.execute(update(jobs).where(jobs.c.seq == row.seq).values(meta=meta.dump()))
    dialect.wake(connection, {stream_from(row) for row in (*dead, *early)})
    return len(dead) + len(early)


def cancel(connection: Connection, rows: Sequence[Row], *, terminate: bool) -> int:
    if not rows:
        return 0
    dialect = dialect_of(connection)
    cancelled = cancelling.cancel(connection, dialect.among(jobs.c.seq, [row.seq for row in rows]), terminate)
    dialect.wake(connection)  # for the successors
    return cancelled


def remove(connection: Connection, rows: Sequence[Row]) -> int:
    """A running job stays: its limits count on its row."""
    idle = [job_from(row) for row in rows if row.state not in STORED_STATES["running"]]
    if not idle:
        return 0
    depart(connection, idle, None)
    dialect_of(connection).wake(connection)  # for the successors
    return len(idle)


def _forget(connection: Connection, shelf: Shelf, keys: Sequence[Key]) -> int:
    these = browsing.exactly(connection, shelf, keys)
    statement = delete(history).where(*these.span)
    return sum(connection.execute(statement, values).rowcount for values in these.ranges)
