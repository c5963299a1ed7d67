"""Which transaction, if any, has a claim on a new job."""

from collections.abc import Sequence
from enum import IntEnum

from sqlalchemy import Connection
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from potatoq_sa.enqueue import activity
from potatoq_sa.enqueue.internals import adds_or_deletes, is_autocommit, is_over, links_of, modified_objects
from potatoq_sa.enqueue.watching import Watch, default_bind


class Stake(IntEnum):
    """How much a session's transaction has to lose. The highest wins, then the most recent."""

    NONE = 0  # there is none, or its fate is settled
    AUTOCOMMIT = 1
    READS = 2
    EXPLICIT = 3
    WRITES = 4


def highest_stake(sessions: Sequence[Session], at_least: Stake) -> SessionTransaction | None:
    best, to_beat = None, at_least - 1
    for session in sessions:
        root = session.get_transaction()
        if root is not None and (stake := _stake_of(root)) > to_beat:
            if stake is Stake.WRITES:
                return root
            best, to_beat = root, stake
    return best


def outer_connection(session: Session) -> Connection | None:
    """The connection whose transaction the session has joined, or will join with its next statement."""
    root = session.get_transaction()
    if root is not None and (links := links_of(root)):
        bind = next((link.connection for link in links if link.joined), None)
        return bind if is_open_transaction(bind) else None
    default = default_bind(session)
    if isinstance(default, Connection) and session.join_transaction_mode != "control_fully":
        return default if is_open_transaction(default) else None
    return None


def is_open_transaction(connection: Connection | None) -> bool:
    return connection is not None and connection.in_transaction() and not is_autocommit(connection)


def _stake_of(root: SessionTransaction) -> Stake:
    if is_over(root):
        return Stake.NONE
    session = root.session
    if Watch.of(session).committing is root:
        return Stake.WRITES
    connections = [link.connection for link in links_of(root)]
    transactional = [connection for connection in connections if not is_autocommit(connection)]
    if connections and not transactional:
        return Stake.WRITES if _has_pending_changes(session) else Stake.AUTOCOMMIT
    if any(map(activity.session_has_written, transactional)) or _has_pending_changes(session):
        return Stake.WRITES
    explicit = root.origin is SessionTransactionOrigin.BEGIN or session.in_nested_transaction()
    return Stake.EXPLICIT if explicit else Stake.READS


def _has_pending_changes(session: Session) -> bool:
    return adds_or_deletes(session) or any(map(session.is_modified, modified_objects(session)))
