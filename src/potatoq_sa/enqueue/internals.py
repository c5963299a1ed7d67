"""What SQLAlchemy knows but has no public name for.

On a new release, check this file, `ending.py` and `Watch._close`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, NestedTransaction, Transaction
from sqlalchemy.orm import Session, SessionTransaction
from sqlalchemy.orm import session as session_module
from sqlalchemy.orm.session import SessionTransactionState

_SETTLED = tuple(SessionTransactionState[name] for name in ("DEACTIVE", "COMMITTED", "CLOSED"))


class Link(NamedTuple):
    """A session's use of one connection."""

    connection: Connection
    transaction: Transaction
    commits: bool
    closes: bool

    @property
    def joined(self) -> bool:
        """Whether the real COMMIT belongs to someone outside the session."""
        return not self.commits or isinstance(self.transaction, NestedTransaction)


def links_of(root: SessionTransaction) -> list[Link]:
    return [*map(Link._make, dict.fromkeys(tuple(root._connections.values())))]


def is_committing(transaction: SessionTransaction) -> bool:
    """Whether it is past its last flush. A failed COMMIT leaves it so."""
    return transaction._state is SessionTransactionState.PREPARED


def is_over(transaction: SessionTransaction) -> bool:
    """Whether its fate is settled. `is_active` is also false while it connects, and during COMMIT."""
    if is_committing(transaction):
        return not all(link.transaction.is_active for link in links_of(transaction))
    return transaction._state in _SETTLED


def is_autocommit(connection: Connection) -> bool:
    if connection.closed or connection.invalidated:
        return False
    pooled = connection.connection
    ask_mysql = getattr(pooled.driver_connection, "get_autocommit", None)
    asked_of_driver = (
        ask_mysql() if ask_mysql else getattr(pooled.dbapi_connection, "autocommit", None) is True
    )
    return asked_of_driver or connection._is_autocommit_isolation()


def asks_for_row_locks(statement: Any) -> bool:
    return getattr(statement, "_for_update_arg", None) is not None


def adds_or_deletes(session: Session) -> bool:
    """`session.new` and its kin copy every object, which makes a loop of add and delay quadratic."""
    return bool(session._new or session._deleted)


def added_objects(session: Session) -> Iterator[Any]:
    yield from reversed(tuple(session._new.values()))


def modified_objects(session: Session) -> Iterator[object]:
    return (
        instance for state in tuple(session.identity_map._modified) if (instance := state.obj()) is not None
    )


def live_sessions() -> list[Session]:
    return list(session_module._sessions.values())
