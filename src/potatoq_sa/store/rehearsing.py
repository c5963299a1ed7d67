"""What tests need and workers don't: every queued job at once, and a clock that can be put forward."""

from datetime import timedelta

from sqlalchemy import Connection, bindparam, func, select, update

from potatoq_sa.model.job import NO_APP, Job, State
from potatoq_sa.store.clock import now
from potatoq_sa.store.rows import JOB_COLUMNS, job_from
from potatoq_sa.store.tables import in_state, jobs, pauses, starts

_QUEUED = in_state(State.READY, State.WAITING, State.BEHIND)
_DEADLINES = (jobs.c.run_at, jobs.c.expires_at, pauses.c.until, starts.c.counts_until)


def begin_for_real(connection: Connection) -> None:
    """SQLite's driver sends no BEGIN before a savepoint, whose RELEASE would then be a COMMIT."""
    connection.exec_driver_sql("BEGIN")


def queued(connection: Connection, app: str) -> list[Job]:
    query = select(*JOB_COLUMNS).where(jobs.c.app.in_([app, NO_APP]), _QUEUED).order_by(jobs.c.seq)
    return [job_from(row) for row in connection.execute(query)]


def seconds_until_change(connection: Connection, app: str) -> float | None:
    """Until the next job is due or expires, a pause ends or a rate limit opens."""
    waits = []
    for column in _DEADLINES:
        ours = column.table.c.app.in_([app, NO_APP])
        first, moment = connection.execute(select(func.min(column), now()).where(ours, column > now())).one()
        waits += [(first - moment).total_seconds()] if first else []
    return min(waits, default=None)


def pass_time(connection: Connection, app: str, seconds: float) -> None:
    """The database's clock can't be moved, so everything that waits for it is moved back instead."""
    for column in _DEADLINES:
        table = column.table
        key = list(table.primary_key)
        rows = connection.execute(
            select(column, *key).where(table.c.app.in_([app, NO_APP]), column.is_not(None))
        )
        moves = [
            {
                column.name: moment - timedelta(seconds=seconds),
                **{f"of_{k.name}": v for k, v in zip(key, of, strict=True)},
            }
            for moment, *of in rows
        ]
        if moves:
            connection.execute(update(table).where(*(k == bindparam(f"of_{k.name}") for k in key)), moves)
