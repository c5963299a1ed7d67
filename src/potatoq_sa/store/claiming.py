"""Finding and claiming jobs that no limit restricts."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from potatoq_sa.model.claims import Claimant, Head, Order, Receipt
from potatoq_sa.model.job import NO_APP
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.store import pauses
from potatoq_sa.store.clock import now
from potatoq_sa.store.dialects import dialect_of


class Survey(NamedTuple):
    heads: list[Head] | None  # None if they weren't asked for
    paused: dict[Pause, float]


def survey(connection: Connection, app: str, with_heads: bool = True, maybe_paused: bool = True) -> Survey:
    """A caller that knows of no pause, and would have heard of one, is told of none while no job waits."""
    heads = dialect_of(connection).heads(connection, [app, NO_APP]) if with_heads else None
    return Survey(heads, pauses.in_force(connection, app) if maybe_paused or heads != [] else {})


def claim(connection: Connection, claimant: Claimant, orders: Sequence[Order]) -> Receipt:
    return dialect_of(connection).claim(connection, claimant, orders)


def current_time(connection: Connection) -> datetime:
    return connection.execute(select(now())).scalar_one()
