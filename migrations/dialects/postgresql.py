from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from alembic.operations import Operations
from sqlalchemy import Connection, Table, inspect, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateSchema, ExecutableDDLElement
from sqlalchemy.sql.compiler import DDLCompiler

# Old and new releases migrate side by side during a deploy, so this key never changes.
_LOCK_KEY = int.from_bytes(b"potatoqM")

# DDL that waits for a table makes every enqueue wait behind it.
LOCK_TIMEOUT = "5s"


class AlterTable(ExecutableDDLElement):
    def __init__(self, table: Table, change: str) -> None:
        self.table = table
        self.change = change


@compiles(AlterTable)
def _compile_alter_table(element: AlterTable, compiler: DDLCompiler, **options: Any) -> str:
    return f"ALTER TABLE {compiler.preparer.format_table(element.table)} {element.change}"


class AlterTableIfAble(AlterTable):
    """For a change that an older server, or one built without the feature, may refuse."""


@compiles(AlterTableIfAble)
def _compile_if_able(element: AlterTableIfAble, compiler: DDLCompiler, **options: Any) -> str:
    change = _compile_alter_table(element, compiler)
    unable = "syntax_error OR feature_not_supported"
    return f"DO $potatoq$ BEGIN EXECUTE $sql${change}$sql$; EXCEPTION WHEN {unable} THEN NULL; END $potatoq$"


class PostgreSQL:
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    scripts_are_atomic = True

    def __init__(self, op: Operations) -> None:
        self._op = op

    def resolve(self, schema: str | None) -> str:
        return schema or "public"

    def create_schema(self, schema: str | None) -> None:
        name = self.resolve(schema)
        # Even with IF NOT EXISTS, this needs a privilege that the owner of a schema often lacks.
        script = self._op.get_context().as_sql
        if not (name == "public" if script else inspect(self._op.get_bind()).has_schema(name)):
            self._op.execute(CreateSchema(name, if_not_exists=True))

    def in_transaction(self, connection: Connection) -> bool:
        # Each driver has its own way to tell. A local setting outlives its statement only in a transaction.
        connection.execute(text("SELECT set_config('potatoq.migrating', 'on', true)"))
        return bool(connection.scalar(text("SELECT current_setting('potatoq.migrating') = 'on'")))

    @contextmanager
    def lock(self) -> Iterator[None]:
        self._copy_setting("lock_timeout", to="potatoq.lock_timeout")
        self._op.execute("SET LOCAL lock_timeout = 0")  # waiting for another migration blocks nobody
        self._op.execute(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})")
        self._op.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")
        yield
        self._copy_setting("potatoq.lock_timeout", to="lock_timeout")  # the user's own operations follow

    def keep_empty(self, jobs: Table) -> None:
        # Waits for open enqueues, then fails on any row, at any isolation level and in a script too.
        self._op.execute(AlterTable(jobs, "ADD CONSTRAINT potatoq_downgrade_would_drop_jobs CHECK (false)"))

    def _copy_setting(self, name: str, *, to: str) -> None:
        self._op.execute(f"SELECT set_config('{to}', current_setting('{name}'), true)")
