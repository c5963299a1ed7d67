"""Workers' heartbeats, and the rescue of jobs from those that stop sending them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Float, bindparam, insert, select, update

from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import after_loss
from potatoq_sa.store.clock import from_now, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import JOB_COLUMNS, LIGHT_JOB_COLUMNS, job_from
from potatoq_sa.store.settling import Death, Finished, settle
from potatoq_sa.store.tables import jobs, workers

_BATCH = 2000

# Built once, since they are most of what an idle worker does.
_BEAT = {"seen_at": now(), "lost_at": from_now(bindparam("lost_after", type_=Float)), "stopped": False}
_REPORT = update(workers).where(workers.c.id == bindparam("worker")).values(_BEAT)
# Workers that signed off count too: a claim that was on its way may have landed afterwards.
_SILENT = select(workers.c.id).where(workers.c.app == bindparam("app"), workers.c.lost_at < now())


class Identity(NamedTuple):
    id: int
    app: str
    name: str
    queues: Sequence[str]  # empty means every queue
    tasks: Sequence[str]
    slots: int


class Holding(NamedTuple):
    seq: int
    claim: int
    terminating: bool


def report(connection: Connection, worker: Identity, lost_after: float) -> None:
    if not connection.execute(_REPORT, {"worker": worker.id, "lost_after": float(lost_after)}).rowcount:
        lists = {name: msgspec.json.encode(getattr(worker, name)).decode() for name in ("queues", "tasks")}
        row = {**worker._asdict(), **lists, **_BEAT, "started_at": now()}
        connection.execute(insert(workers).values(row), {"lost_after": float(lost_after)})


def sign_off(connection: Connection, worker_id: int) -> None:
    connection.execute(update(workers).where(workers.c.id == worker_id).values(lost_at=now(), stopped=True))


def holdings(connection: Connection, worker_id: int) -> list[Holding]:
    rows = connection.execute(select(*jobs.c[Holding._fields]).where(jobs.c.worker == worker_id))
    return [Holding(*row) for row in rows]


def load(connection: Connection, held: Collection[Holding]) -> list[Job]:
    """The jobs that are still under those claims."""
    wanted = {(holding.seq, holding.claim) for holding in held}
    these = dialect_of(connection).among(jobs.c.seq, [seq for seq, _ in wanted])
    found = map(job_from, connection.execute(select(*JOB_COLUMNS).where(these)))
    return [job for job in found if (job.seq, job.claim) in wanted]


def take_back(connection: Connection, finished: Sequence[Finished]) -> list[Death]:
    """Settle jobs on behalf of a process that can't. If it is only frozen, it still holds row locks."""
    dialect_of(connection).end_transactions(connection, [job for job, _ in finished])
    return settle(connection, finished)


def any_running(connection: Connection, app: str, queues: Sequence[str]) -> bool:
    ours = list(connection.scalars(select(workers.c.id).where(workers.c.app == app)))
    query = select(jobs.c.seq).where(dialect_of(connection).among(jobs.c.worker, ours)).limit(1)
    return connection.scalar(query.where(jobs.c.queue.in_(queues)) if queues else query) is not None


def rescue(connection: Connection, app: str, may_judge: Callable[[], bool]) -> tuple[int, list[Death]]:
    """Return one batch of lost workers' jobs. Gives their number, and those that died of it."""
    if not (suspects := list(connection.scalars(_SILENT, {"app": app}))):
        return 0, []
    dialect = dialect_of(connection)
    if connection.scalar(select(jobs.c.seq).where(dialect.among(jobs.c.worker, suspects)).limit(1)) is None:
        return 0, []
    dialect.begin(connection)
    # Locked, so that a worker can't report between our reading its silence and acting on it.
    lost = list(connection.scalars(_SILENT.with_for_update(skip_locked=True), {"app": app}))
    if not may_judge():  # the caller may have been frozen, through an outage, since it last asked
        return 0, []
    rows = connection.execute(
        select(*LIGHT_JOB_COLUMNS).where(dialect.among(jobs.c.worker, lost)).limit(_BATCH)
    )
    stranded = [job_from(row) for row in rows]
    return len(stranded), take_back(connection, [(job, after_loss(job)) for job in stranded])
