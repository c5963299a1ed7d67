"""The locks under which keyed jobs are stamped, claimed and released. They last one short transaction."""

from collections.abc import Iterable

from sqlalchemy import Connection

from potatoq_sa.model.job import Stream
from potatoq_sa.store.dialects import dialect_of


def lock_tasks(connection: Connection, streams: Iterable[Stream]) -> None:
    for app, task in sorted({(stream.app, stream.task) for stream in streams}):
        dialect_of(connection).lock(connection, f"task {app} {task}")


def lock_shared_limits(connection: Connection, app: str, names: Iterable[str]) -> None:
    """After the task's lock, and in sorted order, or two claimers could deadlock."""
    for name in names:
        dialect_of(connection).lock(connection, f"limit {app} {name}")
