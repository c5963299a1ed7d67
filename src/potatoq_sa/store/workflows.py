"""Jobs that wait for other jobs. Each rule runs in the transaction that ends the job they wait for.

Only the transaction that removes a row sees that job leave, so each step is released exactly once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Float, bindparam, case, update

from potatoq_sa.model import workflow
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Ending, Job, State, Step
from potatoq_sa.store import gathering
from potatoq_sa.store.clock import from_now
from potatoq_sa.store.dialects import built_once, dialect_of
from potatoq_sa.store.dialects.portable import Dialect
from potatoq_sa.store.row_locking import LockInBatches
from potatoq_sa.store.rows import job_from
from potatoq_sa.store.tables import in_state, jobs

Steps = Sequence[tuple[Job, Step]]


class Departure(NamedTuple):
    """Jobs that are to leave the table in the same way."""

    jobs: Sequence[Job]
    ending: Ending | None
    results: Mapping[int, str]
    succeeded: bool = False


class _Waiting(NamedTuple):
    job: Job
    step: Step
    after_id: str


_DUE = from_now(bindparam("delay", type_=Float))
_RELEASE = update(jobs).values(
    state=State.READY.value,
    input=bindparam("given", type_=jobs.c.input.type),
    run_at=case((jobs.c.run_at > _DUE, jobs.c.run_at), else_=_DUE),
)
_RELEASE_ONE = _RELEASE.where(jobs.c.seq == bindparam("of"))


def after_success(connection: Connection, steps: Steps, results: Mapping[int, str]) -> Iterator[Departure]:
    """Release what waited for these jobs. Yields the jobs that must leave in their turn."""
    given = {workflow.name_of(job, step): results.get(job.seq) for job, step in steps if step.awaited}
    for followers in _followers(connection, steps):
        released, needless = [], []
        for job, step, after_id in followers:
            if step.is_errback:
                needless.append(job)
            else:
                released.append((job, step, workflow.input_after_success(step, given[after_id])))
        yield Departure(needless, None, {})
        yield _release(connection, released)
    complete, joined, oversized = gathering.gather(connection, steps, results)
    yield Departure(complete, Ending.SUCCEEDED, joined, succeeded=True)
    yield from after_death(connection, oversized)


def after_loss(connection: Connection, steps: Steps, ending: Ending | None) -> Iterator[Departure]:
    """These jobs left with no result, so whatever waits for them would wait for ever."""
    for orphans in _followers(connection, steps):
        yield Departure([orphan.job for orphan in orphans], ending, {})
    groups = gathering.lock(connection, {step.group for _, step in steps if step.group})
    yield Departure([job for job, _ in groups], ending, {})


def after_death(connection: Connection, deaths: Sequence[tuple[Job, Failure]]) -> Iterator[Departure]:
    """Release the errbacks that still wait. All else stays, so that a retry resumes the workflow."""
    causes = {id: death for death in reversed(deaths) for id in workflow.step_in(death[0].meta).errbacks}
    for errbacks in _waiting(connection, "id", causes):
        yield _release(
            connection,
            [(job, step, workflow.input_after_death(step, *causes[job.id])) for job, step, _ in errbacks],
        )


def _followers(connection: Connection, steps: Steps) -> Iterator[list[_Waiting]]:
    names = [workflow.name_of(job, step) for job, step in steps if step.awaited]
    return _waiting(connection, "after_id", names)


def _waiting(connection: Connection, column: str, names: Collection[str]) -> Iterator[list[_Waiting]]:
    if not names:
        return
    dialect = dialect_of(connection)
    for rows in _waiting_by(dialect, column).run(connection, {"names": dialect.listed(names)}):
        yield [_Waiting(job := job_from(row), workflow.step_in(job.meta), row.after_id) for row in rows]


@built_once
def _waiting_by(dialect: Dialect, column: str) -> LockInBatches:
    these = dialect.among_parameter(jobs.c[column], "names") & in_state(State.WAITING)
    return LockInBatches(these, jobs.c.after_id)


def _release(connection: Connection, released: Sequence[tuple[Job, Step, str | None]]) -> Departure:
    """Returns the empty groups among them, which have nothing to run."""
    dialect = dialect_of(connection)
    alike = defaultdict(list)
    for job, step, given in released:
        if not step.members:
            alike[given, step.delay].append(job.seq)
    singles = []
    for (given, delay), seqs in alike.items():
        values = {"given": given, "delay": delay}
        if len(seqs) == 1:
            singles.append({"of": seqs[0], **values})
        else:
            connection.execute(_RELEASE.where(dialect.among(jobs.c.seq, seqs)), values)
    if singles:
        connection.execute(_RELEASE_ONE, singles)
    dialect.wake(connection, {job.stream for job, step, _ in released if not step.members})
    empty = [job for job, step, _ in released if step.members]
    return Departure(empty, Ending.SUCCEEDED, {job.seq: "[]" for job in empty}, succeeded=True)
