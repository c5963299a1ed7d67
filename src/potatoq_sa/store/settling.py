"""Writing outcomes. A rescued job may be running elsewhere by now, so only its current claim may end it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Float, bindparam, func, null, select, update

from potatoq_sa.model import workflow
from potatoq_sa.model.exceptions import EncodeError
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Ending, Job, State
from potatoq_sa.model.outcomes import Again, Cancelled, Dead, Outcome, Replaced, Succeeded
from potatoq_sa.store import departing, ordering, pauses, workflows
from potatoq_sa.store.clock import Instant, from_now, now
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import Row, split_time
from potatoq_sa.store.tables import jobs

Finished = tuple[Job, Outcome]
Death = tuple[Job, Failure]

_COMMIT = (
    update(jobs)
    .where(jobs.c.seq == bindparam("job"), jobs.c.claim == bindparam("attempt"), ~jobs.c.terminating)
    .values(state=State.COMMITTED.value, result=null())
)

_RELEASE = (
    update(jobs)
    .where(jobs.c.seq == bindparam("of"))
    .values(
        worker=None,
        claim=None,
        run_at=func.coalesce(
            bindparam("due_at", type_=Instant), from_now(bindparam("due_in", type_=Float)), jobs.c.run_at
        ),
        meta=func.coalesce(bindparam("new_meta", type_=jobs.c.meta.type), jobs.c.meta),
        error=func.coalesce(bindparam("summary", type_=jobs.c.error.type), jobs.c.error),
        attempts=func.coalesce(jobs.c.attempts, "").concat(bindparam("line", type_=jobs.c.attempts.type)),
    )
)


def settle(connection: Connection, finished: Sequence[Finished]) -> list[Death]:
    """Write a batch of outcomes, and return the jobs that died. It is safe to repeat.

    A batch of plain successes is one statement, so this begins a transaction only if it needs one.
    """
    ordering.lock_orders(connection, [job for job, _ in finished if job.keys])
    finished = _without_oversized_results(connection, finished)
    setbacks = [pair for pair in finished if type(pair[1]) is not Succeeded]
    staying: list[tuple[Job, Again | Dead, Row]] = []
    if setbacks:
        finished = [pair for pair in finished if type(pair[1]) is Succeeded]
        for job, outcome, row in _still_held(connection, setbacks):
            if isinstance(outcome, Again | Dead):
                staying.append((job, outcome, row))
            elif isinstance(outcome, Replaced):
                name = workflow.name_of(job, workflow.step_in(job.meta))
                departing.replace(connection, job, outcome.inside(row.workflow, name))
            else:
                finished.append((job, outcome))
    _leave(connection, finished)
    return _stay(connection, staying)


def _without_oversized_results(connection: Connection, finished: Sequence[Finished]) -> Sequence[Finished]:
    """A result that the database refused would fail its whole batch, again and again."""
    most = dialect_of(connection).max_text_bytes(connection)
    if most is None:
        return finished
    return [
        (job, Dead(Failure.of(_oversized(most))))
        if type(outcome) is Succeeded and outcome.result and len(outcome.result.encode()) > most
        else (job, outcome)
        for job, outcome in finished
    ]


def _oversized(most: int) -> EncodeError:
    return EncodeError(
        f"The result is larger than the {most:,} bytes that the server's max_allowed_packet leaves room for. "
        "Raise that, or return an id in place of the data."
    )


def _still_held(connection: Connection, setbacks: Sequence[Finished]) -> list[tuple[Job, Outcome, Row]]:
    """Lock the rows, and let what has happened to them since overrule the worker."""
    dialect = dialect_of(connection)
    dialect.begin(connection)
    reported = {(job.seq, job.claim): (job, outcome) for job, outcome in setbacks}
    rows = connection.execute(
        select(*jobs.c["seq", "claim", "state", "revoking", "result", "started_at", "workflow"])
        .add_columns(now().label("now"))
        .where(dialect.among(jobs.c.seq, [seq for seq, _ in reported]))
        .order_by(jobs.c.seq)
        .with_for_update()
    )
    held = []
    for row in rows:
        if pair := reported.get((row.seq, row.claim)):
            job, outcome = pair
            if row.state == State.COMMITTED:
                outcome = Succeeded(row.result)
            elif row.revoking and isinstance(outcome, Again | Replaced):
                outcome = Cancelled(Ending.REVOKED)
            held.append((job, outcome, row))
    return held


def _leave(connection: Connection, finished: Sequence[Finished]) -> None:
    by_ending: defaultdict[Ending | None, list[Job]] = defaultdict(list)
    kept = by_ending[Ending.SUCCEEDED]
    results = {}
    for job, outcome in finished:
        if type(outcome) is Succeeded:
            keep = outcome.keep or (job.meta and workflow.step_in(job.meta).keep)
            (kept if keep else by_ending[None]).append(job)
            if outcome.result is not None:
                results[job.seq] = outcome.result
        elif type(outcome) is Cancelled:
            by_ending[outcome.ending].append(job)
    for ending, leaving in by_ending.items():
        succeeded = ending in (Ending.SUCCEEDED, None)
        depart(connection, leaving, ending, results if succeeded else None, succeeded=succeeded)


def _stay(connection: Connection, staying: Sequence[tuple[Job, Again | Dead, Row]]) -> list[Death]:
    if not staying:
        return []
    ordering.release_successors(connection, [job for job, _, _ in staying])
    connection.execute(
        _RELEASE, [_changes(job, outcome, row.started_at, row.now) for job, outcome, row in staying]
    )
    again = [(job, outcome) for job, outcome, _ in staying if isinstance(outcome, Again)]
    for job, outcome in again:
        if outcome.pause and isinstance(outcome.when, float):
            pauses.pause(connection, job.stream.app, outcome.pause, outcome.when)
    dialect_of(connection).wake(connection, {job.stream for job, _ in again})
    deaths = [(job, outcome.failure) for job, outcome, _ in staying if isinstance(outcome, Dead)]
    for empty_groups in workflows.after_death(connection, deaths):
        depart(connection, empty_groups.jobs, empty_groups.ending, empty_groups.results)
    return deaths


def _changes(job: Job, outcome: Again | Dead, started_at: datetime, moment: datetime) -> dict[str, Any]:
    again = outcome if isinstance(outcome, Again) else Again(0.0, outcome.failure)
    due_at, due_in = split_time(again.when)
    failure = again.failure and msgspec.structs.replace(
        again.failure, started_at=started_at, failed_at=moment
    )
    return {
        "of": job.seq,
        "state": (State.READY if again is outcome else State.DEAD).value,
        "route": int(job.stream.route.alone() if again.alone else job.stream.route),
        "retries": job.retries + again.retries,
        "crashes": job.crashes + again.crashes,
        "losses": job.losses + again.losses,
        "due_at": due_at and max(due_at, moment),
        "due_in": due_in,
        "new_meta": again.meta,
        "summary": failure and failure.summary,
        "line": failure.line() if failure else "",
    }


def commit_with(connection: Connection, job: Job, result: str | None) -> bool:
    """A transactional job's last statement. False means that the claim is lost: roll back.

    The move to history follows in a transaction of our own, whose isolation level is known.
    """
    dialect = dialect_of(connection)
    if result and (most := dialect.max_text_bytes(connection)) and len(result.encode()) > most:
        raise _oversized(most)
    done = _COMMIT.values(result=dialect.verbatim(result)) if result else _COMMIT
    return connection.execute(done, {"job": job.seq, "attempt": job.claim}).rowcount == 1
