"""The one way out of the jobs table."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection

from potatoq_sa.model.job import Ending, Job
from potatoq_sa.store import ordering
from potatoq_sa.store.dialects import dialect_of


def depart(
    connection: Connection,
    leaving: Sequence[Job],
    ending: Ending | None,
    results: Mapping[int, str] | None = None,
) -> Collection[int]:
    """Move jobs to history, or with no ending delete them. Returns the `seq` of those that left."""
    if not leaving:
        return ()
    ordering.release_successors(connection, leaving)
    return dialect_of(connection).remove(connection, leaving, ending, results or {})
