"""Stamping jobs whose producer didn't know their task: plain SQL, `send_task`, or an older release.

Jobs with a caller's own id come this way too, so that a repeated id is dropped under a lock.
"""

from collections.abc import Callable
from itertools import product, starmap

from sqlalchemy import Connection, ScalarSelect, bindparam, case, func, select, update

from potatoq_sa.model.claims import MAX_CLAIM_BYTES
from potatoq_sa.model.job import NO_APP, NO_QUEUE, Job, Keys, Route, State, Stream
from potatoq_sa.store.clock import from_now
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.locks import lock_tasks
from potatoq_sa.store.rows import JOB_COLUMNS, READY_IN_STREAM, job_from, key_values, stream_values
from potatoq_sa.store.tables import history, in_state, jobs

_BATCH = 1000


def stamp(
    connection: Connection,
    stream: Stream,
    target: Stream,
    keys_of: Callable[[Job], Keys],
    debounce: float | None,
) -> int:
    """Move the stream's first jobs, due or not, to `target`. Returns how many it dealt with."""
    lock_tasks(connection, [target])
    found = _first_jobs(connection, stream)
    fresh = _without_repeats(connection, found) if stream.route is Route.INTAKE else found
    moved = {**target._asdict(), "route": int(target.route)}
    if target.route.keyed and fresh:
        changes = [{"of": job.seq, **moved, **key_values(keys_of(job))} for job in fresh]
        statement = update(jobs).where(jobs.c.seq == bindparam("of"))
        if debounce and stream.app == NO_APP:
            quiet = from_now(debounce)
            statement = statement.values(run_at=case((jobs.c.run_at < quiet, quiet), else_=jobs.c.run_at))
        connection.execute(statement, changes)
    elif fresh:
        these = dialect_of(connection).among(jobs.c.seq, [job.seq for job in fresh])
        connection.execute(update(jobs).where(these).values(moved))
    dialect_of(connection).wake(connection, [target] if fresh else [])
    return len(found)


def _first_jobs(connection: Connection, stream: Stream) -> list[Job]:
    sizes = connection.execute(
        select(jobs.c.seq, func.length(jobs.c.payload))
        .where(*READY_IN_STREAM)
        .order_by(jobs.c.run_at, jobs.c.seq)
        .limit(_BATCH)
        .with_for_update(skip_locked=True),
        stream_values(stream),
    )
    seqs, room = [], MAX_CLAIM_BYTES
    for seq, size in sizes:
        if room > 0:
            seqs.append(seq)
        room -= size
    rows = connection.execute(select(*JOB_COLUMNS).where(dialect_of(connection).among(jobs.c.seq, seqs)))
    return sorted((job_from(row, stream) for row in rows), key=lambda job: job.seq)


def _without_repeats(connection: Connection, found: list[Job]) -> list[Job]:
    among = dialect_of(connection).among
    ids = {job.id for job in found}
    # The jobs table first: a job that finishes between the two reads is then seen in history.
    taken = set(connection.scalars(select(jobs.c.id).where(among(jobs.c.id, ids), jobs.c.route != 0)))
    taken.update(connection.scalars(select(history.c.id).where(among(history.c.id, ids))))
    fresh: list[Job] = []
    repeats: list[Job] = []
    for job in found:
        (repeats if job.id in taken else fresh).append(job)
        taken.add(job.id)
    depart(connection, repeats, None)
    return fresh


def _first_waiting(app: str, queue: str) -> ScalarSelect[int]:
    return (
        select(jobs.c.seq)
        .where(in_state(State.READY), jobs.c.app == bindparam(app), jobs.c.queue == bindparam(queue))
        .where(jobs.c.task == bindparam("name"), jobs.c.route < int(Route.KEYED))
        .order_by(*jobs.c["route", "priority", "run_at", "seq"])
        .limit(1)
        .scalar_subquery()
    )


# One probe for each pair: with IN, PostgreSQL walks the index instead of seeking in it.
_FIRST_UNSTAMPED = select(*starmap(_first_waiting, product(("own_app", "no_app"), ("own_queue", "no_queue"))))


def first_unstamped(connection: Connection, stream: Stream) -> int | None:
    """The `seq` of the oldest job that will join this stream, and may come before jobs that are in it."""
    places = {"own_app": stream.app, "no_app": NO_APP, "own_queue": stream.queue, "no_queue": NO_QUEUE}
    firsts = connection.execute(_FIRST_UNSTAMPED, {**places, "name": stream.task}).one()
    return min(filter(None, firsts), default=None)
