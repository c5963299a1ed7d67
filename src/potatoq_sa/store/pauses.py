"""Paused queues, tasks and keys. Pausing writes one row, however many jobs wait."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, insert, or_, select, update

from potatoq_sa.model.outcomes import Pause
from potatoq_sa.store.clock import from_now, now
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.tables import pauses

_IN_FORCE = or_(pauses.c.until.is_(None), pauses.c.until > now())
_OF_APP = select(pauses.c.kind, pauses.c.name, pauses.c.until, now()).where(
    pauses.c.app == bindparam("app"), _IN_FORCE
)
_OF_QUEUES_AND_TASKS = _OF_APP.where(pauses.c.kind.in_(["queue", "task"]))


def _this(app: str, what: Pause) -> ColumnElement[bool]:
    return and_(pauses.c.app == app, pauses.c.kind == what.kind, pauses.c.name == what.name)


def pause(connection: Connection, app: str, what: Pause, seconds: float | None = None) -> None:
    """With no `seconds`, until it is resumed. A pause is never shortened."""
    dialect = dialect_of(connection)
    dialect.lock(connection, f"pauses {app}")
    until = None if seconds is None else from_now(seconds)
    if connection.scalar(select(pauses.c.name).where(_this(app, what))) is None:
        connection.execute(insert(pauses).values(app=app, kind=what.kind, name=what.name, until=until))
    else:
        sooner = [] if until is None else [pauses.c.until < until]
        connection.execute(update(pauses).where(_this(app, what), *sooner).values(until=until))
    dialect.wake(connection)


def resume(connection: Connection, app: str, what: Pause) -> bool:
    """Returns whether it was paused."""
    resumed = connection.execute(delete(pauses).where(_this(app, what), _IN_FORCE)).rowcount
    dialect_of(connection).wake(connection)
    return resumed > 0


def in_force(connection: Connection, app: str, keys: Collection[str] | None = None) -> dict[Pause, float]:
    """The paused queues and tasks, or else those of `keys`, with the seconds that each has left."""
    query = _OF_QUEUES_AND_TASKS
    if keys is not None:
        query = _OF_APP.where(pauses.c.kind == "key", dialect_of(connection).among(pauses.c.name, keys))
    rows = connection.execute(query, {"app": app})
    return {
        Pause(kind, name): (until - moment).total_seconds() if until else float("inf")
        for kind, name, until, moment in rows
    }
