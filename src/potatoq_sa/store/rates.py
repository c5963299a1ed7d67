"""A rate limit's log of starts.

A claim reserves a start until the latest moment at which the job may begin, plus the window. Once the job
has begun, the worker shortens that. So a start never counts for too short a time, whatever delays it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, func, insert, literal, select, update

from potatoq_sa.model.job import Job
from potatoq_sa.model.limits import START_GRACE, Gate, Lane
from potatoq_sa.store.clock import from_now, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.tables import jobs, starts

_MARGIN = 0.01  # between the worker's note of a start and the task's first line


def used(connection: Connection, keys: Collection[str]) -> dict[str, tuple[int, float]]:
    """For each key, the starts that count now, and the seconds until the first of them stops counting."""
    rows = connection.execute(
        select(starts.c.rate_key, func.count(), func.min(starts.c.counts_until), now())
        .where(dialect_of(connection).among(starts.c.rate_key, keys), starts.c.counts_until > now())
        .group_by(starts.c.rate_key)
    )
    return {key: (count, (first - moment).total_seconds()) for key, count, first, moment in rows}


def reserve(connection: Connection, claimed: Sequence[Job], gate: Gate) -> None:
    rate_key = func.substr(jobs.c.lane, func.length(func.coalesce(jobs.c.concurrency_key, "")) + literal(2))
    rows = select(
        jobs.c.claim, jobs.c.seq, jobs.c.app, rate_key, from_now(START_GRACE + gate.window + _MARGIN)
    )
    seqs = [job.seq for job in claimed if job.keys and Lane.named(job.keys.lane or "").rate_key]
    these = rows.where(dialect_of(connection).among(jobs.c.seq, seqs))
    connection.execute(insert(starts).from_select(["claim", "seq", "app", "rate_key", "counts_until"], these))


def confirm(connection: Connection, begun: Sequence[tuple[Job, Gate]]) -> None:
    batches = defaultdict(list)
    for job, gate in begun:
        batches[job.claim, gate.window].append(job.seq)
    for (claim, window), seqs in batches.items():
        connection.execute(
            update(starts)
            .where(starts.c.claim == claim, dialect_of(connection).among(starts.c.seq, seqs))
            .values(counts_until=from_now(window + _MARGIN))
        )
