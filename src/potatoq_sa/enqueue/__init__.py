"""From a job to the store or a broker. `rule.py` decides whether it waits for a COMMIT: start there."""

from potatoq_sa.enqueue.cleanup import aclose_sessions, close_sessions, renew_every_pool_after_fork
from potatoq_sa.enqueue.parcel import Destination
from potatoq_sa.enqueue.recent import sessions_were_used
from potatoq_sa.enqueue.rule import Hold, aenqueue, current_connection, enqueue, warn_if_unflushed, write
from potatoq_sa.enqueue.scoping import in_its_scopes
from potatoq_sa.enqueue.sources import bind_session, bound_engine, bound_flask_app, open_session
from potatoq_sa.enqueue.watching import watch

__all__ = [
    "Destination",
    "Hold",
    "aclose_sessions",
    "aenqueue",
    "bind_session",
    "bound_engine",
    "bound_flask_app",
    "close_sessions",
    "current_connection",
    "enqueue",
    "in_its_scopes",
    "open_session",
    "renew_every_pool_after_fork",
    "sessions_were_used",
    "warn_if_unflushed",
    "watch",
    "write",
]
