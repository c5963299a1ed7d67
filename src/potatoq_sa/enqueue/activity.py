"""What each open transaction has done so far. Importing this module starts the listening.

These are dialect events: any connection event would slow down every statement of its engine.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, ref

from sqlalchemy import Connection, Engine, Transaction, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from potatoq_sa.enqueue import recent
from potatoq_sa.enqueue.effects import Effect, effect_of
from potatoq_sa.enqueue.ending import Ending
from potatoq_sa.enqueue.internals import asks_for_row_locks, is_autocommit
from potatoq_sa.store import mysql_errors
from potatoq_sa.store.mysql_errors import Code

_USER = "_potatoq_user"
_USER_WROTE = "_potatoq_user_wrote"
_ON_WRITE = "_potatoq_on_write"

_wrote: WeakSet[Transaction] = WeakSet()
_read_only: WeakSet[Transaction] = WeakSet()
_met_error: WeakSet[Transaction] = WeakSet()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.sqlite_writers: WeakSet[Ending] = WeakSet()
        # They work on other threads, but can't reach their COMMIT unless this thread's event loop runs.
        self.steered_sqlite_sessions: WeakSet[Session] = WeakSet()


this_thread = _ThreadState()


def has_written(transaction: Transaction | None) -> bool:
    return transaction in _wrote


def met_error(transaction: Transaction | None) -> bool:
    return transaction in _met_error


def is_read_only(connection: Connection) -> bool:
    by_option = connection.get_execution_options().get("postgresql_readonly", False)
    return by_option or connection.get_transaction() in _read_only


def sqlite_has_begun(connection: Connection) -> bool:
    """Whether SQLite itself is in a transaction. Its driver puts BEGIN off until the first write."""
    return bool(getattr(connection.connection.driver_connection, "in_transaction", False))


def _sqlite_will_begin(connection: Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    return driver.isolation_level is not None and not is_autocommit(connection)


def note_user(connection: Connection, session: ref[Session], *, begins: bool = False) -> None:
    """Statements on this connection now count as a use of that session."""
    notes = connection.__dict__
    notes[_USER] = session
    if begins:
        notes[_ON_WRITE] = None
        notes[_USER_WROTE] = False


def session_has_written(connection: Connection) -> bool:
    """Unlike `has_written`, this leaves out what an outer transaction wrote before the session joined it."""
    return bool(vars(connection).get(_USER_WROTE))


def on_next_write(connection: Connection, callback: Callable[[], None]) -> None:
    vars(connection)[_ON_WRITE] = callback


@contextmanager
def unnoticed(connection: Connection) -> Iterator[None]:
    """Our own writes must not make it look as if the user's session had written."""
    notes = vars(connection)
    before = {name: notes.pop(name, None) for name in (_USER, _USER_WROTE, _ON_WRITE)}
    try:
        yield
    finally:
        notes.update(before)


def _see_statement(cursor: Any, sql: Any, *rest: Any) -> None:
    """This runs for every statement of the process: keep the path of a read short."""
    context = rest[-1]
    connection = context.root_connection
    if (session := connection.__dict__.get(_USER)) is not None:
        recent.touch(session)
    if not isinstance(sql, str):
        sql = _as_text(sql, connection)
    effect = Effect.WRITES if context.is_crud else effect_of(sql)
    if effect is not None:
        _note(connection, effect, context)
    elif asks_for_row_locks(context.invoked_statement):  # SQLite's SQL doesn't show it
        _note_write(connection)


def _as_text(sql: Any, connection: Connection) -> str:
    """`exec_driver_sql` passes on whatever the driver takes, such as bytes or psycopg's `Composed`."""
    if hasattr(sql, "as_string"):
        return str(sql.as_string(connection.connection.driver_connection))
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)


def _note(connection: Connection, effect: Effect, context: Any) -> None:
    if effect is Effect.FORBIDS_WRITES:
        _add(_read_only, connection)
        return
    if connection.dialect.name == "sqlite":
        # Hook its end now. When a job comes to need that, another task's COMMIT may be under way.
        ending = Ending.of(connection)
        ending.wants_lock = True
        context.potatoq_had_begun = had_begun = sqlite_has_begun(connection)
        ending.keeps_lock = had_begun or effect is Effect.LOCKS_DATABASE or _sqlite_will_begin(connection)
        this_thread.sqlite_writers.add(ending)
    if effect is Effect.WRITES:
        _note_write(connection)


def _note_write(connection: Connection) -> None:
    _add(_wrote, connection)
    vars(connection)[_USER_WROTE] = True
    if (callback := vars(connection).pop(_ON_WRITE, None)) is not None:
        callback()


def _see_error(context: ExceptionContext) -> None:
    connection = context.connection
    if connection is None or context.is_disconnect:
        return
    _add(_met_error, connection)
    if (ending := Ending.existing(connection)) is not None and _undid_everything(context, connection):
        for callback in ending.if_undone:
            callback()


def _undid_everything(context: ExceptionContext, connection: Connection) -> bool:
    """Whether the database rolled back by itself, and will take what follows as a new transaction."""
    if connection.dialect.name not in mysql_errors.BACKENDS:
        return getattr(context.execution_context, "potatoq_had_begun", False) and not sqlite_has_begun(
            connection
        )
    code = mysql_errors.code_of(context.original_exception)
    if code == Code.LOCK_TIMEOUT:
        return bool(connection.exec_driver_sql("SELECT @@innodb_rollback_on_timeout").scalar())
    return code in (Code.DEADLOCK, Code.CHANGED_SINCE_SNAPSHOT)


def _add(transactions: WeakSet[Transaction], connection: Connection) -> None:
    if (transaction := connection.get_transaction()) is not None:
        transactions.add(transaction)


for _name in ("do_execute", "do_executemany", "do_execute_no_params"):
    event.listen(Engine, _name, _see_statement, insert=True)
event.listen(Engine, "handle_error", _see_error, insert=True)
