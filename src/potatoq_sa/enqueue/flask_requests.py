"""A thread outlives its requests. A session that one of them leaked must not hold the next one's jobs."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import ref

from sqlalchemy.orm import Session

from potatoq_sa.enqueue import recent
from potatoq_sa.enqueue.holders import outer_connection

_set_aside: ContextVar[tuple[ref[Session], ...]] = ContextVar("potatoq_sessions_set_aside", default=())


def start_each_request_afresh(signals: ModuleType) -> None:
    signals.request_started.connect(_set_sessions_aside)
    signals.request_tearing_down.connect(_bring_sessions_back)


def _set_sessions_aside(app: Any, **_: Any) -> None:
    _set_aside.set(recent.references.get())
    # A test's outer transaction is meant to span its requests.
    recent.references.set(tuple(ref(session) for session in recent.sessions() if outer_connection(session)))


def _bring_sessions_back(app: Any, **_: Any) -> None:
    """The caller of a test client goes on with the sessions it had."""
    if earlier := _set_aside.get():
        own = recent.references.get()
        recent.references.set(earlier)
        recent.adopt(own)
        _set_aside.set(())
