"""The schedules' rows. Only the library's own transactions rewrite them, under the app's schedule lock."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.model.job import Ending, NewJob, State
from potatoq_sa.model.schedule import Definition, Entry, Lease
from potatoq_sa.store import inserting
from potatoq_sa.store.clock import Instant, now
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, Row, job_from
from potatoq_sa.store.tables import jobs, schedules

BATCH = 1000

REQUEST_PREFIX = "\x7f"
"""Begins the name of a row that only asks for a change. It is unprintable, so no schedule has it."""

# Not BETWEEN, where PostgreSQL refuses the COLLATE that SQLAlchemy 2.1 puts on a parameter.
IS_REQUEST = (schedules.c.name >= REQUEST_PREFIX) & (schedules.c.name <= f"{REQUEST_PREFIX}~")

_NEXT_DUE = (
    select(schedules.c.next_tick, now().label("now"))
    .where(schedules.c.app == bindparam("app"), schedules.c.next_tick.is_not(None))
    .order_by(schedules.c.next_tick)
    .limit(1)
)

_COMPARE_AND_SET = update(schedules).where(
    schedules.c.app == bindparam("of_app"),
    schedules.c.name == bindparam("of_name"),
    # Not `=`: the planner might then use the due index, and read every schedule of that tick for each.
    schedules.c.next_tick.is_not_distinct_from(bindparam("was", type_=Instant)),
)


class _Document(msgspec.Struct, omit_defaults=True):
    definition: Definition
    owed: datetime | None = None
    lease: Lease | None = None


_decode = msgspec.json.Decoder(_Document).decode


def lock(connection: Connection, app: str, *, wait: bool = True) -> bool:
    return dialect_of(connection).lock(connection, f"schedules {app}", wait=wait)


def seconds_until_due(connection: Connection, app: str, ignored: Collection[str]) -> float | None:
    """All that an idle pass asks: one probe of the due index."""
    query = _NEXT_DUE.where(*_except(connection, ignored)) if ignored else _NEXT_DUE
    row = connection.execute(query, {"app": app}).first()
    return None if row is None else float((row.next_tick - row.now).total_seconds())


def due(connection: Connection, app: str, moment: datetime, ignored: Collection[str]) -> list[Entry]:
    query = (
        select(schedules)
        .where(schedules.c.app == app, schedules.c.next_tick <= moment, *_except(connection, ignored))
        .order_by(schedules.c.next_tick)
        .limit(BATCH)
    )
    return [_entry(row) for row in connection.execute(query) if not row.name.startswith(REQUEST_PREFIX)]


def _except(connection: Connection, names: Collection[str]) -> list[ColumnElement[bool]]:
    return [~dialect_of(connection).among(schedules.c.name, names).self_group()] if names else []


def named(connection: Connection, app: str, names: Collection[str]) -> dict[str, Entry]:
    these = dialect_of(connection).among(schedules.c.name, names)
    rows = connection.execute(select(schedules).where(schedules.c.app == app, these)) if names else ()
    return {row.name: _entry(row) for row in rows}


def page(connection: Connection, app: str, after: str, limit: int) -> list[Entry]:
    query = select(schedules).where(schedules.c.app == app, schedules.c.name > after, ~IS_REQUEST)
    return [_entry(row) for row in connection.execute(query.order_by(schedules.c.name).limit(limit))]


def declared_names(connection: Connection, app: str) -> set[str]:
    """It reads all of the app's rows, so ask only at the start."""
    return set(
        connection.scalars(select(schedules.c.name).where(schedules.c.app == app, schedules.c.declared))
    )


def save(
    connection: Connection, app: str, before: Mapping[str, Entry], after: Mapping[str, Entry | None]
) -> None:
    """Write what differs, where None means removed. It fails if another writer has moved a tick since."""
    changed = {name: entry for name, entry in after.items() if entry != before.get(name)}
    if gone := [name for name, entry in changed.items() if entry is None]:
        remove(connection, app, gone)
    kept = [entry for entry in changed.values() if entry]
    if new := [{"app": app, "name": e.name, **_values(e)} for e in kept if e.name not in before]:
        connection.execute(insert(schedules), new)
    swaps = [
        {"of_app": app, "of_name": entry.name, "was": before[entry.name].wake_at, **_values(entry)}
        for entry in kept
        if entry.name in before
    ]
    if swaps and connection.execute(_COMPARE_AND_SET, swaps).rowcount != len(swaps):
        raise OperationalError("Another writer moved a schedule meanwhile, so this change was rolled back.")


def remove(connection: Connection, app: str, names: Collection[str]) -> None:
    these = dialect_of(connection).among(schedules.c.name, names)
    connection.execute(delete(schedules).where(schedules.c.app == app, these))


def unfinished(connection: Connection, ids: Collection[str]) -> set[str]:
    query = select(jobs.c.id, jobs.c.state).where(dialect_of(connection).among(jobs.c.id, ids))
    rows = connection.execute(query) if ids else ()
    return {id for id, state in rows if state not in (State.DEAD, State.COMMITTED)}


def record_skipped(connection: Connection, skipped: Sequence[NewJob]) -> None:
    """They pass through the jobs table, which numbers every row of history."""
    if skipped:
        inserting.insert(connection, skipped, wake=False)
        these = dialect_of(connection).among(jobs.c.id, [job.id for job in skipped])
        rows = connection.execute(select(*LIGHT_JOB_COLUMNS).where(these))
        depart(connection, [job_from(row) for row in rows], Ending.SKIPPED)


def _entry(row: Row) -> Entry:
    stored = _decode(row.definition)
    ticks = (row.next_tick, stored.owed, row.last_tick)
    return Entry(row.name, stored.definition, *ticks, row.last_job, row.paused, stored.lease)


def _values(entry: Entry) -> dict[str, Any]:
    return {
        "definition": msgspec.json.encode(_Document(entry.definition, entry.owed, entry.lease)).decode(),
        "declared": entry.lease is not None,
        "paused": entry.paused,
        "next_tick": entry.wake_at,
        "last_tick": entry.last_tick,
        "last_job": entry.last_job,
    }
