"""Giving rows to jobs that came through a broker. From then on they are like any other.

A message can arrive twice, so a job whose id the store already has is left out.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Executable, insert, select, union_all

from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.job import NO_QUEUE, Ending, Job, NewJob, Route, State
from potatoq_sa.store import inserting
from potatoq_sa.store.clock import now
from potatoq_sa.store.dialects import built_once, dialect_of
from potatoq_sa.store.dialects.portable import Dialect
from potatoq_sa.store.rows import stream_values
from potatoq_sa.store.tables import history, jobs
lazy from potatoq_sa.store.dialects.postgresql import adopting as postgresql

_INSERT_RUNNING = insert(jobs).values(state=State.RUNNING.value, started_at=now())
_UNSEEN_TASK = "potatoq.unseen"
_TERMINATE = '{"kwargs": {"terminate": true}}'


def made_up_seq() -> int:
    """The start of a run of numbers that neither the table's sequence nor another process will reach."""
    return -(2**48) - secrets.randbits(52)


def known(connection: Connection, ids: Collection[str]) -> set[str]:
    """One statement, so that a job on its way to history is seen in one table or the other."""
    if not ids:
        return set()
    dialect = dialect_of(connection)
    return set(connection.scalars(_in_either_table(dialect), {"ids": dialect.listed(ids)}))


@built_once
def _in_either_table(dialect: Dialect) -> Executable:
    ids = (jobs.c.id, history.c.id)
    return union_all(*(select(id).where(dialect.among_parameter(id, "ids")) for id in ids))


def unknown(connection: Connection, these: Sequence[Job]) -> list[Job]:
    taken = known(connection, [job.id for job in these])
    return [job for job in these if job.id not in taken]


def insert_claimed(connection: Connection, claimant: Claimant, new: Sequence[Job]) -> list[Job]:
    """Insert jobs that are about to run. Returns those that were no repeats, each with its `seq`."""
    if not new:
        return []
    if connection.dialect.name == "postgresql":
        seqs = postgresql.insert_claimed(connection, claimant, new)
    else:
        seqs = _insert_claimed(connection, claimant, new)
    for job in new:
        job.seq = seqs.get(job.id, 0)
    return [job for job in new if job.seq]


def _insert_claimed(connection: Connection, claimant: Claimant, new: Sequence[Job]) -> dict[str, int]:
    dialect_of(connection).begin(connection)
    if rows := [_values(claimant.worker, job) for job in unknown(connection, new)]:
        connection.execute(_INSERT_RUNNING, rows)
    ours = (jobs.c.worker == claimant.worker, jobs.c.claim == claimant.claim)
    return {row.id: row.seq for row in connection.execute(select(jobs.c.id, jobs.c.seq).where(*ours))}


def insert_ready(connection: Connection, new: Sequence[Job]) -> None:
    """By way of intake, whose lock also catches a repeat that another worker is inserting just now."""
    rows = [
        NewJob(job.id, job.stream._replace(route=Route.INTAKE), job.payload, job.meta)
        for job in unknown(connection, new)
    ]
    inserting.insert(connection, rows)


def adopt(connection: Connection, worker: int, held: Sequence[Job]) -> None:
    """Insert jobs that a process already holds. They keep their made-up `seq`, which its board shows."""
    if rows := [{"seq": job.seq, **_values(worker, job)} for job in unknown(connection, held)]:
        connection.execute(_INSERT_RUNNING, rows)


def _values(worker: int, job: Job) -> dict[str, Any]:
    own = {"id": job.id, "payload": job.payload, "meta": job.meta, "worker": worker, "claim": job.claim}
    return {**stream_values(job.stream), **own}


def revoke_unseen(connection: Connection, app: str, job_id: str, terminate: bool) -> bool:
    """Put the id in history, so that its message passes for a repeat."""
    if known(connection, [job_id]):
        return False
    times = {"finished_at": now(), "enqueued_at": now()}
    stream = {"app": app, "queue": NO_QUEUE, "task": _UNSEEN_TASK, "priority": 0}
    own = {"seq": made_up_seq(), "id": job_id, "payload": _TERMINATE if terminate else "{}", "retries": 0}
    connection.execute(insert(history).values(state=Ending.REVOKED.value, **times, **stream, **own))
    return True


def terminated_unseen(connection: Connection, ids: Collection[str]) -> set[str]:
    these = dialect_of(connection).among(history.c.id, ids)
    marked = (history.c.task == _UNSEEN_TASK, history.c.payload == _TERMINATE)
    return set(connection.scalars(select(history.c.id).where(these, *marked)))
