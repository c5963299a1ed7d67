"""Looking jobs up by id."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Integer,
    Table,
    and_,
    case,
    func,
    literal_column,
    select,
)

from potatoq_sa.model import record, workflow
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Ending, Members, Route, State
from potatoq_sa.model.record import Record
from potatoq_sa.model.workflow import GROUP_TASK, Counts
from potatoq_sa.store.dialects import built_once, dialect_of
from potatoq_sa.store.dialects.portable import Dialect
from potatoq_sa.store.rows import Row
from potatoq_sa.store.tables import history, in_state, jobs, progress

_dead = jobs.alias("dead")
_DEAD_IN_WORKFLOW = (_dead.c.workflow == jobs.c.workflow, in_state(State.DEAD, table=_dead))
_ANY_DEATH = (
    select(_dead.c.seq)
    .where(*_DEAD_IN_WORKFLOW)
    .order_by(_dead.c.workflow, _dead.c.state)  # keeps the planner off the index of all dead jobs
    .limit(1)
)
_DEATH_NEARBY = case((in_state(State.WAITING), _ANY_DEATH.scalar_subquery())).label("death_nearby")


@built_once
def _live(dialect: Dialect) -> Executable:
    this_attempt = and_(progress.c.seq == jobs.c.seq, progress.c.claim == jobs.c.claim)
    return (
        select(*jobs.c["id", "seq", "route", "state", "task", "retries", "result", "attempts"])
        .add_columns(_group_meta(jobs), _DEATH_NEARBY)
        .add_columns(progress.c.state.label("own_state"), progress.c.info)
        .select_from(jobs.outerjoin(progress, this_attempt))
        .where(dialect.among_parameter(jobs.c.id, "ids"))
    )


@built_once
def _ended(dialect: Dialect) -> Executable:
    columns = (*history.c["id", "state", "task", "result"], _group_meta(history))
    return select(*columns).where(dialect.among_parameter(history.c.id, "ids"))


def look_up(connection: Connection, ids: Collection[str]) -> dict[str, Record]:
    """Ids with no record are left out. A merged job reads as its survivor."""
    if not ids:
        return {}
    dialect = dialect_of(connection)
    # The jobs table first: a job that finishes between the two reads is then seen in history.
    live = connection.execute(_live(dialect), {"ids": dialect.listed(ids)}).all()
    # A row that awaits intake may repeat an id, so any other row of that id speaks for it.
    live = sorted(live, key=lambda row: (row.route != Route.INTAKE, -row.seq))
    held_up = _held_up(connection, [row.seq for row in live if row.death_nearby is not None])
    found = {
        row.id: (held_up.get(row.seq) or _unfinished(row))._replace(members=_members(row)) for row in live
    }
    if rest := set(ids) - {row.id for row in live if row.route != Route.INTAKE}:
        ended = connection.execute(_ended(dialect), {"ids": dialect.listed(rest)}).all()
        merged = {row.id: row.result for row in ended if row.state == Ending.MERGED}
        found |= {row.id: _finished(row) for row in ended if row.id not in merged}
        survivors = look_up(connection, set(merged.values()))
        found |= {id: survivors[survivor] for id, survivor in merged.items() if survivor in survivors}
    return found


def _held_up(connection: Connection, waiting: Collection[int]) -> dict[int, Record]:
    """A waiting step reads as failed for as long as a job that it depends on is dead."""
    if not waiting:
        return {}
    among = dialect_of(connection).among
    steps = select(*jobs.c["seq", "task", "workflow", "meta"])
    stuck = connection.execute(steps.where(among(jobs.c.seq, waiting))).all()
    deaths = defaultdict(list)
    for name in {row.workflow for row in stuck}:
        in_workflow = steps.where(jobs.c.workflow == name, in_state(State.DEAD))
        for row in connection.execute(in_workflow.order_by(jobs.c.workflow, jobs.c.state)):
            deaths[name].append((row.seq, workflow.step_in(row.meta)))
    causes = {}
    for row in stuck:
        step = workflow.step_in(row.meta)
        if cause := next((seq for seq, dead in deaths[row.workflow] if workflow.holds_up(dead, step)), None):
            causes[row.seq] = cause
    why = select(jobs.c.seq, jobs.c.attempts).where(among(jobs.c.seq, set(causes.values())))
    failures = {seq: _last_failure(attempts) for seq, attempts in connection.execute(why)}
    return {
        row.seq: Record(record.FAILURE, row.task, failure=failures[causes[row.seq]])
        for row in stuck
        if causes.get(row.seq) in failures
    }


def _group_meta(table: Table) -> ColumnElement[Any]:
    return case((table.c.task == GROUP_TASK, table.c.meta)).label("meta")


def _members(row: Row) -> Members | None:
    return workflow.step_in(row.meta).members


def _unfinished(row: Row) -> Record:
    match row.state:
        case State.COMMITTED:
            return Record(record.SUCCESS, row.task, row.result)
        case State.RUNNING:
            return Record(row.own_state or record.STARTED, row.task, row.info)
        case State.DEAD:
            return Record(record.FAILURE, row.task, failure=_last_failure(row.attempts))
        case _ if row.retries:
            return Record(record.RETRY, row.task, failure=_last_failure(row.attempts))
        case _:
            return Record(record.PENDING, row.task)


def _last_failure(attempts: str | None) -> Failure | None:
    failures = Failure.all_in(attempts)
    return failures[-1] if failures else None


def _finished(row: Row) -> Record:
    if row.state == Ending.SUCCEEDED:
        return Record(record.SUCCESS, row.task, row.result, members=_members(row))
    return Record(record.REVOKED, row.task, reason=row.state, members=_members(row))


def counts(connection: Connection, group: str) -> Counts:
    """One query, whether the group is unfinished or in history. A group with no record has no members."""
    names_it = _dead.c.meta.contains(msgspec.json.encode(group).decode(), autoescape=True)
    failed = select(func.count()).select_from(_dead).where(*_DEAD_IN_WORKFLOW, names_it).scalar_subquery()
    unfinished = select(jobs.c.meta, jobs.c.pending, failed, jobs.c.result).where(
        jobs.c.id == group, jobs.c.task == GROUP_TASK
    )
    early_count = case((history.c.state != Ending.SUCCEEDED.value, history.c.result))
    zero = literal_column("0", Integer)
    ended = select(history.c.meta, zero, zero, early_count).where(
        history.c.id == group, history.c.task == GROUP_TASK
    )
    for meta, pending, dead, succeeded in connection.execute(unfinished.union_all(ended)).all():
        size = workflow.step_in(meta).size
        return Counts(size, size - pending if succeeded is None else int(succeeded), min(dead, pending))
    return Counts(0, 0, 0)
