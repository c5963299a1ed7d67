"""Listing and counting jobs. Every call reads a bounded number of rows."""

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
from potatoq_sa.store.shelves import NEVER, SHELF_NAMES, STORED_STATES, Conditions, Key, Shelf, Shelves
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
    for span in shelf.ranges:
        keys = select(*shelf.order).where(*shelf.after(after), *span).order_by(*shelf.ordering)
        matches = keys
        if shelf.sieve:
            window = _window(shelf, keys, SCAN)
            order = list(window.c)[:2]
            matches = select(*order).where(window.c.hit == 1).order_by(*shelf.sorted_by(order))
        rows = connection.execute(matches.limit(limit)).all()
        found += [(first, seq) for first, seq in rows]
        if shelf.sieve and len(rows) < limit:
            edge = connection.execute(keys.offset(_share(shelf, SCAN) - 1).limit(1))
            edges += [(first, seq) for first, seq in edge]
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
    return max(rows // len(shelf.ranges), 1)


def exactly(connection: Connection, shelf: Shelf, keys: Sequence[Key]) -> list[Conditions]:
    """Conditions that between them find the rows of these keys."""
    these = dialect_of(connection).among(shelf.table.c.seq, [seq for _, seq in keys])
    if shelf.table is jobs:
        return [[these]]
    # History's key doesn't begin with `seq`.
    moment, seq = keys[0]
    period = [*shelf.after((moment, seq + 1)), *shelf.up_to(keys[-1])]
    return [[whose, *period, these] for whose, *_ in shelf.ranges]


def _load(connection: Connection, shelf: Shelf, keys: Sequence[Key]) -> list[Row]:
    query = select(*view_columns(shelf.table))
    by_seq = {
        row.seq: row
        for these in exactly(connection, shelf, keys)
        for row in connection.execute(query.where(*these))
    }
    return [by_seq[seq] for _, seq in keys if seq in by_seq]


def count(connection: Connection, app: str, wanted: Filter, cap: int) -> Count:
    return count_on(connection, list(Shelves(connection, app).matching(wanted)), cap)


def count_on(connection: Connection, shelves: Sequence[Shelf], cap: int) -> Count:
    total, cut_short, rows = 0, False, max(SCAN, 2 * cap + 2)
    for shelf in shelves:
        for span in shelf.ranges:
            keys = select(*shelf.order).where(*span).order_by(*shelf.ordering)
            if shelf.sieve:
                window = _window(shelf, keys, rows)
                seen, hits = connection.execute(select(func.count(), func.sum(window.c.hit))).one()
                cut_short |= seen == _share(shelf, rows)
            else:
                hits = connection.scalar(
                    select(func.count()).select_from(keys.limit(cap + 1 - total).subquery())
                )
            total += int(hits or 0)
            if total > cap:
                return Count(cap, capped=True)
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
