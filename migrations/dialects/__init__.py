"""How each database keeps a migration safe. What the tables look like is up to the steps."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from alembic.operations import Operations
from sqlalchemy import Connection, Table

from potatoq_sa.migrations.dialects.mysql import MySQL
from potatoq_sa.migrations.dialects.postgresql import PostgreSQL
from potatoq_sa.migrations.dialects.sqlite import SQLite


class Dialect(Protocol):
    begin: str
    scripts_are_atomic: bool

    def resolve(self, schema: str | None) -> str | None:
        """Where the tables live, given what the user named."""

    def create_schema(self, schema: str | None) -> None:
        """Create it if it is missing."""

    def in_transaction(self, connection: Connection) -> bool:
        """Whether DDL sent now could be rolled back."""

    def lock(self) -> AbstractContextManager[None]:
        """Keep other migrations out."""

    def keep_empty(self, jobs: Table) -> None:
        """Make sure that no job gets in between counting them and dropping the table."""


DIALECTS: dict[str, Callable[[Operations], Dialect]] = {
    "postgresql": PostgreSQL,
    "sqlite": SQLite,
    "mysql": MySQL,
    "mariadb": MySQL,
}
