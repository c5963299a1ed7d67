"""Where the jobs of each state can be read in order from an index, whatever the size of the tables."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Select,
    String,
    Table,
    TypeDecorator,
    bindparam,
    case,
    false,
    func,
    literal,
    literal_column,
    select,
    tuple_,
    type_coerce,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from potatoq_sa.model.claims import Head
from potatoq_sa.model.filters import FINISHED, STATES, Filter
from potatoq_sa.model.job import NO_APP, State
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.clock import MICROSECOND, Instant
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import READY_IN_STREAM, stream_values
from potatoq_sa.store.tables import history, in_state, jobs

Conditions = Sequence[ColumnElement[bool]]
Ranges = Sequence[Mapping[str, Any]]
Key = tuple[Any, int]

SHELF_NAMES = ("running", "ready", "scheduled", "waiting", "dead", "finished")

STORED_STATES = {
    "running": (State.RUNNING, State.COMMITTED),
    "ready": (State.READY,),
    "scheduled": (State.READY,),
    "waiting": (State.WAITING, State.BEHIND),
    "dead": (State.DEAD,),
}

_TIMES = {
    "running": jobs.c.started_at,
    "waiting": jobs.c.enqueued_at,
    "finished": history.c.finished_at,
}
# For an index that lacks `seq`. Given the bare column, the planner would walk the primary key instead.
_SORTED_SEQ = jobs.c.seq + literal_column("0")


class error_type(FunctionElement[str]):
    """The part of an error's summary before the colon."""

    type = String()
    inherit_cache = True


@compiles(error_type)
def _compile_error_type(element: error_type, compiler: SQLCompiler, **options: Any) -> str:
    spellings = {
        "postgresql": "split_part({0}, ':', 1)",
        "sqlite": "substr({0}, 1, instr({0} || ':', ':') - 1)",
    }
    spelling = spellings.get(compiler.dialect.name, "substring_index({0}, ':', 1)")
    return spelling.format(compiler.process(element.clauses, **options))


NEVER = datetime(9999, 12, 31, 9, 59, 59, 999_999, UTC)
"""Stands for PostgreSQL's 'infinity', which people write to put a job off for good. It fits in any zone."""


class _Endless(TypeDecorator[datetime]):
    """A time that may be 'infinity', which Python can't hold."""

    impl = Instant
    cache_ok = True

    def column_expression(self, column: ColumnElement[datetime]) -> ColumnElement[datetime]:
        return func.least(column, literal(NEVER, Instant), type_=Instant)

    def bind_expression(self, value: BindParameter[datetime]) -> ColumnElement[datetime]:
        given = type_coerce(value, Instant)
        return case((given == NEVER, literal_column("'infinity'")), else_=given)


class Shelf(NamedTuple):
    """Some ranges of one index. They share an order, and a statement, which each runs with its values."""

    name: str
    table: Table
    order: tuple[ColumnElement[Any], ColumnElement[int]]
    span: Conditions
    ranges: Ranges
    sieve: Conditions  # what the index can't tell
    newest_first: bool = False

    @property
    def ordering(self) -> list[ColumnElement[Any]]:
        return self.sorted_by(self.order)

    @property
    def keys(self) -> Select[Any, Any]:
        return select(*self.order).where(*self.span).order_by(*self.ordering)

    def sorted_by(self, columns: Sequence[ColumnElement[Any]]) -> list[ColumnElement[Any]]:
        return [column.desc() if self.newest_first else column for column in columns]

    def after(self, key: Key | None) -> Conditions:
        if key is None:
            return []
        first, (ours, theirs) = self.order[0], self._pair(key)
        # MySQL seeks by the first condition, and the others by the second.
        return [first <= key[0], ours < theirs] if self.newest_first else [first >= key[0], ours > theirs]

    def up_to(self, key: Key | None) -> Conditions:
        if key is None:
            return []
        first, (ours, theirs) = self.order[0], self._pair(key)
        return [first >= key[0], ours >= theirs] if self.newest_first else [first <= key[0], ours <= theirs]

    def _pair(self, key: Key) -> tuple[ColumnElement[Any], ColumnElement[Any]]:
        return tuple_(*self.order), tuple_(
            literal(key[0], self.order[0].type), literal(key[1], jobs.c.seq.type)
        )


class Shelves:
    """One app's jobs, and those that name no app, as they are divided at this moment."""

    def __init__(self, connection: Connection, app: str) -> None:
        self._connection = connection
        self._apps = [app, NO_APP]
        self._each_app = [{"app": name} for name in self._apps]
        self._heads: list[Head] | None = None
        self.now: datetime = current_time(connection)

    @property
    def heads(self) -> list[Head]:
        if self._heads is None:
            self._heads = dialect_of(self._connection).heads(self._connection, self._apps)
        return self._heads

    def matching(self, wanted: Filter, names: Sequence[str] = SHELF_NAMES) -> Iterator[Shelf]:
        states = set(wanted.state or STATES)
        for name in names:
            if states & (set(FINISHED) if name == "finished" else {name}):
                yield self._shelf(name, wanted)

    def _shelf(self, name: str, wanted: Filter) -> Shelf:
        time = _TIMES.get(name, jobs.c.run_at)
        since, until, soon = wanted.since, wanted.until, self.now + MICROSECOND
        # One bound for each side: given two, SQLite may seek by the looser.
        if name == "ready":
            until = min(until or soon, soon)
        elif name == "scheduled":
            since = max(since or soon, soon)
        period = [*([time >= since] if since else []), *([time < until] if until else [])]
        if name == "finished":
            return self._finished(wanted, period)
        errors = _errors(jobs, wanted)
        sieve = [*_equal(jobs, queue=wanted.queue, task=wanted.task), *errors]
        unindexed = [_among_apps(jobs, self._apps), *period, *sieve]
        states = STORED_STATES[name]
        order: tuple[ColumnElement[Any], ColumnElement[int]] = (time, jobs.c.seq)
        if wanted.workflow:
            # With `=`, the planner might prefer that state's own index.
            state = bindparam("state", type_=jobs.c.state.type)
            span = [jobs.c.workflow == wanted.workflow, jobs.c.state >= state, jobs.c.state <= state]
            ranges = [{"state": each.value} for each in states]
            return Shelf(name, jobs, (jobs.c.state, jobs.c.seq), span, ranges, unindexed)
        ours = [jobs.c.app == bindparam("app"), *period]
        match name:
            case "running":
                held = [jobs.c.worker.is_not(None), jobs.c.worker >= 0, *unindexed]
                return Shelf(name, jobs, (jobs.c.worker, _SORTED_SEQ), held, [{}], [])
            case "waiting":
                blocked = (in_state(*states), jobs.c.seq > literal_column("0"))
                return Shelf(name, jobs, order, [*blocked, *ours], self._each_app, sieve)
            case "dead":
                span = [in_state(*states), *ours]
                return Shelf(name, jobs, order, span, self._each_app, sieve, newest_first=True)
            case _:
                ranges = [stream_values(head.stream) for head in self._streams(name, wanted)]
                if name == "scheduled" and dialect_of(self._connection).has_infinity:
                    order = (type_coerce(time, _Endless()), jobs.c.seq)
                return Shelf(name, jobs, order, [*READY_IN_STREAM, *period], ranges, errors)

    def _finished(self, wanted: Filter, period: Conditions) -> Shelf:
        sieve = [*_equal(history, queue=wanted.queue, task=wanted.task), *_errors(history, wanted)]
        if endings := [state for state in wanted.state if state in FINISHED]:
            sieve.append(history.c.state.in_(endings))
        if wanted.workflow:
            whose, ranges = history.c.workflow == bindparam("workflow"), [{"workflow": wanted.workflow}]
            sieve.append(_among_apps(history, self._apps))
        else:
            whose, ranges = history.c.app == bindparam("app"), self._each_app
        order = (history.c.finished_at, history.c.seq)
        return Shelf("finished", history, order, [whose, *period], ranges, sieve, newest_first=True)

    def _streams(self, name: str, wanted: Filter) -> list[Head]:
        return [
            head
            for head in self.heads
            if wanted.queue in (None, head.stream.queue)
            and wanted.task in (None, head.stream.task)
            and (name == "scheduled" or head.wait <= 0)
        ]


def _among_apps(table: Table, apps: Sequence[str]) -> ColumnElement[bool]:
    """As an expression, so that it draws the planner to no index."""
    return table.c.app.concat("").in_(apps)


def _equal(table: Table, **given: str | None) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in given.items() if value is not None]


def _errors(table: Table, wanted: Filter) -> list[ColumnElement[bool]]:
    if table is jobs:
        part = [jobs.c.error.icontains(wanted.error, autoescape=True)] if wanted.error else []
        of_type = [error_type(jobs.c.error) == wanted.error_type] if wanted.error_type else []
        return [*part, *of_type, *_equal(jobs, error=wanted.error_is)]
    if wanted.error_is or wanted.error_type:
        return [false()]
    # History keeps failures only as JSON.
    spelled = wanted.error and msgspec.json.encode(wanted.error).decode()[1:-1]
    return [history.c.attempts.icontains(spelled, autoescape=True)] if spelled else []
