"""`transactional=True`: the task's writes, the jobs it enqueues and its own completion are one COMMIT."""

import logging
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from potatoq_sa import enqueue
from potatoq_sa.enqueue.internals import is_autocommit
from potatoq_sa.model.exceptions import ConfigurationError, Snooze, TransactionError
from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import Outcome, Succeeded
from potatoq_sa.store import settling
from potatoq_sa.store.database import Database
from potatoq_sa.store.errors import is_refusal_to_write
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")


class Work:
    """One attempt's transaction. In eager mode the job has no row, and so no completion to write."""

    def __init__(self, app: Potatoq, job: Job, *, asynchronous: bool) -> None:
        self._job = job
        self._database = app.database if job.claim else None
        session: Any = enqueue.open_session(asynchronous=asynchronous)
        self.session = session or _unbound_session(app.database, asynchronous)
        self._sync = getattr(self.session, "sync_session", self.session)
        self._connection: Connection | None = None
        self._completing = False
        self._stale = False

    def open(self, _: object = None) -> None:
        self._sync.begin()
        event.listen(self._sync, "before_commit", self._refuse_commit, insert=True)
        connection = self._sync.connection()
        if self._database and not self._database.is_same(connection):
            raise ConfigurationError(
                f"{self._job.stream.task} is transactional, so its session must be on the queue's database, "
                f"{self._database.name}."
            )
        if is_autocommit(connection):
            raise ConfigurationError(f"{self._job.stream.task} is transactional, but its engine autocommits.")
        # sqlite3 begins only at the first write: too late for a read, and a savepoint's release would commit.
        driver: Any = connection.connection.driver_connection
        if connection.dialect.name == "sqlite" and not driver.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        if self._database:
            with self._database.borrow(connection):
                self._database.dialect.tag(connection, self._job)
        self._connection = connection

    def _refuse_commit(self, _: object) -> None:
        if not self._completing and not self._sync.in_nested_transaction():
            raise TransactionError(
                f"{self._job.stream.task} is transactional: the worker commits when the task returns. "
                "Remove commit(), or call flush() if you need ids."
            )

    def complete(self, outcome: Outcome) -> None:
        if not isinstance(outcome, Succeeded):
            return
        self._completing = True
        self._sync.flush()
        if self._database:
            with self._database.borrow(self._sync.connection()) as connection:
                if not settling.commit_with(connection, self._job, outcome.result):
                    raise Snooze(0)  # rolls back; the claim is gone, so this outcome changes nothing
        self._sync.commit()

    async def acomplete(self, outcome: Outcome) -> None:
        await self.session.run_sync(lambda _: self.complete(outcome))

    def close(self, _: object = None) -> None:
        if self._stale and self._connection and not self._connection.closed:
            self._connection.invalidate()
        # If the connection is gone, so is the transaction, and the attempt's own outcome must stand.
        with suppress(DBAPIError, OSError), self._sync:
            self._sync.rollback()

    @contextmanager
    def excusing_the_database(self) -> Iterator[None]:
        """A deadlock or a lost connection is not the task's fault, so it runs again uncharged."""
        try:
            yield
        except (DBAPIError, PoolTimeout, OSError) as error:
            if self._database is None:
                raise
            conflict = isinstance(error, DBAPIError) and self._database.dialect.is_conflict(error)
            # After a failover, the old primary's connections stay open but refuse to write.
            self._stale = is_refusal_to_write(error)
            if not (conflict or self._stale or self._is_cut_off(error)):
                raise
            reason = " ".join(str(getattr(error, "orig", error)).split())
            log.info("%s[%s] will run again: %s", self._job.stream.task, self._job.id, reason)
            raise Snooze(random.uniform(0, 0.1 if conflict else 1)) from error

    def _is_cut_off(self, error: Exception) -> bool:
        if self._connection is None or self._connection.invalidated:
            return True
        # A failed flush or COMMIT has already given the connection back.
        return self._connection.closed and getattr(error, "connection_invalidated", False)


@contextmanager
def begin(app: Potatoq, job: Job) -> Iterator[Work]:
    work = Work(app, job, asynchronous=False)
    try:
        with work.excusing_the_database(), enqueue.in_its_scopes(work.session):
            work.open()
            yield work
    finally:
        work.close()


@asynccontextmanager
async def abegin(app: Potatoq, job: Job) -> AsyncIterator[Work]:
    work = Work(app, job, asynchronous=True)
    try:
        with work.excusing_the_database(), enqueue.in_its_scopes(work.session):
            await work.session.run_sync(work.open)
            yield work
    finally:
        await work.session.run_sync(work.close)


def _unbound_session(database: Database, asynchronous: bool) -> Any:
    """For a program that has bound no session of this kind."""
    session = (AsyncSession if asynchronous else Session)(_engine(database, asynchronous))
    enqueue.watch(session)
    return session


@cache
def _engine(database: Database, asynchronous: bool) -> Any:
    return database.dialect.application_engine(database.url, asynchronous=asynchronous)
