"""Following a bound session through SQLAlchemy's events. Other sessions pass these listeners untouched."""

import threading
from functools import partial
from typing import Any
from weakref import WeakSet, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction

from potatoq_sa.enqueue import activity, recent
from potatoq_sa.enqueue.internals import links_of
from potatoq_sa.enqueue.session_hold import SessionHold

_KEY = "_potatoq_watch"

used_engines: WeakSet[Engine] = WeakSet()


class Watch:
    """What we know of one session's current transaction."""

    __slots__ = ("committing", "hold", "lock", "reference")

    def __init__(self, session: Session) -> None:
        self.reference = ref(session)
        self.lock = threading.RLock()  # delay() may come from another thread while the transaction ends
        self.hold: SessionHold | None = None
        self.committing: SessionTransaction | None = None

    @staticmethod
    def of(session: Session) -> Watch:
        known: Watch | None = session.__dict__.get(_KEY)
        if known is None:
            known = session.__dict__[_KEY] = Watch(session)
            if (root := session.get_transaction()) is not None:
                for link in links_of(root):
                    activity.note_user(link.connection, known.reference)
        return known

    def hold_for(self, root: SessionTransaction) -> SessionHold:
        if self.hold is None:
            self.hold = SessionHold(root)
            vars(root)["close"] = partial(self._close, root)
        return self.hold

    def _close(self, root: SessionTransaction, *args: Any, **kwargs: Any) -> None:
        """SQLAlchemy sends no closing event if giving back a connection fails or is cancelled."""
        try:
            type(root).close(root, *args, **kwargs)
        finally:
            if root.session.get_transaction() is not root:
                vars(root).pop("close", None)
                if (hold := self.hold) is not None and hold.root is root:
                    _on_end(root.session, root)


def watch(session: Any) -> None:
    """Treat one `Session` or `AsyncSession` as bound, and as the most recently used."""
    recent.touch(Watch.of(getattr(session, "sync_session", session)).reference)


def default_bind(session: Session) -> Engine | Connection | None:
    # Flask-SQLAlchemy raises RuntimeError outside an application context.
    try:
        return session.get_bind()
    except UnboundExecutionError, RuntimeError:
        return None


def _hold_of(session: Session) -> SessionHold | None:
    watched: Watch | None = session.__dict__.get(_KEY)
    if watched is None:
        return None
    with watched.lock:  # another thread may be making it
        return watched.hold


def _on_use(session: Session, _: Any) -> None:
    if (watched := session.__dict__.get(_KEY)) is not None:
        recent.touch(watched.reference)


def _on_connect(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    if (watched := session.__dict__.get(_KEY)) is not None:
        activity.note_user(connection, watched.reference, begins=transaction.parent is None)
        if connection.engine not in used_engines:
            used_engines.add(connection.engine)
        if watched.hold is not None:
            watched.hold.follow_connections()


def _before_commit(session: Session) -> None:
    if (watched := session.__dict__.get(_KEY)) is None or session.in_nested_transaction():
        return
    watched.committing = session.get_transaction()
    # With nothing but jobs to commit, connect all the same: then a failure is the caller's to see.
    if watched.hold is not None and not links_of(watched.hold.root) and default_bind(session) is not None:
        session.connection()


def _after_commit(session: Session) -> None:
    if (hold := _hold_of(session)) is None:
        return
    if (savepoint := session.get_nested_transaction()) is not None:
        hold.release(savepoint)
    else:
        hold.committed = True


def _after_rollback(session: Session) -> None:
    if (hold := _hold_of(session)) is None:
        return
    if (savepoint := session.get_nested_transaction()) is not None:
        hold.end_savepoint(savepoint)  # now, so that jobs of its `except` block are not buried under it
    else:
        hold.failed = True


def _on_end(session: Session, transaction: SessionTransaction) -> None:
    if (watched := session.__dict__.get(_KEY)) is None:
        return
    if transaction.parent is not None:
        if transaction.nested and watched.hold is not None:
            watched.hold.end_savepoint(transaction)
        return
    with watched.lock:
        hold, watched.hold = watched.hold, None
        watched.committing = None
    if hold is not None:
        hold.end()


# First in line, so that the state is right when one of the user's listeners calls delay().
event.listen(Session, "after_transaction_create", _on_use, insert=True)
event.listen(Session, "after_attach", _on_use, insert=True, raw=True)
event.listen(Session, "after_begin", _on_connect, insert=True)
event.listen(Session, "before_commit", _before_commit, insert=True)
event.listen(Session, "after_commit", _after_commit, insert=True)
event.listen(Session, "after_rollback", _after_rollback, insert=True)
event.listen(Session, "after_transaction_end", _on_end, insert=True)
