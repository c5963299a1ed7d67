"""The one way out of the jobs table."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection

from potatoq_sa.model import workflow
from potatoq_sa.model.job import Ending, Job, NewJob
from potatoq_sa.store import gathering, inserting, ordering, workflows
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.workflows import Departure


def depart(
    connection: Connection,
    leaving: Sequence[Job],
    ending: Ending | None,
    results: Mapping[int, str] | None = None,
    *,
    succeeded: bool = False,
) -> Collection[int]:
    """Move jobs to history, or with no ending delete them. Returns the `seq` of those that left.

    The jobs that wait for them are released after a success, and otherwise revoked. `succeeded` marks a
    success that keeps no history.
    """
    first = Departure(leaving, ending, results or {}, succeeded or ending is Ending.SUCCEEDED)
    left, following = _leave(connection, first, Ending.REVOKED)
    queue = deque(following)  # not recursion: a workflow may be any number of steps deep
    while queue:
        departure = queue.popleft()
        # An errback that was never needed leaves no history, nor do the steps after it.
        queue += _leave(connection, departure, departure.ending and Ending.REVOKED)[1]
    return left


def replace(connection: Connection, job: Job, successors: Sequence[NewJob]) -> None:
    """Swap a locked job for a workflow whose last step has its id. Whatever waited for it goes on waiting."""
    _remove(connection, [job], None, {})
    inserting.insert(connection, successors, wake=False)
    inserting.wake(connection, successors)


def _leave(
    connection: Connection, departure: Departure, orphans_ending: Ending | None
) -> tuple[Collection[int], list[Departure]]:
    leaving, ending, results, succeeded = departure
    # By `seq`, since a batch may hold two attempts at one job.
    in_workflows = {job.seq: job for job in leaving if job.meta and workflow.is_step(job.meta)}
    if not in_workflows:
        return _remove(connection, leaving, ending, results), []
    dialect_of(connection).begin(connection)
    steps = [(job, workflow.step_in(job.meta)) for job in in_workflows.values()]
    groups = [job.id for job, step in steps if step.members]
    if not succeeded:
        results = {**results, **gathering.last_counts(connection, groups)}
    left = _remove(connection, leaving, ending, results)
    if len(left) < len(leaving):
        steps = [(job, step) for job, step in steps if job.seq in left]
    gathering.forget(connection, groups)
    if succeeded:
        return left, list(workflows.after_success(connection, steps, results))
    return left, list(workflows.after_loss(connection, steps, orphans_ending))


def _remove(
    connection: Connection, leaving: Sequence[Job], ending: Ending | None, results: Mapping[int, str]
) -> Collection[int]:
    if not leaving:
        return ()
    ordering.release_successors(connection, leaving)
    return dialect_of(connection).remove(connection, leaving, ending, results)
