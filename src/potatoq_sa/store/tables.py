"""The tables. They name no schema: `Database` supplies it on every statement."""

from typing import Any

from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Float,
    FromClause,
    Identity,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    String,
    Table,
    Text,
    event,
    false,
    literal_column,
    text,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

from potatoq_sa.model.job import MAX_NAME_LENGTH, MAX_QUEUE_LENGTH, State, Stream
from potatoq_sa.store.clock import Instant, now

SCHEMA_VERSION = 1

metadata = MetaData()

_MYSQL = ("mysql", "mariadb")
_MYSQL_OPTIONS = {
    "engine": "InnoDB",
    "row_format": "DYNAMIC",
    # utf8mb4_bin ignores trailing spaces. Each server has its own name for this, and skips the other's.
    "charset": "utf8mb4 /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */",
    "comment": "potatoq_sa",
}


def _exact(length: int) -> TypeEngine[str]:
    """Text that compares byte for byte, which is also the fastest way to index it."""
    return String(length).with_variant(Text(collation="C"), "postgresql")


_Name = _exact(MAX_NAME_LENGTH)
_ShortName = _exact(MAX_QUEUE_LENGTH)
_Word = _exact(16)
_Key = _exact(64)
_Document = Text().with_variant(mysql.LONGTEXT(), *_MYSQL)
_Serial = BigInteger().with_variant(Integer(), "sqlite")
_ZERO = text("0")


class random_id(FunctionElement[str]):
    """The id of a job that was inserted without one."""

    inherit_cache = True


@compiles(random_id)
def _compile_random_id(element: random_id, compiler: SQLCompiler, **options: Any) -> str:
    spellings = {"postgresql": "gen_random_uuid()::text", "sqlite": "(lower(hex(randomblob(16))))"}
    return spellings.get(compiler.dialect.name, "(uuid())")


def _partial(name: str, *columns: str, where: str) -> Index:
    index = Index(f"potatoq_{name}", *columns, postgresql_where=text(where), sqlite_where=text(where))
    return index.ddl_if(dialect=("postgresql", "sqlite"))  # type: ignore[arg-type]


def _whole(name: str, *columns: str) -> Index:
    """For MySQL, which has no partial indexes."""
    return Index(f"potatoq_{name}", *columns).ddl_if(dialect=_MYSQL)  # type: ignore[arg-type]


_STREAM = Stream._fields

# Unfinished and dead jobs. No constraint but the key, so an insert can't fail its caller's transaction.
jobs = Table(
    "potatoq_jobs",
    metadata,
    Column("seq", _Serial, Identity(), primary_key=True),
    Column("run_at", Instant, nullable=False, server_default=now()),
    Column("enqueued_at", Instant, nullable=False, server_default=now()),
    Column("priority", SmallInteger, nullable=False, server_default=_ZERO),
    Column("route", SmallInteger, nullable=False, server_default=_ZERO),
    Column("retries", Integer, nullable=False, server_default=_ZERO),
    Column("crashes", SmallInteger, nullable=False, server_default=_ZERO),
    Column("losses", SmallInteger, nullable=False, server_default=_ZERO),
    Column("revoking", Boolean, nullable=False, server_default=false()),  # this attempt is its last
    Column("terminating", Boolean, nullable=False, server_default=false()),  # and is to be stopped
    Column("state", _Word, nullable=False, server_default="ready"),
    Column("app", _ShortName, nullable=False, server_default=""),
    Column("queue", _ShortName, nullable=False, server_default=""),
    Column("task", _Name, nullable=False),
    Column("id", _Name, nullable=False, server_default=random_id()),
    Column("payload", _Document, nullable=False),
    Column("worker", BigInteger),
    Column("claim", BigInteger),
    Column("started_at", Instant),
    Column("expires_at", Instant),
    Column("meta", _Document),
    Column("lane", _Key),
    Column("concurrency_key", _Key),
    Column("order_key", _Key),
    Column("unique_key", _Key),
    Column("workflow", _Name),
    Column("after_id", _Name),
    Column("pending", Integer),
    Column("input", _Document),
    Column("result", _Document),  # of a committed job
    Column("error", _Document),  # the last failure, in one line
    Column("attempts", _Document),  # one JSON line for each failed attempt
    Index("potatoq_jobs_id", "id", postgresql_with={"fillfactor": 48}),
    _partial("jobs_ready", *_STREAM, "run_at", "seq", where="state = 'ready'"),
    _partial("jobs_lanes", *_STREAM, "lane", "run_at", "seq", where="state = 'ready' AND lane IS NOT NULL"),
    _partial("jobs_held", "worker", where="worker IS NOT NULL"),
    _partial("jobs_limited", "concurrency_key", where="state = 'running' AND concurrency_key IS NOT NULL"),
    _partial("jobs_ordered", "order_key", "state", "seq", where="order_key IS NOT NULL"),
    _partial("jobs_twins", "unique_key", "state", "seq", where="unique_key IS NOT NULL"),
    _partial("jobs_workflow", "workflow", "state", "seq", where="workflow IS NOT NULL"),
    _partial("jobs_after", "after_id", where="after_id IS NOT NULL"),
    # A dead job's `run_at` is when it died.
    _partial("jobs_dead", "app", "run_at", "seq", where="state = 'dead'"),
    # For listing. Only a query that repeats `seq > 0` can use it, so no worker's plan is tempted.
    _partial("jobs_blocked", "app", "enqueued_at", "seq", where="state IN ('waiting', 'behind') AND seq > 0"),
    # Every job is in each of these, and a claim rewrites those with its state or worker. So there are fewer:
    # running and dead jobs are found through the first.
    _whole("jobs_ready", "state", *_STREAM, "run_at", "seq"),
    _whole("jobs_lanes", "state", *_STREAM, "lane", "run_at", "seq"),
    _whole("jobs_held", "worker"),
    _whole("jobs_ordered", "order_key", "state", "seq"),
    _whole("jobs_twins", "unique_key"),
    _whole("jobs_workflow", "workflow"),
    _whole("jobs_after", "after_id"),
    sqlite_autoincrement=True,
)
# A claim adds a second entry for its row to the key and the id index. Without room, every page would split.
_ROOMY_KEY = DDL("ALTER INDEX potatoq_jobs_pkey SET (fillfactor = 48)")  # type: ignore[no-untyped-call]
event.listen(jobs, "after_create", _ROOMY_KEY.execute_if(dialect="postgresql"))

# Finished jobs. A job leaves `jobs` once, so this key can't fail a batch; it also orders pruning.
history = Table(
    "potatoq_history",
    metadata,
    Column("seq", BigInteger, nullable=False, autoincrement=False),
    Column("finished_at", Instant, nullable=False),
    Column("enqueued_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("retries", Integer, nullable=False),
    Column("priority", SmallInteger, nullable=False),
    Column("state", _Word, nullable=False),
    Column("app", _ShortName, nullable=False),
    Column("queue", _ShortName, nullable=False),
    Column("task", _Name, nullable=False),
    Column("id", _Name, nullable=False),
    Column("payload", _Document, nullable=False),
    Column("meta", _Document),
    Column("workflow", _Name),
    Column("result", _Document),
    Column("attempts", _Document),
    PrimaryKeyConstraint("app", "finished_at", "seq"),
    Index("potatoq_history_id", "id"),
    _partial("history_workflow", "workflow", "finished_at", "seq", where="workflow IS NOT NULL"),
    _whole("history_workflow", "workflow", "finished_at", "seq"),
)

# One row for each supervisor or embedded worker, kept for a while after it stops.
workers = Table(
    "potatoq_workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("app", _ShortName, nullable=False),
    Column("name", _Name, nullable=False),
    Column("queues", _Document, nullable=False),  # JSON; empty means every queue
    Column("tasks", _Document, nullable=False),  # JSON
    Column("slots", Integer, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("seen_at", Instant, nullable=False),
    Column("lost_at", Instant, nullable=False),  # when it counts as lost, unless it reports again
    Column("stopped", Boolean, nullable=False, server_default=false()),
)

pauses = Table(
    "potatoq_pauses",
    metadata,
    Column("app", _ShortName, primary_key=True),
    Column("kind", _Word, primary_key=True),  # queue, task or key
    Column("name", _Name, primary_key=True),
    Column("until", Instant),  # null: until it is resumed
)

# The starts that still count against a rate limit.
starts = Table(
    "potatoq_starts",
    metadata,
    Column("claim", BigInteger, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("app", _ShortName, nullable=False),
    Column("rate_key", _Key, nullable=False),
    Column("counts_until", Instant, nullable=False),
    Index("potatoq_starts_key", "rate_key", "counts_until"),
)

schedules = Table(
    "potatoq_schedules",
    metadata,
    Column("app", _ShortName, nullable=False),
    Column("name", _Name, nullable=False),
    Column("definition", _Document, nullable=False),
    Column("declared", Boolean, nullable=False),  # in code, rather than at run time
    Column("paused", Boolean, nullable=False, server_default=false()),
    Column("next_tick", Instant),
    Column("last_tick", Instant),
    Column("last_job", _Name),
    # Neither offers the planner a walk through all of an app's schedules, when a few are wanted by name.
    PrimaryKeyConstraint("name", "app"),
    _partial("schedules_due", "app", "next_tick", where="next_tick IS NOT NULL"),
    _whole("schedules_due", "app", "next_tick"),
)

# The results that a group has gathered so far, one row for each settled batch.
parts = Table(
    "potatoq_parts",
    metadata,
    Column("group_id", _Name, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),  # of the batch's first member
    Column("results", _Document, nullable=False),
)

# Apart from `jobs`, where a write would conflict with a transactional job's completion.
progress = Table(
    "potatoq_progress",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("claim", BigInteger, nullable=False),
    Column("state", _Name, nullable=False),
    Column("info", _Document),
)

subscriptions = Table(
    "potatoq_subscriptions",
    metadata,
    Column("app", _ShortName, primary_key=True),
    Column("task", _Name, primary_key=True),
    Column("pattern", _Name, primary_key=True),
    Column("seen_at", Instant, nullable=False),
)

# What each process did in each minute, for charts.
tallies = Table(
    "potatoq_tallies",
    metadata,
    Column("app", _ShortName, primary_key=True),
    Column("minute", Instant, primary_key=True),
    Column("queue", _ShortName, primary_key=True),
    Column("process", BigInteger, primary_key=True, autoincrement=False),
    Column("succeeded", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("lag", Float().with_variant(mysql.DOUBLE(asdecimal=False), *_MYSQL), nullable=False),
)

# Rows to lock, for MySQL, which has no other lock that ends with a transaction.
locks = Table(
    "potatoq_locks",
    metadata,
    Column("slot", Integer, primary_key=True, autoincrement=False),
)

version = Table(
    "potatoq_version",
    metadata,
    Column("step", Integer, primary_key=True, autoincrement=False),
)

for _table in metadata.tables.values():
    _table.kwargs.update({f"{name}_{key}": to for name in _MYSQL for key, to in _MYSQL_OPTIONS.items()})


def in_state(*states: State, table: FromClause = jobs) -> ColumnElement[bool]:
    """The states are spelled out, since a prepared plan can't match a parameter to a partial index."""
    words = [literal_column(f"'{state}'", String) for state in states]
    return table.c.state == words[0] if len(words) == 1 else table.c.state.in_(words)
