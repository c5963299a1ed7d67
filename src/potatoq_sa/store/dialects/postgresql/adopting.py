"""Giving rows to a batch of a broker's jobs, with one statement for each stream."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, Text, bindparam, cast, func, insert, literal, select
from sqlalchemy.dialects.postgresql import JSON

from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.job import Job, State, Stream
from potatoq_sa.store.clock import now
from potatoq_sa.store.tables import history, jobs

_OWN = ("id", "payload", "meta")
_SHARED = (*Stream._fields, *Claimant._fields)

# Functions in a select list advance in step.
_given = select(
    *(
        func.json_array_elements_text(cast(cast(bindparam(f"{name}s"), Text), JSON)).label(name)
        for name in _OWN
    )
).subquery("given")

# In the same statement, or a worker that froze after looking would insert a job that has since been run.
# Unlike NOT EXISTS, this leaves the planner nothing but one index probe for each job.
_is_new = [
    select(table.c.seq).where(table.c.id == _given.c.id).limit(1).scalar_subquery().is_(None)
    for table in (jobs, history)
]

_added = (
    insert(jobs)
    .from_select(
        ["state", "started_at", *_SHARED, *_OWN],
        select(
            literal(State.RUNNING.value),
            now(),
            *(bindparam(f"of_{name}", type_=jobs.c[name].type) for name in _SHARED),
            *_given.c,
        ).where(*_is_new),
    )
    .returning(jobs.c.id, jobs.c.seq)
    .cte("added")
)
_INSERT = select(cast(func.json_object_agg(_added.c.id, _added.c.seq), Text))


def insert_claimed(connection: Connection, claimant: Claimant, new: Sequence[Job]) -> dict[str, int]:
    by_stream = defaultdict(list)
    for job in new:
        by_stream[job.stream].append(job)
    seqs: dict[str, int] = {}
    for stream, peers in by_stream.items():
        shared = {**stream._asdict(), "route": int(stream.route), **claimant._asdict()}
        values = {f"of_{name}": value for name, value in shared.items()}
        for name in _OWN:
            values[f"{name}s"] = msgspec.json.encode([getattr(job, name) for job in peers]).decode()
        seqs |= msgspec.json.decode(connection.execute(_INSERT, values).scalar_one() or "{}")
    return seqs
