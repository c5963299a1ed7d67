"""SQLite has one write lock. Waiting for it is a deadlock if the waiter is the one who must release it."""

import os

from sqlalchemy import URL, Connection

from potatoq_sa.enqueue import activity, recent
from potatoq_sa.enqueue.ending import Ending
from potatoq_sa.enqueue.internals import links_of
from potatoq_sa.enqueue.parcel import Parcel


def blocker_of(parcel: Parcel, *, besides: Connection | None = None) -> Ending | None:
    """The transaction of this thread, loop or request that has the lock which the parcel needs."""
    for ending in _nearby_writers():
        connection = ending.connection
        # Not `has_lock`: SQLite won't answer for a connection while it waits for the lock on another thread.
        if ending.over or not ending.keeps_lock or connection is besides:
            continue
        if connection.closed or connection.invalidated:
            continue
        database = parcel.database
        if database is None or not database.dialect.single_writer:
            return None
        # By name: a probe would need a connection that another task may be in the middle of using.
        if _file_of(connection.engine.url) == _file_of(database.url):
            return ending
    return None


def has_lock(connection: Connection) -> bool:
    ending = Ending.existing(connection)
    return ending is not None and ending.wants_lock and activity.sqlite_has_begun(connection)


def _file_of(url: URL) -> str:
    return os.path.realpath((url.database or "").removeprefix("file:"))


def _nearby_writers() -> list[Ending]:
    writers = list(activity.this_thread.sqlite_writers)
    # A request's session may have written on another thread of a pool.
    for session in (*recent.sessions(), *activity.this_thread.steered_sqlite_sessions):
        if (root := session.get_transaction()) is not None:
            writers += filter(None, (Ending.existing(link.connection) for link in links_of(root)))
    return writers
