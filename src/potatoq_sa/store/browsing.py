"""Listing and counting jobs. Every call reads a bounded number of rows."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Subquery,
    Table,
    and_,
    bindparam,
    case,
    func,
    literal,
    null,
    select,
)

from potatoq_sa.model.filters import Filter
from potatoq_sa.model.job import NO_APP, Route, State
from potatoq_sa.model.views import Count
from potatoq_sa.store.clock import Instant, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import Row
from potatoq_sa.store.shelves import NEVER, SHELF_NAMES, STORED_STATES, Key, Ranges, Shelf, Shelves
from potatoq_sa.store.tables import history, in_state, jobs, progress, workers

SCAN = 40_000
"""How many rows of a shelf one call looks through, for filters that no index serves."""

PREVIEW_LENGTH = 4000
"""A listed payload is cut here."""

_SHARED = ("seq", "id", "task", "queue", "priority", "retries", "workflow", "enqueued_at", "started_at")
_HELD = in_state(*STORED_STATES["running"])
_BLOCKED = in_state(*STORED_STATES["waiting"])
_STATE = case(
    (_HELD, "running"),
    (_BLOCKED, "waiting"),
    (in_state(State.DEAD), "dead"),
    (jobs.c.run_at > now(), "scheduled"),
    else_="ready",
)
_AT = case(
    (_HELD, jobs.c.started_at),
    (_BLOCKED, jobs.c.enqueued_at),
    (jobs.c.run_at > NEVER, literal(NEVER, Instant)),
    else_=jobs.c.run_at,
)


class Place(NamedTuple):
    """Where a search goes on."""

    shelf: str
    key: Key


class Found(NamedTuple):
    rows: list[Row]
    rest: Place | None
    partial: bool = False


def view_columns(table: Table) -> list[ColumnElement[Any]]:
    own = (
        [_STATE.label("state"), _AT.label("at"), jobs.c.error]
        if table is jobs
        else [history.c.state, history.c.finished_at.label("at"), null().label("error")]
    )
    return [*table.c[_SHARED], *own, func.substr(table.c.payload, 1, PREVIEW_LENGTH).label("preview")]


def page(connection: Connection, app: str, wanted: Filter, limit: int, start: Place | None) -> Found:
    names = SHELF_NAMES[SHELF_NAMES.index(start.shelf) :] if start else SHELF_NAMES
    rows: list[Row] = []
    last = start
    for shelf in Shelves(connection, app).matching(wanted, names):
        after = start.key if start and start.shelf == shelf.name else None
        room = limit - len(rows)
        keys, horizon = scan(connection, shelf, after, room + 1)
        if shown := keys[:room]:
            rows += _load(connection, shelf, shown)
            last = Place(shelf.name, shown[-1])
        if len(keys) > room:
            return Found(rows, last)
        if horizon:
            return Found(rows, Place(shelf.name, horizon), partial=len(rows) < limit)
    return Found(rows, None)


def scan(connection: Connection, shelf: Shelf, after: Key | None, limit: int) -> tuple[list[Key], Key | None]:
    """The first matches, and the key at which the search gave up, if it did."""
    found: list[Key] = []
    edges: list[Key] = []
    matches = keys = shelf._replace(span=[*shelf.after(after), *shelf.span]).keys
    if shelf.sieve:
        window = _window(shelf, keys, SCAN)
        order = list(window.c)[:2]
        matches = select(*order).where(window.c.hit == 1).order_by(*shelf.sorted_by(order))
    matches, edge = matches.limit(limit), keys.offset(_share(shelf, SCAN) - 1).limit(1)
    for values in shelf.ranges:
        rows = connection.execute(matches, values).all()
        found += [(first, seq) for first, seq in rows]
        if shelf.sieve and len(rows) < limit:
            edges += [(first, seq) for first, seq in connection.execute(edge, values)]
    # Past the nearest edge, one range's matches could hide another's.
    horizon = (max if shelf.newest_first else min)(edges, default=None)
    if horizon:
        found = [key for key in found if (key >= horizon if shelf.newest_first else key <= horizon)]
    return sorted(found, reverse=shelf.newest_first)[:limit], horizon


def _window(shelf: Shelf, keys: Select[Any, Any], rows: int) -> Subquery:
    """A range's share of `rows`, with `hit` set on the matches. A LIMIT bounds it, whatever the plan."""
    hit = case((and_(*shelf.sieve), 1), else_=0)
    return keys.add_columns(hit.label("hit")).limit(_share(shelf, rows)).subquery()


def _share(shelf: Shelf, rows: int) -> int:
    return max(rows // (len(shelf.ranges) or 1), 1)


def exactly(connection: Connection, shelf: Shelf, keys: Sequence[Key]) -> Shelf:
    """The ranges that between them hold just the rows of these keys."""
    these = dialect_of(connection).among(shelf.table.c.seq, [seq for _, seq in keys])
    if shelf.table is jobs:
        return shelf._replace(span=[these], ranges=[{}])
    # History's key doesn't begin with `seq`.
    moment, seq = keys[0]
    period = [*shelf.after((moment, seq + 1)), *shelf.up_to(keys[-1])]
    return shelf._replace(span=[shelf.span[0], *period, these])


def _load(connection: Connection, shelf: Shelf, keys: Sequence[Key]) -> list[Row]:
    these = exactly(connection, shelf, keys)
    query = select(*view_columns(shelf.table)).where(*these.span)
    by_seq = {row.seq: row for values in these.ranges for row in connection.execute(query, values)}
    return [by_seq[seq] for _, seq in keys if seq in by_seq]


def count(connection: Connection, app: str, wanted: Filter, cap: int) -> Count:
    total = Count(0)
    for shelf in Shelves(connection, app).matching(wanted):
        total = _Counter(shelf, cap).add(connection, shelf.ranges, total)
    return total


def count_by_queue(connection: Connection, shelf: Shelf, cap: int) -> dict[str, Count]:
    """For the ready and the scheduled shelf, whose ranges are streams."""
    queues = defaultdict(list)
    for values in shelf.ranges:
        queues[values["queue"]].append(values)
    counter = _Counter(shelf, cap)
    return {queue: counter.add(connection, ranges, Count(0)) for queue, ranges in queues.items()}


class _Counter:
    def __init__(self, shelf: Shelf, cap: int) -> None:
        self._cap = cap
        self._most_seen = None
        if shelf.sieve:
            rows = max(SCAN, 2 * cap + 2)
            self._most_seen = _share(shelf, rows)
            self._query = select(func.count(), func.sum(_window(shelf, shelf.keys, rows).c.hit))
        else:
            window = shelf.keys.limit(bindparam("room")).subquery()
            self._query = select(func.count(), func.count()).select_from(window)

    def add(self, connection: Connection, ranges: Ranges, so_far: Count) -> Count:
        total, cut_short = so_far.value, so_far.capped
        for values in ranges:
            if cut_short and total == self._cap:
                break
            seen, hits = connection.execute(self._query, {**values, "room": self._cap + 1 - total}).one()
            total += int(hits or 0)
            cut_short |= seen == self._most_seen or total > self._cap
            total = min(total, self._cap)
        return Count(total, cut_short)


def find(connection: Connection, app: str, id: str) -> Row | None:
    """A job's whole row, from either table, with its `view_columns`."""
    this_attempt = (progress.c.seq == jobs.c.seq) & (progress.c.claim == jobs.c.claim)
    documents = ("app", "payload", "result", "attempts", "meta")
    # The jobs table first: a job that finishes between the two reads is then seen in history.
    live = connection.execute(
        select(
            *view_columns(jobs), *jobs.c[documents], jobs.c.state.label("stored_state"), now().label("now")
        )
        .add_columns(*jobs.c["route", "lane", "order_key", "after_id", "pending", "revoking", "expires_at"])
        .add_columns(progress.c.state.label("own_state"), progress.c.info, workers.c.name.label("worker"))
        .add_columns(workers.c.lost_at)
        .select_from(jobs.outerjoin(progress, this_attempt).outerjoin(workers, workers.c.id == jobs.c.worker))
        .where(jobs.c.id == id)
    ).all()
    # The app is checked here, so that the planner has only the index of ids to choose.
    ours = sorted((row for row in live if row.app in (app, NO_APP)), key=lambda row: row.seq)
    # A row that awaits intake may repeat an id, so any other row of that id speaks for it.
    if stamped := [row for row in ours if row.route != Route.INTAKE]:
        return stamped[0]
    ended = connection.execute(
        select(*view_columns(history), *history.c[documents]).where(history.c.id == id)
    )
    return next(iter([*(row for row in ended if row.app in (app, NO_APP)), *ours]), None)


def key_type(shelf: str, wanted: Filter) -> type:
    """Of the first part of a shelf's keys."""
    if wanted.workflow and shelf != "finished":
        return str
    return int if shelf == "running" else datetime
