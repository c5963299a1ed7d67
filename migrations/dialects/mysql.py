from collections.abc import Iterator
from contextlib import contextmanager

from alembic.operations import Operations
from sqlalchemy import Connection, Table, inspect
from sqlalchemy.schema import CreateSchema

from potatoq_sa.migrations.dialects.postgresql import AlterTable

# Old and new releases migrate side by side during a deploy, so this name never changes.
_LOCK = "'potatoq migration'"
_YEAR = 365 * 86400

# DDL that waits for a table makes every enqueue wait behind it.
LOCK_TIMEOUT = 5


class MySQL:
    """Every DDL statement commits, so a step must be able to resume where it was interrupted."""

    begin = "BEGIN"
    scripts_are_atomic = True  # enough: the client stops at the first error

    def __init__(self, op: Operations) -> None:
        self._op = op
        self._is_script = op.get_context().as_sql

    def resolve(self, schema: str | None) -> str | None:
        return schema

    def create_schema(self, schema: str | None) -> None:
        if schema and (self._is_script or not inspect(self._op.get_bind()).has_schema(schema)):
            self._op.execute(CreateSchema(schema, if_not_exists=True))

    def in_transaction(self, connection: Connection) -> bool:
        """Beginning one would gain nothing."""
        return True

    @contextmanager
    def lock(self) -> Iterator[None]:
        self._op.execute(f"DO GET_LOCK({_LOCK}, {_YEAR})")
        self._op.execute("SET @potatoq_lock_wait_timeout = @@lock_wait_timeout")
        self._op.execute(f"SET lock_wait_timeout = {LOCK_TIMEOUT}")
        try:
            self._op.execute("COMMIT")  # an older snapshot would hide what the lock's last holder did
            yield
            self._op.execute("COMMIT")
        finally:
            if self._is_script or not self._op.get_bind().invalidated:
                self._op.execute("SET lock_wait_timeout = @potatoq_lock_wait_timeout")
                self._op.execute(f"DO RELEASE_LOCK({_LOCK})")

    def keep_empty(self, jobs: Table) -> None:
        # Waits for open enqueues, then fails on any row. With no name, it can be added again on a second try.
        self._op.execute(AlterTable(jobs, "ADD CHECK (task IS NULL)"))


def indexes_so_far(op: Operations, table: Table) -> set[str | None] | None:
    """What an interrupted step made of the table. None if it is missing, or lacks our comment."""
    if op.get_context().as_sql:
        return None
    database = inspect(op.get_bind())
    if not database.has_table(table.name, table.schema):
        return None
    if database.get_table_comment(table.name, table.schema)["text"] != table.kwargs["mysql_comment"]:
        return None
    return {index["name"] for index in database.get_indexes(table.name, table.schema)}
