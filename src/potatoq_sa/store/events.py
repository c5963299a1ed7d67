"""Subscriptions. They outlive their workers, so that a service misses nothing while it is down."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select

from potatoq_sa.store.clock import now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.tables import subscriptions, workers


class Subscription(NamedTuple):
    app: str
    task: str
    pattern: str


_KEY = subscriptions.c[Subscription._fields]


def everyone(connection: Connection) -> list[Subscription]:
    return [Subscription(*row) for row in connection.execute(select(*_KEY))]


def declare(
    connection: Connection, app: str, declared: Collection[Subscription], old_names: Collection[str]
) -> datetime:
    """Record a starting worker's subscriptions, and return when that was."""
    _lock(connection, app)
    moment: datetime = connection.execute(select(now())).scalar_one()
    for subscription in declared:
        # Under both of its names, a renamed task would get each event twice.
        for task in (subscription.task, *old_names):
            connection.execute(delete(subscriptions).where(_is(subscription._replace(task=task))))
        connection.execute(insert(subscriptions).values(**subscription._asdict(), seen_at=moment))
    return moment


def prune(connection: Connection, app: str, declared: Collection[Subscription], since: datetime) -> None:
    """Drop what a worker that started at `since` doesn't declare, once no worker that may have is left.

    In a rolling deploy either release may start last, so a missing subscription alone proves nothing.
    """
    _lock(connection, app)
    rows = connection.execute(
        select(*_KEY, subscriptions.c.seen_at).where(
            subscriptions.c.app == app, subscriptions.c.seen_at < since
        )
    )
    undeclared = {Subscription(*row[:3]): row.seen_at for row in rows if tuple(row[:3]) not in declared}
    if not undeclared:
        return
    alive = select(workers.c.started_at, workers.c.tasks).where(
        workers.c.app == app, ~workers.c.stopped, workers.c.lost_at > now()
    )
    known = [(started, msgspec.json.decode(tasks)) for started, tasks in connection.execute(alive)]
    for subscription, seen_at in undeclared.items():
        if not any(started <= seen_at and subscription.task in tasks for started, tasks in known):
            connection.execute(delete(subscriptions).where(_is(subscription)))


def _lock(connection: Connection, app: str) -> None:
    dialect_of(connection).lock(connection, f"subscriptions {app}")


def _is(subscription: Subscription) -> ColumnElement[bool]:
    return and_(*(column == value for column, value in zip(_KEY, subscription, strict=True)))
