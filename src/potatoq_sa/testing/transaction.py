"""Working inside the test's transaction, where its uncommitted jobs and data are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine
from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from potatoq_sa import enqueue
from potatoq_sa.enqueue import activity, sources
from potatoq_sa.enqueue.connection_hold import ConnectionHold
from potatoq_sa.enqueue.internals import is_autocommit
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store import rehearsing
from potatoq_sa.store.database import Database

_NEEDS_AWAIT = (
    "This test's transaction is async. Await jobs.aassert_enqueued(), jobs.aassert_none(), "
    "jobs.aenqueued() or jobs.adrain()."
)


class Transaction:
    """If the test has none open, each piece of work is committed on a connection of our own."""

    def __init__(self, database: Database) -> None:
        self._database = database
        try:
            self._connection = enqueue.current_connection(database)
        except MissingGreenlet:
            raise ConfigurationError(_NEEDS_AWAIT) from None
        self._is_async = self._connection is not None and self._connection.dialect.is_async
        if self._is_async and not in_greenlet():
            raise ConfigurationError(_NEEDS_AWAIT)

    def run[T, *Ts](self, work: Callable[[Connection, *Ts], T], *args: *Ts) -> T:
        if in_greenlet() and not self._is_async:  # held jobs reach a sync connection only outside one
            return await_only(_on_the_loop(partial(self.run, work, *args)))
        if self._connection is None:
            return self._database.transaction(work, *args)
        _write_held(self._connection)
        with self._database.borrow(self._connection), activity.unnoticed(self._connection):
            return work(self._connection, *args)

    @contextmanager
    def shared_with_tasks(self) -> Iterator[None]:
        """New sessions join the transaction, in savepoints, so a task's rollback undoes only its own."""
        before = [(source.options, dict(source.options)) for source in sources.bound]
        for source in sources.bound:
            if self._connection and (bind := source.bind()) and bind.engine is self._connection.engine:
                source.options.update(_joining(source.options.get("bind"), self._connection))
        try:
            # Or the job would count as using the test's session, and close that as it ends.
            with activity.unnoticed(self._connection) if self._connection else nullcontext():
                yield
        finally:
            for options, saved in before:
                options.clear()
                options.update(saved)


@contextmanager
def sqlite_savepoints() -> Iterator[None]:
    """Make them behave as on other databases, so that the usual rolled-back fixture leaves nothing."""

    def begin(connection: Connection, *_: object) -> None:
        if connection.dialect.name == "sqlite" and not (
            is_autocommit(connection) or activity.sqlite_has_begun(connection)
        ):
            with activity.unnoticed(connection):
                rehearsing.begin_for_real(connection)

    def write(connection: Connection, *_: object) -> None:
        """A savepoint's jobs get their rows late, and the next savepoint would hide them."""
        # `of` would add a listener to a connection in the middle of this very event.
        if connection.dialect.name == "sqlite" and any(
            isinstance(v, ConnectionHold) for v in vars(connection).values()
        ):
            _write_held(connection)

    event.listen(Engine, "savepoint", begin)
    event.listen(Engine, "release_savepoint", write)
    try:
        yield
    finally:
        event.remove(Engine, "savepoint", begin)
        event.remove(Engine, "release_savepoint", write)


def _write_held(connection: Connection) -> None:
    ConnectionHold.of(connection).write_waiting(in_sqlite_savepoint=True)


def _joining(bind: object, connection: Connection) -> dict[str, Any]:
    options: dict[str, Any] = {"join_transaction_mode": "create_savepoint"}
    if isinstance(bind, AsyncEngine):
        options["bind"] = AsyncConnection(bind, connection)
    elif bind is connection.engine:
        options["bind"] = connection
    return options


async def _on_the_loop[T](call: Callable[[], T]) -> T:
    return call()
