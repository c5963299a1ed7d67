"""Groups. A settled batch of members costs one row of results and one decrement, however large it is."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from potatoq_sa.model import workflow
from potatoq_sa.model.exceptions import EncodeError
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, State, Step
from potatoq_sa.store import row_locking
from potatoq_sa.store.clock import now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, Row, job_from
from potatoq_sa.store.tables import jobs, parts

_decode_part = msgspec.json.Decoder(dict[int, str]).decode
_COUNT_DOWN = update(jobs).where(jobs.c.seq == bindparam("of"))


class Gathered(NamedTuple):
    complete: list[Job]
    results: dict[int, str]
    oversized: list[tuple[Job, Failure]]  # these are now dead


def lock(connection: Connection, ids: Collection[str]) -> list[tuple[Job, int]]:
    """The gathering jobs that are still there, each with the number of members that it waits for."""
    return [(job_from(row), row.pending) for row in _lock(connection, ids, *LIGHT_JOB_COLUMNS)]


def _lock(connection: Connection, ids: Collection[str], *columns: ColumnElement[Any]) -> Sequence[Row]:
    if not ids:
        return []
    these = dialect_of(connection).among(jobs.c.id, ids) & jobs.c.pending.is_not(None)
    return row_locking.lock(connection, these, *columns, jobs.c.pending)


def gather(connection: Connection, steps: Sequence[tuple[Job, Step]], results: Mapping[int, str]) -> Gathered:
    """Count these successes towards their groups."""
    arrived = Counter([step.group for _, step in steps if step.group])
    values: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for job, step in steps if results else ():
        if step.group and job.seq in results:
            values[step.group][step.position] = results[job.seq]
    # Not their meta, which may list every member.
    groups = _lock(connection, arrived, jobs.c.seq, jobs.c.id)
    if new_parts := [_part(connection, id, values[id]) for _, id, _ in groups if id in values]:
        connection.execute(insert(parts), new_parts)
    if counts := [{"of": seq, "pending": pending - arrived[id]} for seq, id, pending in groups]:
        connection.execute(_COUNT_DOWN, counts)
    complete = lock(connection, [id for _, id, pending in groups if pending == arrived[id]])
    return _join(connection, [job for job, _ in complete])


def _max_bytes(connection: Connection) -> int:
    most = workflow.MAX_GROUP_BYTES
    return min(most, dialect_of(connection).max_text_bytes(connection) or most)


def _part(connection: Connection, group: str, results: dict[int, str]) -> dict[str, object]:
    encoded, most = msgspec.json.encode(results), _max_bytes(connection)
    # The database might refuse a part that is too large. All that matters of it is that it is.
    text = encoded.decode() if len(encoded) <= most else " " * (most + 1)
    return {"group_id": group, "position": min(results), "results": text}


def _join(connection: Connection, complete: list[Job]) -> Gathered:
    if not complete:
        return Gathered([], {}, [])
    among = dialect_of(connection).among
    too_large = set(
        connection.scalars(
            select(parts.c.group_id)
            .where(among(parts.c.group_id, [job.id for job in complete]))
            .group_by(parts.c.group_id)
            .having(func.sum(func.length(parts.c.results)) > _max_bytes(connection))
        )
    )
    values: dict[str, dict[int, str]] = {job.id: {} for job in complete if job.id not in too_large}
    for group, text in connection.execute(
        select(parts.c.group_id, parts.c.results).where(among(parts.c.group_id, values))
    ):
        values[group] |= _decode_part(text)
    fitting = [job for job in complete if job.id in values]
    return Gathered(
        fitting,
        {job.seq: workflow.joined(workflow.step_in(job.meta).size, values[job.id]) for job in fitting},
        [(job, _bury(connection, job)) for job in complete if job.id in too_large],
    )


def _bury(connection: Connection, job: Job) -> Failure:
    """A result that the database refused would fail its whole batch, again and again."""
    failure = Failure.of(
        EncodeError(
            f"The group's results come to more than {_max_bytes(connection) / 2**20:.2g} MiB. "
            "Have its members store their data, and return ids."
        )
    )
    connection.execute(
        update(jobs)
        .where(jobs.c.seq == job.seq)
        .values(state=State.DEAD.value, run_at=now(), error=failure.summary, attempts=failure.line())
    )
    return failure


def last_counts(connection: Connection, ids: Collection[str]) -> dict[int, str]:
    """For groups that end early: how many members had succeeded, to keep in place of a result."""
    return {job.seq: str(workflow.step_in(job.meta).size - pending) for job, pending in lock(connection, ids)}


def forget(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(delete(parts).where(dialect_of(connection).among(parts.c.group_id, ids)))
