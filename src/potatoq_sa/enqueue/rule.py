"""The rule: a job waits for the COMMIT of a transaction that has something to lose, and else goes now."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, NestedTransaction, inspect
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import greenlet_spawn

from potatoq_sa.enqueue import activity, outbox, recent, sending, sources
from potatoq_sa.enqueue.call_site import CallSite
from potatoq_sa.enqueue.connection_hold import ConnectionHold, can_execute
from potatoq_sa.enqueue.holders import Stake, highest_stake, is_open_transaction, outer_connection
from potatoq_sa.enqueue.internals import added_objects, is_autocommit, is_over, links_of
from potatoq_sa.enqueue.parcel import Change, Destination, Jobs, Parcel, describe
from potatoq_sa.enqueue.watching import Watch, default_bind
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import NewJob
from potatoq_sa.store.database import Database


class Hold(Enum):
    AUTO = auto()  # in a transaction that was begun explicitly, has changes, or is committing
    ALWAYS = auto()  # in any open transaction
    NEVER = auto()


def enqueue(
    destination: Destination, jobs: Sequence[NewJob], *, hold: Hold = Hold.AUTO, using: object = None
) -> None:
    if jobs:
        _place(Jobs(destination, jobs), hold, using)


async def aenqueue(
    destination: Destination, jobs: Sequence[NewJob], *, hold: Hold = Hold.AUTO, using: object = None
) -> None:
    await greenlet_spawn(enqueue, destination, jobs, hold=hold, using=using)


def write(database: Database, change: Callable[[Connection], None], *, using: object = None) -> None:
    """Make any other change to the store by the same rule. In a session, it runs just before COMMIT."""
    _place(Change(database, change), Hold.AUTO, using)


def current_connection(database: Database) -> Connection | None:
    """The connection that sees the jobs which are not committed yet, for test helpers."""
    sessions = recent.sessions()
    if (holding := _of_holding_session(sessions, database)) is not None:
        return holding
    root = highest_stake(sessions, Stake.EXPLICIT)
    own = [] if root is None else [link.connection for link in links_of(root)]
    outer = _outer_transaction(sessions)
    for connection in own if outer is None else [outer[1], *own]:
        if database.is_same(connection):
            ConnectionHold.of(connection).write_waiting(in_sqlite_savepoint=True)
            return connection
    return None


def _of_holding_session(sessions: Sequence[Session], database: Database) -> Connection | None:
    """With no outer connection, a session's jobs would get no rows until a COMMIT that may never come."""
    for session in sessions:
        hold = Watch.of(session).hold
        # Rows written inside a savepoint would vanish with it, even those of jobs from before it.
        if not (hold and hold.parcels and session.is_active) or session.in_nested_transaction():
            continue
        if isinstance(default_bind(session), Engine) and database.is_same(connection := session.connection()):
            outbox.write_early(connection, hold.parcels)
            return connection
    return None


def warn_if_unflushed(task_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Some argument is None. It may be the id of an object that has none yet."""
    keyless = (
        type(instance).__name__
        for session in recent.sessions()
        for instance in added_objects(session)
        if None in inspect(instance, raiseerr=True).mapper.primary_key_from_instance(instance)
    )
    if (model := next(keyless, None)) is not None:
        given = [f"argument {position + 1}" for position, value in enumerate(args) if value is None]
        given += [f"argument {name!r}" for name, value in kwargs.items() if value is None]
        CallSite.here().warn(
            f"{task_name} was given None as {' and '.join(given)}, and a new {model} has no id yet. "
            "If you meant to pass its id, call session.flush() first."
        )


def _place(parcel: Parcel, hold: Hold, using: object) -> None:
    target = None if using is None else _unwrap(using)
    if hold is Hold.NEVER or (isinstance(target, Connection) and is_autocommit(target)):
        return sending.send_now(parcel)
    if isinstance(target, Connection):
        parcel.locate()
        return ConnectionHold.of(target).add(parcel)

    sessions = recent.sessions() if target is None else [target]
    if target is not None and not target.in_transaction():
        target.begin()
    needed = Stake.AUTOCOMMIT if hold is Hold.ALWAYS else Stake.EXPLICIT if target is None else Stake.READS
    root = highest_stake(sessions, needed)
    if root is not None and _hold(root, parcel):
        return None
    if (outer := _outer_transaction(sessions)) is not None:
        return _send_into_outer(*outer, parcel)
    sending.send_now(parcel)
    return _warn_if_a_write_follows(sessions, parcel)


def _unwrap(using: object) -> Session | Connection:
    if isinstance(using, scoped_session | async_scoped_session):
        using = using()
    if isinstance(using, AsyncSession):
        return using.sync_session
    if isinstance(using, AsyncConnection) and using.sync_connection is not None:
        return using.sync_connection
    if isinstance(using, Session | Connection):
        return using
    raise ConfigurationError(
        f"using= takes a session or an open connection, not {type(using).__name__}. "
        "Pass the one whose transaction the task should follow."
    )


def _hold(root: SessionTransaction, parcel: Parcel) -> bool:
    parcel.locate()
    session = root.session
    outer = outer_connection(session)
    if outer is not None and can_execute(outer) and session.is_active:
        # Asking the session for it makes the session send any savepoints that it has put off.
        ConnectionHold.of(session.connection({"bind": outer})).add(parcel)
        return True
    watched = Watch.of(session)
    with watched.lock:
        if session.get_transaction() is not root or is_over(root):  # another thread has just ended it
            return False
        watched.hold_for(root).add(parcel)
    return True


def _outer_transaction(sessions: Sequence[Session]) -> tuple[Session | None, Connection] | None:
    for session in sessions:
        if (connection := outer_connection(session)) is not None:
            return session, connection
    return next(((None, bind) for bind in sources.bound_connections() if is_open_transaction(bind)), None)


def _send_into_outer(session: Session | None, connection: Connection, parcel: Parcel) -> None:
    """The session has nothing to lose, but what it committed earlier is part of an outer transaction."""
    parcel.locate()
    ConnectionHold.of(connection).add(parcel)
    root = None if session is None else session.get_transaction()
    if root is None:
        return
    savepoints = (
        link.transaction for link in links_of(root) if isinstance(link.transaction, NestedTransaction)
    )
    if any(savepoint.is_active for savepoint in savepoints):
        # Closing the session will roll its savepoint back, and this job must survive that.
        Watch.of(root.session).hold_for(root).sent_in_savepoint.append((connection, parcel))


def _warn_if_a_write_follows(sessions: Sequence[Session], parcel: Parcel) -> None:
    if (root := highest_stake(sessions, Stake.READS)) is None:
        return
    message = (
        f"Sent {describe([parcel])} before this transaction's first write, so a rollback can't take it back. "
        "Use `with Session.begin():`, or enqueue after the write."
    )
    for link in links_of(root):
        activity.on_next_write(link.connection, partial(CallSite.here().warn, message))
