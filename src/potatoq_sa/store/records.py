"""Looking jobs up by id."""

from collections.abc import Collection

from sqlalchemy import Connection, and_, select

from potatoq_sa.model import record
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Ending, Route, State
from potatoq_sa.model.record import Record
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import Row
from potatoq_sa.store.tables import history, jobs, progress


def look_up(connection: Connection, ids: Collection[str]) -> dict[str, Record]:
    """Ids with no record are left out. A merged job reads as its survivor."""
    among = dialect_of(connection).among
    this_attempt = and_(progress.c.seq == jobs.c.seq, progress.c.claim == jobs.c.claim)
    # The jobs table first: a job that finishes between the two reads is then seen in history.
    live = connection.execute(
        select(*jobs.c["id", "seq", "route", "state", "task", "retries", "result", "attempts"])
        .add_columns(progress.c.state.label("own_state"), progress.c.info)
        .select_from(jobs.outerjoin(progress, this_attempt))
        .where(among(jobs.c.id, ids))
    ).all()
    # A row that awaits intake may repeat an id, so any other row of that id speaks for it.
    live = sorted(live, key=lambda row: (row.route != Route.INTAKE, -row.seq))
    found = {row.id: _unfinished(row) for row in live}
    if rest := set(ids) - {row.id for row in live if row.route != Route.INTAKE}:
        ended = connection.execute(
            select(*history.c["id", "state", "task", "result"]).where(among(history.c.id, rest))
        ).all()
        merged = {row.id: row.result for row in ended if row.state == Ending.MERGED}
        found |= {row.id: _finished(row) for row in ended if row.id not in merged}
        survivors = look_up(connection, set(merged.values())) if merged else {}
        found |= {id: survivors[survivor] for id, survivor in merged.items() if survivor in survivors}
    return found


def _unfinished(row: Row) -> Record:
    match row.state:
        case State.COMMITTED:
            return Record(record.SUCCESS, row.task, row.result)
        case State.RUNNING:
            return Record(row.own_state or record.STARTED, row.task, row.info)
        case State.DEAD:
            return Record(record.FAILURE, row.task, failure=_last_failure(row))
        case _ if row.retries:
            return Record(record.RETRY, row.task, failure=_last_failure(row))
        case _:
            return Record(record.PENDING, row.task)


def _last_failure(row: Row) -> Failure | None:
    failures = Failure.all_in(row.attempts)
    return failures[-1] if failures else None


def _finished(row: Row) -> Record:
    if row.state == Ending.SUCCEEDED:
        return Record(record.SUCCESS, row.task, row.result)
    return Record(record.REVOKED, row.task, reason=row.state)
