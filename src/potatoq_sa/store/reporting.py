"""What running workers tell onlookers: each job's progress, and tallies for charts."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from potatoq_sa.model.record import Progress
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.tables import jobs, progress, tallies


class Tally(NamedTuple):
    succeeded: int = 0
    failed: int = 0  # attempts
    lag: float = 0.0  # the longest that a due job was seen to wait


def save_progress(connection: Connection, updates: Sequence[Progress]) -> None:
    """Rows whose attempt is over are ignored by readers, and pruned later."""
    among = dialect_of(connection).among
    claims = select(jobs.c.seq, jobs.c.claim).where(among(jobs.c.seq, [each.seq for each in updates]))
    held = set(map(tuple, connection.execute(claims)))
    if current := [each for each in updates if (each.seq, each.claim) in held]:
        connection.execute(delete(progress).where(among(progress.c.seq, [each.seq for each in current])))
        connection.execute(insert(progress), [each._asdict() for each in current])


def add_tallies(connection: Connection, app: str, process: int, by_queue: Mapping[str, Tally]) -> None:
    """Each process has its own rows, so none waits for another."""
    minute: datetime = current_time(connection).replace(second=0, microsecond=0)
    ours = (tallies.c.app == app, tallies.c.minute == minute, tallies.c.process == process)
    before = {
        row.queue: Tally(row.succeeded, row.failed, row.lag)
        for row in connection.execute(select(tallies).where(*ours))
    }
    changed, added = [], []
    for queue, new in by_queue.items():
        if old := before.get(queue):
            total = Tally(old.succeeded + new.succeeded, old.failed + new.failed, max(old.lag, new.lag))
            changed.append({"of": queue, **total._asdict()})
        else:
            added.append({"app": app, "minute": minute, "queue": queue, "process": process, **new._asdict()})
    if changed:
        connection.execute(update(tallies).where(*ours, tallies.c.queue == bindparam("of")), changed)
    if added:
        connection.execute(insert(tallies), added)
