"""`unique`: twins that wait together are merged as one of them is claimed."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, select

from potatoq_sa.model.job import Ending, Job, State
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, job_from
from potatoq_sa.store.tables import in_state, jobs

_BATCH = 5000


def merge(connection: Connection, candidates: Sequence[Job], *, keep_last: bool) -> list[Job]:
    """The candidates that survive. Each twin seen here has committed, so the survivor will see its data."""
    chosen: dict[str, Job] = {}
    for job in candidates:
        if job.keys and job.keys.unique_key and not job.expired:
            chosen.setdefault(job.keys.unique_key, job)
    if not chosen:
        return list(candidates)
    dialect = dialect_of(connection)
    waiting = dialect.among(jobs.c.unique_key, chosen) & in_state(State.READY, State.BEHIND)
    rows = connection.execute(
        select(*LIGHT_JOB_COLUMNS)
        .where(dialect.committed(connection, waiting))
        .limit(_BATCH)
        .with_for_update()
    ).all()
    families = defaultdict(list)
    for row in rows:
        families[row.unique_key].append(job_from(row))
    losers, survivors = [], {}
    for key, twins in families.items():
        survivor = max([chosen[key], *twins], key=lambda job: job.seq) if keep_last else chosen[key]
        for twin in twins:
            if twin.seq != survivor.seq:
                losers.append(twin)
                survivors[twin.seq] = survivor.id
    depart(connection, losers, Ending.MERGED, survivors)
    # With twins left unmerged, a survivor that started now would run beside them.
    return [] if len(rows) == _BATCH else [job for job in candidates if job.seq not in survivors]
