"""Writing parcels on the caller's own connection, so that they commit with the caller's data."""

from collections.abc import Sequence

from sqlalchemy import Connection, TwoPhaseTransaction, select
from sqlalchemy.exc import DBAPIError

from potatoq_sa.enqueue import activity
from potatoq_sa.enqueue.parcel import Jobs, Parcel, merge
from potatoq_sa.enqueue.sqlite_lock import has_lock
from potatoq_sa.store.database import Database
from potatoq_sa.store.errors import is_refusal_to_write


def is_doomed(connection: Connection) -> bool:
    """Whether an error that the caller swallowed has turned the coming COMMIT into a silent rollback."""
    if connection.dialect.name != "postgresql" or not activity.met_error(connection.get_transaction()):
        return False
    try:
        connection.scalar(select(1))
    except DBAPIError as error:
        if error.connection_invalidated:
            raise
        return True
    return False


def write_early(connection: Connection, parcels: Sequence[Parcel]) -> None:
    """Waking takes a lock that silences other producers until COMMIT, so it is left for then."""
    _write(connection, parcels, wake=False)


def write_before_commit(connection: Connection, parcels: Sequence[Parcel]) -> None:
    """Whatever this leaves unwritten is to be sent after COMMIT."""
    wrote = activity.has_written(connection.get_transaction())
    if connection.dialect.name == "sqlite" and not has_lock(connection):
        return  # There is nothing to be atomic with, and a reader that turns writer may fail at once.
    try:
        _write(connection, parcels, wake=_can_wake(connection))
    except Exception as error:
        if wrote or not is_refusal_to_write(error):
            raise


def wake_before_commit(connection: Connection, parcels: Sequence[Parcel]) -> None:
    if not _can_wake(connection):
        return
    for parcel in merge(parcel for parcel in parcels if parcel.written):
        if isinstance(parcel, Jobs) and (database := parcel.database) is not None:
            with database.borrow(connection):
                parcel.wake(connection)


def _write(connection: Connection, parcels: Sequence[Parcel], *, wake: bool) -> None:
    if activity.is_read_only(connection):
        return
    by_database: dict[Database, list[Parcel]] = {}
    for parcel in parcels:
        if not parcel.written and (database := parcel.database) is not None:
            by_database.setdefault(database, []).append(parcel)
    for database, own in by_database.items():
        if not database.is_same(connection):
            continue
        with database.borrow(connection), activity.unnoticed(connection):
            for parcel in merge(own):
                parcel.write(connection, wake=wake)
        for parcel in own:
            parcel.written = True


def _can_wake(connection: Connection) -> bool:
    """PostgreSQL can't prepare a transaction that has notified."""
    return not isinstance(connection.get_transaction(), TwoPhaseTransaction)
