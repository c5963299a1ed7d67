"""The statements that differ from one database to the next."""

from functools import lru_cache
from typing import cast

from sqlalchemy import URL, Connection

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store.dialects.portable import Dialect
lazy from potatoq_sa.store.dialects.mysql import MySQL
lazy from potatoq_sa.store.dialects.postgresql import PostgreSQL
lazy from potatoq_sa.store.dialects.sqlite import SQLite

OPTION = "potatoq_dialect"

built_once = lru_cache(maxsize=16)
"""For a function from a dialect to a busy statement. Building one takes longer than running it."""


def dialect_of(connection: Connection) -> Dialect:
    """The dialect of a connection that `Database` opened or borrowed."""
    return cast(Dialect, connection.get_execution_options()[OPTION])


def dialect_for(url: URL, schema: str | None) -> Dialect:
    match url.get_backend_name():
        case "postgresql":
            return PostgreSQL(schema)
        case "sqlite":
            return SQLite(schema)
        case "mysql" | "mariadb":
            return MySQL(schema or url.database or None)
        case other:
            raise ConfigurationError(
                f"The queue can't live in a {other!r} database. "
                "Use a postgresql://, mysql:// or sqlite:/// URL."
            )
