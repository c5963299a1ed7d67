"""Statements that go straight to psycopg, on our own connections. SQLAlchemy would cost more than they do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import psycopg
from sqlalchemy import Connection, TextClause
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.job import NewJob, Stream
from potatoq_sa.store.dialects.postgresql.connecting import OWN
from potatoq_sa.store.errors import is_refusal_to_write

_ROWS_AT_A_TIME = 100  # the server works on these while we write the next
_NUMBERED = DefaultDialect(paramstyle="numeric_dollar")


class Statement:
    """On a user's connection, which may have any driver, it goes through SQLAlchemy after all."""

    def __init__(self, clause: TextClause) -> None:
        self._clause = clause
        compiled = clause.compile(dialect=_NUMBERED)
        self.raw = str(compiled).encode()
        self._names = compiled.positiontup or []

    def rows(self, connection: Connection, values: Mapping[str, object]) -> Sequence[Any]:
        info = connection.info
        if OWN not in info:
            return connection.execute(self._clause, values).all()
        with _driver(connection) as driver:
            if (cursor := info.get("potatoq_cursor")) is None:
                cursor = info["potatoq_cursor"] = psycopg.RawCursor(driver)
                cursor.format = psycopg.pq.Format.BINARY
            return list(cursor.execute(self.raw, [values[name] for name in self._names]).fetchall())


def copy(connection: Connection, statement: bytes, stream: Stream, jobs: Sequence[NewJob]) -> None:
    """The jobs must be bare. Then no text holds a tab or a line break, and only backslashes need care."""
    app, queue, task, route, priority = stream
    prefix = f"{app}\t{queue}\t{task}\t{route:d}\t{priority}\t"
    with _driver(connection) as driver, driver.cursor() as cursor, cursor.copy(statement) as sink:
        for start in range(0, len(jobs), _ROWS_AT_A_TIME):
            lines = [f"{prefix}{job.id}\t{job.payload}\n" for job in jobs[start : start + _ROWS_AT_A_TIME]]
            sink.write("".join(lines).replace("\\", "\\\\"))
            driver.pgconn.flush()


@contextmanager
def _driver(connection: Connection) -> Iterator[psycopg.Connection[Any]]:
    driver = cast(psycopg.Connection[Any], connection.connection.dbapi_connection)
    try:
        yield driver
    except psycopg.Error as error:
        if driver.broken or is_refusal_to_write(error):
            connection.invalidate()
        raise DBAPIError(None, None, error) from error
