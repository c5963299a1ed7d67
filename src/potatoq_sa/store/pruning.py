"""Clearing out what is no longer needed, in batches small enough to hold nothing up."""

from datetime import datetime

import msgspec
from sqlalchemy import Connection, delete, exists, select, tuple_

from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.exceptions import NotRegistered
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import NO_APP
from potatoq_sa.model.outcomes import Dead
from potatoq_sa.store.clock import from_now, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, READY_IN_STREAM, job_from, stream_values
from potatoq_sa.store.settling import Death, settle
from potatoq_sa.store.tables import history, jobs, pauses, progress, starts, tallies, workers

_BATCH = 10_000
_WEEK = 7 * 86400.0


def prune_history(connection: Connection, app: str, keep: float, since: datetime) -> datetime | None:
    """Delete the oldest batch from `since` on. Returns where the next begins, or None if there is no more."""
    if not dialect_of(connection).lock(connection, f"prune {app}", wait=False):
        return None
    old = (history.c.app == app, history.c.finished_at.between(since, from_now(-keep)))
    edge: datetime | None = connection.scalar(
        select(history.c.finished_at).where(*old).order_by(history.c.finished_at).offset(_BATCH).limit(1)
    )
    within = [] if edge is None else [history.c.finished_at <= edge]
    connection.execute(delete(history).where(*old, *within))
    return edge


def prune_leftovers(connection: Connection, app: str, keep: float | None) -> bool:
    """Returns whether there is more to do."""
    if not dialect_of(connection).lock(connection, f"prune leftovers {app}", wait=False):
        return False
    if keep is not None:  # jobs that were revoked before any app took them in
        connection.execute(
            delete(history).where(history.c.app == NO_APP, history.c.finished_at < from_now(-keep))
        )
    connection.execute(delete(pauses).where(pauses.c.app == app, pauses.c.until < now()))
    connection.execute(delete(tallies).where(tallies.c.app == app, tallies.c.minute < from_now(-_WEEK)))
    still_running = exists().where(jobs.c.seq == progress.c.seq, jobs.c.claim == progress.c.claim)
    connection.execute(delete(progress).where(~still_running))
    holds_jobs = exists().where(jobs.c.worker == workers.c.id)
    connection.execute(
        delete(workers).where(workers.c.app == app, workers.c.lost_at < from_now(-_WEEK), ~holds_jobs)
    )
    spent = (starts.c.app == app, starts.c.counts_until < now())
    edge = connection.execute(
        select(starts.c.claim, starts.c.seq)
        .where(*spent)
        .order_by(starts.c.claim, starts.c.seq)
        .offset(_BATCH)
        .limit(1)
    ).first()
    within = [] if edge is None else [tuple_(starts.c.claim, starts.c.seq) <= tuple(edge)]
    connection.execute(delete(starts).where(*spent, *within))
    return edge is not None


def bury_unknown(connection: Connection, app: str, claimant: Claimant, patience: float) -> list[Death]:
    """Jobs that have been due for `patience` seconds, with no worker that knows their task, are dead."""
    dialect = dialect_of(connection)
    overdue = [head.stream for head in dialect.heads(connection, [app, NO_APP]) if -head.wait > patience]
    if not overdue:
        return []
    known: set[tuple[str, str]] = set()
    for owner, tasks, alive in connection.execute(
        select(workers.c.app, workers.c.tasks, workers.c.lost_at > now())
    ):
        # A job with no app may be meant for a service that is down just now.
        owners = [NO_APP, owner] if alive else [NO_APP]
        known.update((each, task) for task in msgspec.json.decode(tasks) for each in owners)
    dialect.begin(connection)
    for stream in (stream for stream in overdue if (stream.app, stream.task) not in known):
        rows = connection.execute(
            select(*LIGHT_JOB_COLUMNS)
            .where(*READY_IN_STREAM, jobs.c.run_at < from_now(-patience))
            .limit(1000)
            .with_for_update(skip_locked=True),
            stream_values(stream),
        )
        if stale := [job_from(row) for row in rows]:
            dialect.take(connection, claimant, stale)
            reason = NotRegistered(
                f"No worker knew the task {stream.task!r} for {patience:g} s. Deploy it, or add that name to "
                "a task's aliases=, and retry the job."
            )
            return settle(connection, [(job, Dead(Failure.of(reason))) for job in stale])
    return []
