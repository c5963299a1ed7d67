"""Moving one database from one step to another, live or as a `--sql` script."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import Column, Connection, Integer, MetaData, Table, func, inspect, select

from potatoq_sa.migrations.dialects import DIALECTS
from potatoq_sa.migrations.steps import STEPS
from potatoq_sa.model.exceptions import SchemaError


class MigrationRefused(SchemaError, CommandError):
    """Also a CommandError, which Alembic prints without a traceback."""


def upgrade_to_latest(connection: Connection, schema: str | None) -> None:
    Migration(MigrationContext.configure(connection), schema).upgrade(0, len(STEPS))


class Migration:
    """A live database says which step it is at. Only a script has to trust `from_`."""

    def __init__(self, context: MigrationContext, schema: str | None) -> None:
        if context.dialect.name not in DIALECTS:
            raise MigrationRefused(
                f"potatoq_sa has no tables for {context.dialect.name}. Use one of: {', '.join(DIALECTS)}."
            )
        self._op = Operations(context)
        self._connection = None if context.as_sql else context.connection
        self._dialect = DIALECTS[context.dialect.name](self._op)
        self.schema = self._dialect.resolve(schema)
        metadata = MetaData(schema=self.schema)
        self._jobs = Table("potatoq_jobs", metadata)
        self._version = Table("potatoq_version", metadata, Column("step", Integer))

    def uses(self, schema: str | None) -> bool:
        return self._dialect.resolve(schema) == self.schema

    def applied(self, assumed: int = 0) -> int:
        if self._connection is None:
            return assumed
        if not inspect(self._connection).has_table(self._version.name, self.schema):
            return 0
        return self._connection.scalar(select(func.max(self._version.c.step))) or 0

    def upgrade(self, from_: int, to: int) -> None:
        _check_range("upgrade", from_, to)
        with self._alone():
            applied = self.applied(assumed=from_)
            if applied == 0:
                self._dialect.create_schema(self.schema)
            for number in range(applied + 1, to + 1):
                STEPS[number - 1].upgrade(self._op, self.schema)
                self._record(number)

    def downgrade(self, from_: int, to: int) -> None:
        _check_range("downgrade", to, from_)
        with self._alone():
            applied = self.applied(assumed=from_)
            _check_known(applied)
            if applied and to == 0:
                self._refuse_to_drop_jobs()
            for number in range(applied, to, -1):
                STEPS[number - 1].downgrade(self._op, self.schema)
                if number > 1:  # undoing step 1 drops the record
                    self._record(number - 1)

    def _record(self, step: int) -> None:
        """In this order, the highest step on record is right even if no transaction joins the statements."""
        number, recorded = self._op.inline_literal(step), self._version.c.step
        self._op.execute(self._version.delete().where(recorded == number))
        self._op.execute(self._version.insert().values(step=number))
        self._op.execute(self._version.delete().where(recorded != number))

    def _refuse_to_drop_jobs(self) -> None:
        if self._connection is None:
            if not self._dialect.scripts_are_atomic:
                raise MigrationRefused(
                    "A script for this database can't stop itself from dropping queued jobs. "
                    "Run the downgrade without --sql."
                )
        elif count := self._connection.scalar(select(func.count()).select_from(self._jobs)):
            raise MigrationRefused(
                f"This downgrade would drop {count} unfinished or dead job(s). Let a worker finish them, "
                f"or discard them with DELETE FROM {self._jobs.fullname}, and run it again."
            )
        self._dialect.keep_empty(self._jobs)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._transaction(), self._dialect.lock():
            yield

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Half a step could be neither finished nor undone, so begin where the caller's driver hasn't."""
        if self._connection is None or self._dialect.in_transaction(self._connection):
            yield
            return
        self._op.execute(self._dialect.begin)
        try:
            yield
        except BaseException:
            self._op.execute("ROLLBACK")
            raise
        self._op.execute("COMMIT")


def _check_range(direction: str, older: int, newer: int) -> None:
    if not 0 <= older < newer:
        example = "from_=0, to=1" if direction == "upgrade" else "from_=1, to=0"
        raise MigrationRefused(
            f"potatoq_sa can't {direction} between steps {older} and {newer} in that order. "
            f"Write it as {direction}(op, {example})."
        )
    _check_known(newer)


def _check_known(step: int) -> None:
    if step > len(STEPS):
        raise MigrationRefused(
            f"This release of potatoq_sa knows its schema up to step {len(STEPS)}, not step {step}. "
            "Install a newer release."
        )
