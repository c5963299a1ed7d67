"""The whole cluster at a glance: queues, workers, errors and recent activity."""

from collections import Counter
from datetime import timedelta

import msgspec
from sqlalchemy import Connection, Subquery, case, func, select, union_all

from potatoq_sa.model.filters import Filter
from potatoq_sa.model.job import NO_APP, State
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.model.views import Count, ErrorGroup, Minute, QueueView, WorkerView
from potatoq_sa.store import browsing, pauses
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.clock import from_now, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import Row
from potatoq_sa.store.shelves import Shelves, error_type
from potatoq_sa.store.tables import in_state, jobs, tallies, workers

CAP = 10_000
_MOST_DEAD = 20_000
_MOST_VARIETY = 3  # messages of one task and type that are still listed apart
_GONE_FOR = 3600.0  # seconds for which a worker is still listed


def queues(connection: Connection, app: str, declared: set[str]) -> list[QueueView]:
    shelves = Shelves(connection, app)
    alive = [worker for worker in roster(connection, app) if worker.state == "alive"]
    paused = pauses.in_force(connection, app)
    running: Counter[str] = Counter()
    for (_, queue), held in held_jobs(connection, app).items():
        running[queue] += held
    latest = _latest_dead(app)
    by_queue = connection.execute(select(latest.c.queue, func.count()).group_by(latest.c.queue))
    dead = Counter({row[0]: row[1] for row in by_queue})
    lags: dict[str, float] = {}
    for head in shelves.heads:
        lags[head.stream.queue] = max(lags.get(head.stream.queue, 0.0), -float(head.wait))
    names = {*declared, *lags, *running, *dead, *(queue for worker in alive for queue in worker.queues)}
    names |= {pause.name for pause in paused if pause.kind == "queue"}
    ready, scheduled = (
        browsing.count_by_queue(connection, shelf, CAP)
        for shelf in shelves.matching(Filter(("ready", "scheduled")))
    )
    return [
        QueueView(
            name,
            ready.get(name, Count(0)),
            scheduled.get(name, Count(0)),
            running[name],
            Count(dead[name], capped=dead.total() >= _MOST_DEAD),
            lags.get(name, 0.0),
            Pause("queue", name) in paused,
            any(worker.serves(name) for worker in alive),
        )
        for name in sorted(names)
    ]


def roster(connection: Connection, app: str | None) -> list[WorkerView]:
    """The app's recent workers, or with None those of every app. The live ones come first."""
    ours = [] if app is None else [workers.c.app == app]
    rows = connection.execute(
        select(workers, (workers.c.lost_at > now()).label("alive")).where(
            *ours, workers.c.lost_at > from_now(-_GONE_FOR)
        )
    )
    found = [
        WorkerView(
            row.id,
            row.name,
            "stopped" if row.stopped else "alive" if row.alive else "lost",
            msgspec.json.decode(row.queues),
            msgspec.json.decode(row.tasks),
            row.slots,
            row.started_at,
            row.seen_at,
        )
        for row in rows
    ]
    return sorted(found, key=lambda worker: (worker.state, worker.name, worker.started_at))


def held_jobs(connection: Connection, app: str) -> dict[tuple[int, str], int]:
    """How many jobs each worker holds of each queue."""
    ours = list(connection.scalars(select(workers.c.id).where(workers.c.app == app)))
    rows = connection.execute(
        select(jobs.c.worker, jobs.c.queue, func.count())
        .where(dialect_of(connection).among(jobs.c.worker, ours))
        .group_by(jobs.c.worker, jobs.c.queue)
    )
    return {(worker, queue): held for worker, queue, held in rows}


def running_on(connection: Connection, worker: int, limit: int) -> list[Row]:
    query = select(*browsing.view_columns(jobs)).where(jobs.c.worker == worker)
    return list(connection.execute(query.order_by(jobs.c.started_at).limit(limit)))


def errors(connection: Connection, app: str, limit: int) -> list[ErrorGroup]:
    dead = _latest_dead(app)
    kind = error_type(dead.c.error)
    messages = (
        select(dead.c.task, dead.c.error, kind.label("kind"), func.count().label("size"))
        .add_columns(func.min(dead.c.run_at).label("earliest"), func.max(dead.c.run_at).label("latest"))
        .add_columns(func.count().over(partition_by=(dead.c.task, kind)).label("variety"))
        .group_by(dead.c.task, dead.c.error)
        .subquery()
    )
    # Messages that hold an id or a time would each make a group of one, and hide the size of the fault.
    heading = case((messages.c.variety > _MOST_VARIETY, messages.c.kind), else_=messages.c.error)
    size, latest = func.sum(messages.c.size), func.max(messages.c.latest)
    rows = connection.execute(
        select(messages.c.task, func.max(messages.c.error), func.count(), size, func.sum(size).over())
        .add_columns(func.min(messages.c.earliest), latest)
        .group_by(messages.c.task, heading)
        .order_by(size.desc(), latest.desc())
        .limit(limit)
    )
    return [
        ErrorGroup(task, error or "", variety, Count(int(number), capped=seen >= _MOST_DEAD), first, last)
        for task, error, variety, number, seen, first, last in rows
    ]


def _latest_dead(app: str) -> Subquery:
    each = (
        select(*jobs.c["queue", "task", "error", "run_at"])
        .where(in_state(State.DEAD), jobs.c.app == owner)
        .order_by(jobs.c.run_at.desc())
        .limit(_MOST_DEAD)
        .subquery()
        for owner in (app, NO_APP)
    )
    return union_all(*map(select, each)).subquery()


def activity(connection: Connection, app: str, minutes: int, queue: str | None) -> list[Minute]:
    this_minute = current_time(connection).replace(second=0, microsecond=0)
    span = [this_minute - timedelta(minutes=ago) for ago in reversed(range(minutes))]
    rows = connection.execute(
        select(tallies.c.minute, func.sum(tallies.c.succeeded), func.sum(tallies.c.failed))
        .add_columns(func.max(tallies.c.lag))
        .where(tallies.c.app == app, tallies.c.minute >= span[0])
        .where(*([] if queue is None else [tallies.c.queue == queue]))
        .group_by(tallies.c.minute)
    )
    busy = {minute: Minute(minute, int(good), int(bad), lag) for minute, good, bad, lag in rows}
    return [busy.get(minute) or Minute(minute) for minute in span]
