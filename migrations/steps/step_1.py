"""Step 1: the tables. `store/tables.py` explains them, and a test holds the two equal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from alembic.operations import Operations
from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    Identity,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    String,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import CreateIndex, CreateTable, DropTable
from sqlalchemy.types import TypeEngine

from potatoq_sa.migrations.dialects.mysql import indexes_so_far
from potatoq_sa.migrations.dialects.postgresql import AlterTable, AlterTableIfAble

TABLES: tuple[str, ...] = (
    "potatoq_jobs",
    "potatoq_history",
    "potatoq_workers",
    "potatoq_pauses",
    "potatoq_starts",
    "potatoq_schedules",
    "potatoq_parts",
    "potatoq_progress",
    "potatoq_subscriptions",
    "potatoq_tallies",
    "potatoq_locks",
    "potatoq_version",
)

_MYSQL = ("mysql", "mariadb")
_MYSQL_OPTIONS = {
    "engine": "InnoDB",
    "row_format": "DYNAMIC",
    # utf8mb4_bin ignores trailing spaces. Each server has its own name for this, and skips the other's.
    "charset": "utf8mb4 /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */",
    "comment": "potatoq_sa",
}


@dataclass(frozen=True)
class _Spelling:
    exact: Callable[[int], TypeEngine[str]]
    document: TypeEngine[str]
    instant: TypeEngine[Any]
    serial: TypeEngine[int]
    now: str
    random_id: str
    real: TypeEngine[Any] = Float()  # noqa: RUF009
    partial_indexes: bool = True


_SPELLINGS = {
    "postgresql": _Spelling(
        exact=lambda length: Text(collation="C"),
        document=Text(),
        instant=DateTime(timezone=True),
        serial=BigInteger(),
        now="statement_timestamp()",
        random_id="gen_random_uuid()::text",
    ),
    "sqlite": _Spelling(
        exact=String,
        document=Text(),
        instant=BigInteger(),
        serial=Integer(),
        now="(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
        random_id="(lower(hex(randomblob(16))))",
    ),
    "mysql": _Spelling(
        exact=String,
        document=mysql.LONGTEXT(),
        instant=mysql.DATETIME(fsp=6),
        serial=BigInteger(),
        now="(UTC_TIMESTAMP(6))",
        random_id="(uuid())",
        real=mysql.DOUBLE(),
        partial_indexes=False,
    ),
}
_SPELLINGS["mariadb"] = _SPELLINGS["mysql"]

_STREAM = ("app", "queue", "task", "route", "priority")


# Not `op.create_table`, which would name our constraints by the user's naming convention.
def upgrade(op: Operations, schema: str | None) -> None:
    dialect = op.get_context().dialect.name
    for table in _tables(schema, _SPELLINGS[dialect]):
        made = indexes_so_far(op, table) if dialect in _MYSQL else None
        if made is None:
            op.execute(CreateTable(table))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            if index.name not in (made or ()):
                op.execute(CreateIndex(index))
        if dialect == "postgresql":
            op.execute(AlterTable(table, f"SET ({_vacuum_settings(table)})"))
    if dialect == "postgresql":
        # A claim adds a second entry for its row to each of these. Leave room, or every page splits.
        for name in ("potatoq_jobs_pkey", "potatoq_jobs_id"):
            op.execute(AlterTable(Table(name, MetaData(schema=schema)), "SET (fillfactor = 48)"))
        # The default compression doubles the time that it takes to enqueue large arguments.
        for name in ("potatoq_jobs", "potatoq_history"):
            table = Table(name, MetaData(schema=schema))
            op.execute(AlterTableIfAble(table, "ALTER payload SET COMPRESSION lz4"))


def downgrade(op: Operations, schema: str | None) -> None:
    dialect = op.get_context().dialect
    tables = [Table(name, MetaData(schema=schema)) for name in TABLES]
    if dialect.name in _MYSQL:  # one statement, since there is no transaction to make several into one
        op.execute(DDL("DROP TABLE " + ", ".join(map(dialect.identifier_preparer.format_table, tables))))  # type: ignore[no-untyped-call]
        return
    for table in tables:
        op.execute(DropTable(table))


def _vacuum_settings(table: Table) -> str:
    """Dead rows slow a claim by their number, not by their share of the table."""
    # Each vacuum reads whole indexes, and history's are large.
    rows = 100_000 if table.name == "potatoq_history" else 1_000
    triggers = ("vacuum", "vacuum_insert")
    return ", ".join(
        [
            *(
                f"autovacuum_{name}_scale_factor = 0, autovacuum_{name}_threshold = {rows}"
                for name in triggers
            ),
            "autovacuum_vacuum_cost_delay = 0",
            "vacuum_index_cleanup = on",
            "vacuum_truncate = false",  # truncating takes a lock that stalls every enqueue
        ]
    )


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(f"potatoq_{name}", *columns, postgresql_where=text(where), sqlite_where=text(where))


def _partial_indexes() -> list[Index]:
    return [
        _partial("jobs_ready", *_STREAM, "run_at", "seq", where="state = 'ready'"),
        _partial(
            "jobs_lanes", *_STREAM, "lane", "run_at", "seq", where="state = 'ready' AND lane IS NOT NULL"
        ),
        _partial("jobs_held", "worker", where="worker IS NOT NULL"),
        _partial(
            "jobs_limited", "concurrency_key", where="state = 'running' AND concurrency_key IS NOT NULL"
        ),
        _partial("jobs_ordered", "order_key", "state", "seq", where="order_key IS NOT NULL"),
        _partial("jobs_twins", "unique_key", "state", "seq", where="unique_key IS NOT NULL"),
        _partial("jobs_workflow", "workflow", "state", "seq", where="workflow IS NOT NULL"),
        _partial("jobs_after", "after_id", where="after_id IS NOT NULL"),
        _partial("jobs_dead", "app", "run_at", "seq", where="state = 'dead'"),
        _partial(
            "jobs_blocked", "app", "enqueued_at", "seq", where="state IN ('waiting', 'behind') AND seq > 0"
        ),
    ]


def _whole_indexes() -> list[Index]:
    return [
        Index("potatoq_jobs_ready", "state", *_STREAM, "run_at", "seq"),
        Index("potatoq_jobs_lanes", "state", *_STREAM, "lane", "run_at", "seq"),
        Index("potatoq_jobs_held", "worker"),
        Index("potatoq_jobs_ordered", "order_key", "state", "seq"),
        Index("potatoq_jobs_twins", "unique_key"),
        Index("potatoq_jobs_workflow", "workflow"),
        Index("potatoq_jobs_after", "after_id"),
    ]


def _tables(schema: str | None, spelling: _Spelling) -> list[Table]:
    metadata = MetaData(schema=schema)
    name, short_name, key, word = map(spelling.exact, (200, 100, 64, 16))
    document, instant = spelling.document, spelling.instant
    Table(
        "potatoq_jobs",
        metadata,
        Column("seq", spelling.serial, Identity(), primary_key=True),
        Column("run_at", instant, nullable=False, server_default=text(spelling.now)),
        Column("enqueued_at", instant, nullable=False, server_default=text(spelling.now)),
        Column("priority", SmallInteger, nullable=False, server_default=text("0")),
        Column("route", SmallInteger, nullable=False, server_default=text("0")),
        Column("retries", Integer, nullable=False, server_default=text("0")),
        Column("crashes", SmallInteger, nullable=False, server_default=text("0")),
        Column("losses", SmallInteger, nullable=False, server_default=text("0")),
        Column("revoking", Boolean, nullable=False, server_default=false()),
        Column("terminating", Boolean, nullable=False, server_default=false()),
        Column("state", word, nullable=False, server_default="ready"),
        Column("app", short_name, nullable=False, server_default=""),
        Column("queue", short_name, nullable=False, server_default=""),
        Column("task", name, nullable=False),
        Column("id", name, nullable=False, server_default=text(spelling.random_id)),
        Column("payload", document, nullable=False),
        Column("worker", BigInteger),
        Column("claim", BigInteger),
        Column("started_at", instant),
        Column("expires_at", instant),
        Column("meta", document),
        Column("lane", key),
        Column("concurrency_key", key),
        Column("order_key", key),
        Column("unique_key", key),
        Column("workflow", name),
        Column("after_id", name),
        Column("pending", Integer),
        Column("input", document),
        Column("result", document),
        Column("error", document),
        Column("attempts", document),
        Index("potatoq_jobs_id", "id"),
        *(_partial_indexes() if spelling.partial_indexes else _whole_indexes()),
        sqlite_autoincrement=True,
    )
    Table(
        "potatoq_history",
        metadata,
        Column("seq", BigInteger, nullable=False, autoincrement=False),
        Column("finished_at", instant, nullable=False),
        Column("enqueued_at", instant, nullable=False),
        Column("started_at", instant),
        Column("retries", Integer, nullable=False),
        Column("priority", SmallInteger, nullable=False),
        Column("state", word, nullable=False),
        Column("app", short_name, nullable=False),
        Column("queue", short_name, nullable=False),
        Column("task", name, nullable=False),
        Column("id", name, nullable=False),
        Column("payload", document, nullable=False),
        Column("meta", document),
        Column("workflow", name),
        Column("result", document),
        Column("attempts", document),
        PrimaryKeyConstraint("app", "finished_at", "seq"),
        Index("potatoq_history_id", "id"),
        _partial("history_workflow", "workflow", "finished_at", "seq", where="workflow IS NOT NULL"),
    )
    Table(
        "potatoq_workers",
        metadata,
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("app", short_name, nullable=False),
        Column("name", name, nullable=False),
        Column("queues", document, nullable=False),
        Column("tasks", document, nullable=False),
        Column("slots", Integer, nullable=False),
        Column("started_at", instant, nullable=False),
        Column("seen_at", instant, nullable=False),
        Column("lost_at", instant, nullable=False),
        Column("stopped", Boolean, nullable=False, server_default=false()),
    )
    Table(
        "potatoq_pauses",
        metadata,
        Column("app", short_name, primary_key=True),
        Column("kind", word, primary_key=True),
        Column("name", name, primary_key=True),
        Column("until", instant),
    )
    Table(
        "potatoq_starts",
        metadata,
        Column("claim", BigInteger, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("app", short_name, nullable=False),
        Column("rate_key", key, nullable=False),
        Column("counts_until", instant, nullable=False),
        Index("potatoq_starts_key", "rate_key", "counts_until"),
    )
    Table(
        "potatoq_schedules",
        metadata,
        Column("app", short_name, nullable=False),
        Column("name", name, nullable=False),
        Column("definition", document, nullable=False),
        Column("declared", Boolean, nullable=False),
        Column("paused", Boolean, nullable=False, server_default=false()),
        Column("next_tick", instant),
        Column("last_tick", instant),
        Column("last_job", name),
        PrimaryKeyConstraint("name", "app"),
        _partial("schedules_due", "app", "next_tick", where="next_tick IS NOT NULL"),
    )
    Table(
        "potatoq_parts",
        metadata,
        Column("group_id", name, primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("results", document, nullable=False),
    )
    Table(
        "potatoq_progress",
        metadata,
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("claim", BigInteger, nullable=False),
        Column("state", name, nullable=False),
        Column("info", document),
    )
    Table(
        "potatoq_subscriptions",
        metadata,
        Column("app", short_name, primary_key=True),
        Column("task", name, primary_key=True),
        Column("pattern", name, primary_key=True),
        Column("seen_at", instant, nullable=False),
    )
    Table(
        "potatoq_tallies",
        metadata,
        Column("app", short_name, primary_key=True),
        Column("minute", instant, primary_key=True),
        Column("queue", short_name, primary_key=True),
        Column("process", BigInteger, primary_key=True, autoincrement=False),
        Column("succeeded", Integer, nullable=False),
        Column("failed", Integer, nullable=False),
        Column("lag", spelling.real, nullable=False),
    )
    Table(
        "potatoq_locks",
        metadata,
        Column("slot", Integer, primary_key=True, autoincrement=False),
    )
    Table(
        "potatoq_version",
        metadata,
        Column("step", Integer, primary_key=True, autoincrement=False),
    )
    for table in metadata.tables.values():
        table.kwargs.update(
            {f"{each}_{option}": to for each in _MYSQL for option, to in _MYSQL_OPTIONS.items()}
        )
    return list(metadata.tables.values())
