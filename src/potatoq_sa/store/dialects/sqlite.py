"""SQLite: one writer at a time, so the write lock stands in for every other lock."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import msgspec
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    QueuePool,
    Text,
    bindparam,
    create_engine,
    event,
    func,
    select,
)
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.claims import Head, Position
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import Stream
from potatoq_sa.store.clock import EPOCH, MICROSECOND, SQLITE_NOW
from potatoq_sa.store.dialects.portable import Dialect
from potatoq_sa.store.rows import Row, stream_from, stream_values

_BUSY_MILLISECONDS = 30_000
_OUR_STATISTICS = "FROM sqlite_stat1 WHERE tbl GLOB 'potatoq_*'"
_FIRST = "ORDER BY queue, task, route, priority, run_at, seq LIMIT 1"

# With `>`, or without each `+`, SQLite would walk through the whole stream that it is meant to skip.
_HEADS = f"""
WITH RECURSIVE heads(place, seq) AS (
    SELECT key, (SELECT seq FROM potatoq_jobs WHERE state = 'ready' AND app = apps.value {_FIRST})
    FROM json_each(?) AS apps
    UNION ALL
    SELECT place, (
        SELECT seq FROM potatoq_jobs WHERE state = 'ready' AND app = last.app
        AND (queue, task, route, priority) >= (+last.queue, +last.task, +last.route, last.priority + 1)
        {_FIRST})
    FROM heads CROSS JOIN potatoq_jobs AS last USING (seq)
    ORDER BY place)
SELECT app, queue, task, route, priority, run_at, seq, run_at - {SQLITE_NOW} AS wait
FROM heads CROSS JOIN potatoq_jobs USING (seq)
"""

_LANE_FRONTS = f"""
SELECT front.seq FROM json_each(:lanes) AS lanes CROSS JOIN potatoq_jobs AS front WHERE front.seq IN (
    SELECT seq FROM potatoq_jobs INDEXED BY potatoq_jobs_lanes WHERE state = 'ready' AND app = :app
    AND queue = :queue AND task = :task AND route = :route AND priority = :priority AND lane = +lanes.value
    AND run_at <= {SQLITE_NOW} ORDER BY run_at, seq LIMIT :size)
"""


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
        if url.host:
            raise ConfigurationError(f"A SQLite URL has three slashes, as in sqlite:///{url.host}.")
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
        engine = create_engine(url, poolclass=QueuePool, isolation_level="AUTOCOMMIT", **options)
        event.listen(engine, "connect", _reset_transaction_control, insert=True)
        return engine

    def prepare(self, connection: Connection) -> None:
        notes, driver = connection.info, cast(sqlite3.Connection, connection.connection.driver_connection)
        if not notes.get("potatoq_wal"):
            with _if_unlocked(driver):
                notes["potatoq_wal"] = driver.execute("PRAGMA journal_mode = WAL").fetchall()
        _drop_statistics(driver, notes)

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

    def listed(self, values: Collection[Any]) -> str:
        return msgspec.json.encode(list(values)).decode()

    def _among(self, column: ColumnElement[Any], name: str | None, listed: object) -> ColumnElement[bool]:
        each = func.json_each(bindparam(name, listed, Text)).table_valued("value")
        return column.in_(select(each.c.value))

    def heads(self, connection: Connection, apps: Sequence[str]) -> list[Head]:
        rows = connection.exec_driver_sql(_HEADS, (self.listed(apps),))
        return [
            Head(stream_from(row), Position(EPOCH + row.run_at * MICROSECOND, row.seq), row.wait / 1e6)
            for row in rows
        ]

    def lane_fronts(self, connection: Connection, stream: Stream, sizes: Mapping[str, int]) -> list[Row]:
        seqs: list[int] = []
        for size in set(sizes.values()):  # a LIMIT can't differ from row to row
            lanes = self.listed([lane for lane in sizes if sizes[lane] == size])
            values = {**stream_values(stream), "lanes": lanes, "size": size}
            seqs += connection.exec_driver_sql(_LANE_FRONTS, values).scalars()
        return self._lock_due(connection, seqs)


@contextmanager
def _if_unlocked(driver: sqlite3.Connection) -> Iterator[None]:
    """For a write that can wait until next time. Our caller may be the one who holds the lock."""
    driver.execute("PRAGMA busy_timeout = 0")
    with suppress(sqlite3.Error):
        yield
    driver.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")


def _drop_statistics(driver: sqlite3.Connection, notes: dict[Any, Any]) -> None:
    """A queue is nearly empty when ANALYZE sees it, and SQLite would then scan it whatever it grows to."""
    if _has_statistics(driver):
        notes["potatoq_misled"] = True
        with _if_unlocked(driver):
            driver.execute(f"DELETE {_OUR_STATISTICS}")
    if notes.get("potatoq_misled") and not _has_statistics(driver):
        driver.execute("PRAGMA writable_schema = RESET")  # forgets the schema and its statistics
        notes["potatoq_misled"] = _has_statistics(driver)  # and this loads them again


def _has_statistics(driver: sqlite3.Connection) -> bool:
    try:
        return bool(driver.execute(f"SELECT 1 {_OUR_STATISTICS} LIMIT 1").fetchall())
    except sqlite3.Error:  # nobody has run ANALYZE; any other fault shows in the next statement
        return False


def _reset_transaction_control(connection: sqlite3.Connection, record: object) -> None:
    """The model's `autocommit` would keep a transaction always open, or make `commit()` do nothing."""
    connection.autocommit = True  # only this value ends the open transaction
    connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
