"""Time in SQL. The database's clock decides everything, so a worker's own may be wrong."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, DateTime, Dialect, Float, TypeDecorator, literal
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

SQLITE_NOW = "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"
_NOW = {
    "postgresql": "statement_timestamp()",
    "sqlite": SQLITE_NOW,
    "mysql": "(UTC_TIMESTAMP(6))",
    "mariadb": "(UTC_TIMESTAMP(6))",
}
_FROM_NOW = {
    "postgresql": "({now} + make_interval(secs => {seconds}))",
    "sqlite": "({now} + CAST({seconds} * 1000000 AS INTEGER))",
    "mysql": "({now} + INTERVAL ROUND({seconds} * 1000000) MICROSECOND)",
    "mariadb": "({now} + INTERVAL ROUND({seconds} * 1000000) MICROSECOND)",
}


class Instant(TypeDecorator[datetime]):
    """An aware UTC datetime in Python. SQLite stores microseconds since 1970, and MySQL naive UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name == "postgresql":
            return DateTime(timezone=True)
        return BigInteger() if dialect.name == "sqlite" else mysql.DATETIME(fsp=6)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | int | None:
        if value is None or dialect.name == "postgresql":
            return value
        if dialect.name == "sqlite":
            return (value - EPOCH) // MICROSECOND
        return value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | int | str | None, dialect: Dialect) -> datetime | None:
        if isinstance(value, str):  # MySQL takes a parameter for text, and so an expression that has one
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        return None if value is None else EPOCH + value * MICROSECOND


class now(FunctionElement[datetime]):
    """When this statement began."""

    type = Instant()
    inherit_cache = True


class _FromNow(FunctionElement[datetime]):
    type = Instant()
    inherit_cache = True


def from_now(seconds: float | ColumnElement[float]) -> ColumnElement[datetime]:
    return _FromNow(seconds if isinstance(seconds, ColumnElement) else literal(float(seconds), Float))


@compiles(now)
def _compile_now(element: now, compiler: SQLCompiler, **options: Any) -> str:
    return _NOW.get(compiler.dialect.name, "now()")


@compiles(_FromNow)
def _compile_from_now(element: _FromNow, compiler: SQLCompiler, **options: Any) -> str:
    name = compiler.dialect.name
    return _FROM_NOW[name].format(now=_NOW[name], seconds=f"({compiler.process(element.clauses, **options)})")
