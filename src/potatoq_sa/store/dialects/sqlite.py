"""SQLite: one writer at a time, so the write lock stands in for every other lock."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec
from sqlalchemy import URL, ColumnElement, Connection, Engine, QueuePool, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store.dialects.portable import Dialect

_BUSY_MILLISECONDS = 30_000


class SQLite(Dialect):
    name = "sqlite"
    drivers = ("pysqlite", "aiosqlite")
    single_writer = True
    poll_interval = 0.1

    def __init__(self, schema: str | None) -> None:
        if schema is not None:
            raise ConfigurationError(f"SQLite has no schemas. Remove schema={schema!r}.")
        super().__init__(None)

    def create_engine(self, url: URL, model: Engine | None) -> Engine:
        if url.database in (None, "", ":memory:", "file::memory:") or url.query.get("mode") == "memory":
            raise ConfigurationError(
                "An in-memory SQLite database can't be shared with a worker. Use a file, such as "
                "sqlite:///shop.db, or set task_always_eager=True in tests."
            )
        options: dict[str, Any] = {}
        if model is not None and not model.dialect.is_async:
            options["creator"] = model.pool._creator
        else:
            url = url.set(drivername="sqlite")
        return create_engine(url, poolclass=QueuePool, isolation_level="AUTOCOMMIT", **options)

    def prepare(self, connection: Connection) -> None:
        if connection.info.get("potatoq_wal"):
            return
        # The switch to WAL needs the file to itself, and our caller may be the one who holds it.
        connection.exec_driver_sql("PRAGMA busy_timeout = 0")
        with suppress(DBAPIError):
            connection.info["potatoq_wal"] = connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}").close()

    def identity(self, connection: Connection) -> object:
        _, _, path = connection.exec_driver_sql("PRAGMA database_list").all()[0]
        return os.path.realpath(path) if path else object()

    def is_missing_table(self, error: DBAPIError) -> bool:
        return "no such table" in str(error.orig)

    def is_conflict(self, error: DBAPIError) -> bool:
        return isinstance(error.orig, sqlite3.OperationalError) and "is locked" in str(error.orig)

    def _begin(self, connection: Connection) -> None:
        # A transaction that reads first can't wait for the write lock later: it fails at once.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def lock(self, connection: Connection, name: str, *, wait: bool = True) -> bool:
        self.begin(connection)
        return True

    def among(self, column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
        listed = func.json_each(msgspec.json.encode(list(values)).decode()).table_valued("value")
        return column.in_(select(listed.c.value))
