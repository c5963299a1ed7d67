from contextlib import AbstractContextManager, nullcontext

from alembic.operations import Operations
from sqlalchemy import Connection, Table


class SQLite:
    """A transaction that writes holds the whole file, which is all the locking we need."""

    begin = "BEGIN IMMEDIATE"
    scripts_are_atomic = False  # the sqlite3 shell carries on after an error

    def __init__(self, op: Operations) -> None:
        pass

    def resolve(self, schema: str | None) -> None:
        """There are no schemas. Ignoring the name lets one history serve PostgreSQL and SQLite."""

    def create_schema(self, schema: str | None) -> None:
        pass

    def in_transaction(self, connection: Connection) -> bool:
        driver = connection.connection.driver_connection
        return driver is not None and bool(driver.in_transaction)

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def keep_empty(self, jobs: Table) -> None:
        pass
