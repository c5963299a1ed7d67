"""The queue's database: our own small pool, and the way to borrow a user's connection."""

import asyncio
import logging
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import URL, Connection, Engine, exc, func, make_url, select
from sqlalchemy.util import await_only

from potatoq_sa.model.exceptions import ConfigurationError, OperationalError, SchemaError
from potatoq_sa.model.urls import without_password
from potatoq_sa.store import tables
from potatoq_sa.store.dialects import OPTION, dialect_for
from potatoq_sa.store.dialects.portable import UNBEGUN, Listener

log = logging.getLogger("potatoq_sa")

_CONFLICT_PATIENCE = 10.0
_databases: WeakSet[Database] = WeakSet()


class Database:
    def __init__(self, source: str | URL | Engine, schema: str | None = None) -> None:
        self._model = source if isinstance(source, Engine) else None
        self.url = _url_of(source)
        self.name = without_password(self.url)
        self.dialect = dialect_for(self.url, schema)
        self.schema = self.dialect.schema
        self._options: dict[str, Any] = {OPTION: self.dialect, "schema_translate_map": {None: self.schema}}
        self.engine = self.dialect.create_engine(self.url, self._model)
        self.engine.update_execution_options(**self._options)
        self._schema_checked = False
        self._sameness: WeakKeyDictionary[Engine, bool] = WeakKeyDictionary()
        self._waiting: dict[int, tuple[float, int | None]] = {}
        _databases.add(self)

    def transaction[T, *Ts](
        self, work: Callable[[Connection, *Ts], T], *args: *Ts, check_schema: bool = True
    ) -> T:
        """Call `work(connection, *args)` in one transaction. It is called again after a deadlock."""
        return self._run(work, args, begin=True, check_schema=check_schema)

    def autocommit[T, *Ts](self, work: Callable[[Connection, *Ts], T], *args: *Ts) -> T:
        """The same without BEGIN, for reads, single statements and work that begins when it must."""
        return self._run(work, args, begin=False, check_schema=True)

    def _run[T](self, work: Callable[..., T], args: tuple[Any, ...], *, begin: bool, check_schema: bool) -> T:
        thread = threading.get_ident()
        started = time.monotonic()
        while True:
            try:
                with self.engine.connect() as connection:
                    self.dialect.prepare(connection)
                    self._waiting[thread] = (time.monotonic(), self.dialect.socket_of(connection))
                    try:
                        connection.info[UNBEGUN] = True
                        if check_schema and not self._schema_checked:
                            self._check_schema(connection)
                        if begin:
                            self.dialect.begin(connection)
                        result = work(connection, *args)
                        connection.commit()
                        return result
                    finally:
                        self._waiting.pop(thread, None)
            except exc.DBAPIError as error:
                if not self.dialect.is_conflict(error) or time.monotonic() - started > _CONFLICT_PATIENCE:
                    raise self._explain(error) from error
                time.sleep(random.uniform(0, 0.02))
            except exc.TimeoutError as error:
                raise OperationalError(f"Every connection to {self.name} stayed busy.") from error

    @contextmanager
    def borrow(self, connection: Connection) -> Iterator[Connection]:
        """Make a user's connection fit for store functions. Their transaction stays theirs to end."""
        before = connection.get_execution_options()
        connection.execution_options(**self._options)
        try:
            if not self._schema_checked:
                self._check_schema(connection)
            yield connection
        except exc.DBAPIError as error:
            if self.dialect.is_missing_table(error):
                raise self._explain(error) from error
            raise
        finally:
            connection.execution_options(**{name: before.get(name) for name in self._options})

    def is_same(self, connection: Connection) -> bool:
        """Whether a user's connection reaches this database, perhaps by another name or through a pooler."""
        engine = connection.engine
        if engine not in self._sameness:
            try:
                self._sameness[engine] = self._compare(connection)
            except OperationalError:
                return False  # theirs is up and ours is down; ask again next time
            if not self._sameness[engine]:
                log.warning(
                    "%s is not the queue's database (%s), so its jobs are sent just after COMMIT.",
                    without_password(engine.url),
                    self.name,
                )
        return self._sameness[engine]

    def _compare(self, connection: Connection) -> bool:
        url = connection.engine.url
        if connection.engine is self._model:
            return True
        if url.get_backend_name() not in (self.dialect.name, *self.dialect.aliases):
            return False
        if url.host and url.database and _place(url) == _place(self.url):
            return True
        probe = partial(self._run, self.dialect.identity, (), begin=False, check_schema=False)
        # An AsyncSession's event loop must not wait for our connection.
        ours = await_only(asyncio.to_thread(probe)) if connection.dialect.is_async else probe()
        return ours == self.dialect.identity(connection)

    def listen(self) -> Listener | None:
        try:
            return self.dialect.listen(self.engine)
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise OperationalError(f"Can't listen on {self.name}: {error}") from error

    def hang_up(self, *, after: float, thread: int | None = None) -> None:
        """Break the calls that have waited this long, for a reply that a proxy may have swallowed."""
        for caller, (since, descriptor) in list(self._waiting.items()):
            if descriptor is not None and time.monotonic() - since > after and thread in (None, caller):
                with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as line:
                    line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.engine.dispose()

    def _check_schema(self, connection: Connection) -> None:
        step = connection.scalar(select(func.max(tables.version.c.step))) or 0
        # A newer schema only adds to this one, so old code may run beside new during a deploy.
        if step < tables.SCHEMA_VERSION:
            raise self._schema_error(f"are at step {step}, and this release needs {tables.SCHEMA_VERSION}")
        self._schema_checked = True

    def _explain(self, error: exc.DBAPIError) -> Exception:
        if self.dialect.is_missing_table(error):
            return self._schema_error("don't exist")
        reason = " ".join(str(error.orig).split()[:60])
        return OperationalError(f"The queue's database {self.name} failed: {reason}")

    def _schema_error(self, fault: str) -> SchemaError:
        return SchemaError(
            f"The queue's tables in {self.name} {fault}. Run `potatoq-sa -A module:app migrate`, "
            "or with Alembic, `alembic revision --autogenerate` and `alembic upgrade head`."
        )


def _url_of(source: str | URL | Engine) -> URL:
    if isinstance(source, Engine):
        return source.url
    try:
        url = make_url(source)
    except exc.ArgumentError, ValueError:
        # Not echoed: in a malformed URL there is no telling which part is the password.
        raise ConfigurationError(
            "The database URL can't be read. Write it as postgresql://user:password@host:5432/name or "
            "sqlite:///path.db, with any special character in the password percent-encoded."
        ) from None
    if "@" in (url.host or ""):
        raise ConfigurationError("The database URL has an @ in its password. Write that as %40.")
    return url.set(drivername="postgresql") if url.get_backend_name() == "postgres" else url


def _place(url: URL) -> tuple[object, ...]:
    return (url.host, url.port, url.database, url.query)


def _forget_parents_connections() -> None:
    for database in _databases:
        database.engine.dispose(close=False)
        database._waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_connections)
