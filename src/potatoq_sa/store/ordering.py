"""`ordered_by`: one job at a time for each key, oldest first.

A job that a claim finds out of turn is put `behind`, where later claims don't scan it. Whenever an attempt
of that key ends, the first job behind is made ready again. Both happen under the task's lock.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, ScalarSelect, or_, select, update

from potatoq_sa.model.job import Job, State
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.locks import lock_tasks
from potatoq_sa.store.tables import in_state, jobs

_other = jobs.alias("other")


def _first_of_key(*conditions: ColumnElement[bool]) -> ScalarSelect[Any]:
    # Not EXISTS, which the planner may turn into a pass over every key.
    return (
        select(_other.c.seq)
        .where(_other.c.order_key == jobs.c.order_key, *conditions)
        .order_by(_other.c.order_key, _other.c.state, _other.c.seq)  # without the key, MySQL sorts
        .limit(1)
        .scalar_subquery()
    )


_OUT_OF_TURN = or_(
    *(
        _first_of_key(in_state(state, table=_other)).is_not(None)
        for state in (State.RUNNING, State.COMMITTED)
    ),
    *(
        _first_of_key(in_state(state, table=_other)) < jobs.c.seq
        for state in (State.READY, State.BEHIND, State.DEAD)
    ),
)


def _put_behind(connection: Connection, key: str, first: int) -> None:
    # No waiting job has keys. Naming that state too keeps the planner off the index of all ready jobs.
    these = (jobs.c.order_key == key) & (jobs.c.seq >= first) & in_state(State.READY, State.WAITING)
    found = dialect_of(connection).committed(connection, these)
    connection.execute(update(jobs).where(found).values(state=State.BEHIND.value))


def _ordered(candidates: Sequence[Job]) -> list[Job]:
    return [job for job in candidates if job.keys and job.keys.order_key]


def in_turn(connection: Connection, candidates: Sequence[Job]) -> list[Job]:
    """The candidates whose turn it is. The others, and all that follow them, are put behind."""
    seqs = [job.seq for job in _ordered(candidates)]
    if not seqs:
        return list(candidates)
    early = connection.execute(
        select(jobs.c.order_key, jobs.c.seq).where(
            dialect_of(connection).among(jobs.c.seq, seqs), _OUT_OF_TURN
        )
    ).all()
    for key, first in dict(sorted(map(tuple, early), reverse=True)).items():
        _put_behind(connection, key, first)
    held = {seq for _, seq in early}
    return [job for job in candidates if job.seq not in held]


def lock_orders(connection: Connection, ending: Sequence[Job]) -> list[int]:
    ordered = _ordered(ending)
    lock_tasks(connection, (job.stream for job in ordered))
    return [job.seq for job in ordered]


def release_successors(connection: Connection, ending: Sequence[Job]) -> None:
    """Call it while the jobs still have their rows."""
    if not (seqs := lock_orders(connection, ending)):
        return
    among = dialect_of(connection).among
    successor = _first_of_key(in_state(State.BEHIND, table=_other))
    while found := set(connection.scalars(select(successor).where(among(jobs.c.seq, seqs)))) - {None}:
        connection.execute(update(jobs).where(among(jobs.c.seq, found)).values(state=State.READY.value))
        # A successor that is itself leaving passes its turn on.
        if not (seqs := list(found.intersection(job.seq for job in ending))):
            break
