"""Where the jobs of each state can be read in order from an index, whatever the size of the tables."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, false, literal, literal_column, tuple_

from potatoq_sa.model.claims import Head
from potatoq_sa.model.filters import FINISHED, STATES, Filter
from potatoq_sa.model.job import NO_APP, State
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.tables import history, in_state, jobs, ready_in

Conditions = Sequence[ColumnElement[bool]]
Key = tuple[Any, int]

SHELF_NAMES = ("running", "ready", "scheduled", "behind", "waiting", "dead", "finished")

_TIMES = {
    "running": jobs.c.started_at,
    "behind": jobs.c.enqueued_at,
    "waiting": jobs.c.enqueued_at,
    "finished": history.c.finished_at,
}
# For indexes that lack `seq`. Given the bare column, the planner would walk the primary key to avoid a sort.
_SORTED_SEQ = jobs.c.seq + literal_column("0")


class Shelf(NamedTuple):
    """Some ranges of one index, which share an order."""

    name: str
    table: Table
    order: tuple[ColumnElement[Any], ColumnElement[int]]
    ranges: Sequence[Conditions]
    sieve: Conditions  # what the index can't tell
    newest_first: bool = False

    @property
    def ordering(self) -> list[ColumnElement[Any]]:
        return [column.desc() if self.newest_first else column for column in self.order]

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
            if states & {"behind": {"waiting"}, "finished": set(FINISHED)}.get(name, {name}):
                yield self._shelf(name, wanted)

    def _shelf(self, name: str, wanted: Filter) -> Shelf:
        table = history if name == "finished" else jobs
        time = _TIMES.get(name, jobs.c.run_at)
        period = [time >= wanted.since] if wanted.since else []
        period += [time < wanted.until] if wanted.until else []
        named = _equal(table, queue=wanted.queue, task=wanted.task)
        sieve = [*_equal(table, workflow=wanted.workflow), *_errors(table, wanted)]
        if name == "finished":
            endings = [state for state in wanted.state if state in FINISHED]
            sieve += [history.c.state.in_(endings)] if endings else []
            ranges = [[history.c.app == app, *period] for app in self._apps]
            return Shelf(name, history, (time, history.c.seq), ranges, [*named, *sieve], newest_first=True)

        due = {"ready": [time <= self.now], "scheduled": [time > self.now]}.get(name, [])
        state = State.READY if due else State(name)
        unindexed = [jobs.c.app.in_(self._apps), *period, *due, *named, *_errors(jobs, wanted)]
        if wanted.workflow:
            # The state is put in an expression, or the planner might prefer that state's own index.
            these = [jobs.c.workflow == wanted.workflow, jobs.c.state.concat("") == state.value, *unindexed]
            return Shelf(name, jobs, (jobs.c.enqueued_at, _SORTED_SEQ), [these], [])
        match state:
            case State.READY:
                ranges = [[ready_in(head.stream), *due, *period] for head in self._streams(name, wanted)]
                return Shelf(name, jobs, (time, jobs.c.seq), ranges, sieve)
            case State.DEAD:
                ranges = [[in_state(state), jobs.c.app == app, *period] for app in self._apps]
                return Shelf(name, jobs, (time, jobs.c.seq), ranges, [*named, *sieve], newest_first=True)
            case State.RUNNING:
                held = [jobs.c.worker.is_not(None), jobs.c.worker >= 0, *unindexed]
                return Shelf(name, jobs, (jobs.c.worker, _SORTED_SEQ), [held], [])
            case State.BEHIND:
                behind = [jobs.c.order_key > "", in_state(state)]
                return Shelf(name, jobs, (jobs.c.order_key, jobs.c.seq), [behind], unindexed)
            case _:
                waiting = [jobs.c.workflow > "", in_state(state)]
                return Shelf(name, jobs, (jobs.c.workflow, _SORTED_SEQ), [waiting], unindexed)

    def _streams(self, name: str, wanted: Filter) -> list[Head]:
        return [
            head
            for head in self.heads
            if wanted.queue in (None, head.stream.queue)
            and wanted.task in (None, head.stream.task)
            and (name == "scheduled" or head.wait <= 0)
        ]


def _equal(table: Table, **given: str | None) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in given.items() if value is not None]


def _errors(table: Table, wanted: Filter) -> list[ColumnElement[bool]]:
    if table is jobs:
        part = [jobs.c.error.icontains(wanted.error, autoescape=True)] if wanted.error else []
        return [*part, *_equal(jobs, error=wanted.error_is)]
    if wanted.error_is:
        return [false()]
    # History keeps failures only as JSON.
    spelled = wanted.error and msgspec.json.encode(wanted.error).decode()[1:-1]
    return [history.c.attempts.icontains(spelled, autoescape=True)] if spelled else []
